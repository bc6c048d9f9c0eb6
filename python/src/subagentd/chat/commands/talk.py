"""A message for the agent: it starts the chat's task, or steers, answers or resumes it."""

import asyncio
from contextlib import suppress
from textwrap import indent

from ...errors import ConflictError, NotFoundError
from ...models import Sent
from ...options import Job, Upload, When, attachment
from .. import words
from ..exchange import Exchange
from ..platform import MIB, Attachment, BusyError, Content, File, PlatformError
from ..store import Told
from . import requests

#: The daemon's limit for one message.
ATTACHMENT_BYTES = 20 * MIB
DOWNLOAD_PAUSES = (1, 3)


async def talk(exchange: Exchange, text: str) -> None:
    asked = requests.shown(exchange)
    if asked and (command := requests.typed_choice(exchange, asked[0], text)):
        exchange.outcome.command = command
        return
    # Text settles only a request that its writer has seen, and may answer.
    may_settle = asked and (asked[0].asked.is_question or exchange.is_admin)
    if exchange.chat.race:
        if not may_settle or exchange.message.content.attachments:
            raise exchange.declined(words.RACING)
        exchange.outcome.command = asked[0].command_for_text(text)
        return
    prompt, files = await compose(exchange, text)
    if not (prompt or files):
        return
    try:
        sent = await _send(exchange, prompt, files, "now" if may_settle else "steer")
        task_id = sent.task_id
        if sent.delivery in words.DELIVERY and exchange.platform.abilities.allowance is None:
            exchange.say(words.DELIVERY[sent.delivery])
    except ConflictError as error:
        if error.code != "key_reused":
            raise
        # It has run before a crash, if with other options or files than now.
        task = await exchange.current_task() or await exchange.daemon.conversation(exchange.key)
        task_id = task.task_id
    exchange.chat.task, exchange.chat.session = task_id, None
    exchange.outcome.watches[task_id] = Told()


async def _send(exchange: Exchange, prompt: str, files: list[Upload], when: When) -> Sent:
    daemon, key = exchange.daemon, exchange.idempotency_key
    if task_id := exchange.chat.task:
        # If it has been pruned, a new one starts.
        with suppress(NotFoundError):
            return await daemon.send(
                task_id, prompt, when=when, attachments=files, idempotency_key=key
            )
    return await daemon.say(exchange.key, prompt, idempotency_key=key, **job(exchange, files))


def job(exchange: Exchange, files: list[Upload]) -> Job:
    chat, config = exchange.chat, exchange.config
    project = chat.project or config.project
    cwd = None if chat.project else config.cwd
    return {
        "project": project,
        "cwd": cwd,
        "agent": chat.agent or config.agent,
        # The config's model is one of the config's agent.
        "model": chat.model or (config.model if chat.agent in (None, config.agent) else None),
        "mode": chat.mode or config.mode,
        # A terminal's session knows the files of the checkout itself.
        "worktree": config.worktree and bool(project or cwd) and not chat.session,
        "session": {"id": chat.session} if chat.session else None,
        "artifacts": True,
        "attachments": files,
    }


async def compose(exchange: Exchange, text: str) -> tuple[str, list[Upload]]:
    """The prompt and its files, with what the message quotes. The chat is told of any loss."""
    message = exchange.message
    sources = [message.root if not exchange.chat.task else "", message.quote]
    quotes = [await _quoted(exchange, source) for source in sources if source]
    wanted = [it for content in (message.content, *quotes) for it in content.attachments]
    parts = [*(indent(it.text, "> ", lambda _: True) for it in quotes), text]
    prompt = "\n\n".join(part for part in parts if part.strip())
    if not (prompt or wanted):
        exchange.say(words.UNREADABLE)
    return prompt, await _download(exchange, wanted)


async def _quoted(exchange: Exchange, quote: Content | str) -> Content:
    if isinstance(quote, Content):
        return quote
    try:
        return await exchange.platform.fetch(exchange.message.place, quote)
    except PlatformError as error:
        exchange.say(words.NOT_FETCHED, name=words.QUOTED_MESSAGE(exchange.language), why=error)
        return Content()


async def _download(exchange: Exchange, attachments: list[Attachment]) -> list[Upload]:
    uploads, room = [], ATTACHMENT_BYTES
    for wanted in attachments:
        try:
            file = await _fetch_file(exchange, wanted) if wanted.size <= room else None
        except PlatformError as error:
            exchange.say(words.NOT_FETCHED, name=wanted.name, why=error)
            continue
        if file is None or len(file.data) > room:
            why = words.TOO_LARGE(exchange.language)
            exchange.say(words.NOT_FETCHED, name=wanted.name, why=why)
            continue
        uploads.append(attachment(file.name, file.data))
        room -= len(file.data)
    return uploads


async def _fetch_file(exchange: Exchange, wanted: Attachment) -> File:
    key, pauses = str(wanted.source), list(DOWNLOAD_PAUSES)
    while key not in exchange.downloads:
        try:
            exchange.downloads[key] = await exchange.platform.download(wanted)
        except BusyError:
            if not pauses:
                raise
            await asyncio.sleep(pauses.pop(0))
    return exchange.downloads[key]
