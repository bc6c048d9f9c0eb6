"""Slack, by Socket Mode."""

import asyncio
import html
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient

from ..config import SlackAccount
from ..dialects import slack_rich_text
from ..document import Document, text_of
from ..platform import (
    MIB,
    Abilities,
    Attachment,
    BusyError,
    Content,
    FatalError,
    File,
    HeldError,
    Link,
    Message,
    Place,
    Platform,
    Post,
    Rate,
    RejectedError,
)

Json = dict[str, Any]

TEXT_BYTES = 4000
_SIGNED_OUT = {
    "invalid_auth",
    "not_authed",
    "account_inactive",
    "token_revoked",
    "token_expired",
    "not_allowed_token_type",
}
_SHUT_OUT = {"not_in_channel", "channel_not_found", "is_archived"}
#: The other kinds of message are edits, deletions, joins and the like.
_WRITTEN = {None, "file_share", "thread_broadcast"}
_PASSING = {"internal_error", "fatal_error", "service_unavailable", "request_timeout"}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except SlackApiError as error:
        reply = error.response
        data = getattr(reply, "data", None)
        code = data.get("error") if isinstance(data, dict) else None
        if code == "ratelimited":
            pause = float(reply.headers.get("Retry-After", 1))
            raise BusyError("Slack asks for a pause", pause) from error
        if code in _SIGNED_OUT:
            raise FatalError(f"Slack rejects a token ({code}); copy both again") from error
        if code is None or code in _PASSING:
            raise BusyError(f"Slack has failed ({code or 'no reason given'})") from error
        kind = HeldError if code in _SHUT_OUT else RejectedError
        raise kind(f"Slack refuses: {code}") from error
    except (SlackClientError, aiohttp.ClientError, OSError) as error:
        raise BusyError(f"Slack cannot be reached ({type(error).__name__})") from error


class Slack(Platform):
    name = "slack"
    abilities = Abilities(
        file_bytes=100 * MIB, rates=(Rate(3, 3, counts="sends"), Rate(50, 60, "bot", "edits"))
    )

    def __init__(self, account: SlackAccount) -> None:
        self._account = account
        self._web = AsyncWebClient(account.bot_token, f"{account.api}/", retry_handlers=[])
        self._user = ""
        self._socket_url = ""

    async def close(self) -> None:
        """Each call has had a connection of its own."""

    async def check(self) -> str:
        with _translated():
            bot = await self._web.auth_test()
            # Here, since the SDK's socket would try a bad token for ever.
            opened = await self._web.apps_connections_open(app_token=self._account.app_token)
        self._user, self._socket_url = bot["user_id"], opened["url"]
        return f"@{bot['user']}"

    async def listen(self, link: Link) -> None:
        async def take(client: AsyncBaseSocketModeClient, envelope: SocketModeRequest) -> None:
            link.receive(*filter(None, [self._message(envelope.type, envelope.payload)]))
            await client.send_socket_mode_response({"envelope_id": envelope.envelope_id})

        await self.check()
        # The SDK gives a connection up after four pings without an answer.
        interval = min(10, self._account.silence / 4)
        socket = SocketModeClient(
            self._account.app_token,
            web_client=self._web,
            auto_reconnect_enabled=False,
            ping_interval=interval,
        )
        socket.wss_uri = self._socket_url
        socket.socket_mode_request_listeners.append(take)
        try:
            await socket.connect()  # type: ignore[no-untyped-call]
            while await socket.is_connected():
                link.alive()
                await asyncio.sleep(min(interval, 1))
        finally:
            await socket.close()  # type: ignore[no-untyped-call]

    def _message(self, kind: str, payload: Json) -> Message | None:
        match kind, payload:
            case "events_api", {"event": {"type": "message" | "app_mention"} as event}:
                return self._said(event)
            case "interactive", {"type": "block_actions", "actions": [action, *_]}:
                channel = payload["channel"]["id"]
                place = _place(channel, payload.get("message", {}).get("thread_ts", ""))
                name, content = f"{channel}:{action['action_ts']}", Content(action.get("value", ""))
                return Message(name, place, payload["user"]["id"], content, pressed=True)
            case "slash_commands", {"channel_id": channel, "user_id": user}:
                # Slack keeps `/status` and others for itself, so ours follow `/subagentd`.
                place = _place(channel, "")
                content = Content(_as_markdown(payload["text"]) or "help")
                return Message(payload["trigger_id"], place, user, content, is_slashed=True)
        return None

    def _said(self, event: Json) -> Message | None:
        if event.get("bot_id") or event.get("subtype") not in _WRITTEN:
            return None
        channel, root = event["channel"], event.get("thread_ts", "")
        text, mentions = re.subn(rf"<@{self._user}(\|[^>]*)?>", "", event.get("text", ""))
        is_direct = channel.startswith("D")
        if not (is_direct or mentions):
            return None
        # A mention in a channel opens a thread, and with it a conversation.
        place = _place(channel, root if is_direct else root or event["ts"])
        shared = [it.get("text", "") for it in event.get("attachments", []) if it.get("is_share")]
        return Message(
            f"{channel}:{event['ts']}",
            place,
            event["user"],
            _content({**event, "text": text}),
            quote=Content(_as_markdown("\n".join(shared))) if shared else None,
            root=root,
            sent_at=float(event["ts"]),
        )

    def fits(self, document: Document) -> bool:
        return len(_fallback(document).encode()) <= TEXT_BYTES

    async def send(self, place: Place, post: Post, key: str) -> str:
        with _translated():
            sent = await self._web.chat_postMessage(
                channel=place.chat,
                thread_ts=place.thread or None,
                # Unfurling would make Slack fetch any URL that an agent writes.
                unfurl_links=False,
                unfurl_media=False,
                **_fields(post),
            )
        return str(sent["ts"])

    async def edit(self, place: Place, message: str, post: Post) -> None:
        with _translated():
            await self._web.chat_update(channel=place.chat, ts=message, **_fields(post))

    async def send_file(self, place: Place, file: File, key: str) -> None:
        with _translated():
            await self._web.files_upload_v2(
                channel=place.chat,
                thread_ts=place.thread or None,
                filename=file.name,
                file=file.data,
            )

    async def fetch(self, place: Place, message: str) -> Content:
        with _translated():
            thread = await self._web.conversations_replies(channel=place.chat, ts=message, limit=1)
        return _content(thread["messages"][0])

    async def download(self, attachment: Attachment) -> File:
        url, api = urlsplit(attachment.source["url"]), urlsplit(self._account.api)
        # A file may be a link to anywhere, and the token is for Slack alone.
        if url.scheme != api.scheme or not f".{url.netloc}".endswith(f".{api.netloc}"):
            raise RejectedError("it is not stored in Slack")
        headers = {"Authorization": f"Bearer {self._account.bot_token}"}
        with _translated():
            async with (
                aiohttp.ClientSession(proxy=self._web.proxy) as http,
                http.get(url.geturl(), headers=headers, allow_redirects=False) as reply,
            ):
                if reply.status != 200:
                    raise RejectedError(f"Slack answers {reply.status}; has the app `files:read`?")
                return File(attachment.name, await reply.read())


def _place(channel: str, thread: str) -> Place:
    return Place(Slack.name, channel, thread, group=not channel.startswith("D"))


def _fallback(document: Document) -> str:
    """For notifications and screen readers."""
    return html.escape(text_of(document), quote=False)


def _fields(post: Post) -> Json:
    blocks = [slack_rich_text(post.blocks)]
    buttons = [
        {
            "type": "button",
            "action_id": str(number),
            "text": {"type": "plain_text", "text": button.label, "emoji": False},
            "value": button.command,
        }
        for number, button in enumerate(post.buttons)
    ]
    blocks += [{"type": "actions", "elements": buttons}] if buttons else []
    return {"text": _fallback(post.blocks), "blocks": blocks, "parse": "none", "link_names": False}


def _content(said: Json) -> Content:
    texts, attachments = [_as_markdown(said.get("text", ""))], []
    for file in said.get("files", []):
        preview = file.get("transcription", {}).get("preview", {})
        if transcript := preview.get("content"):
            texts.append(transcript)
        if not transcript or preview.get("has_more"):
            source = {"url": file.get("url_private_download") or file.get("url_private", "")}
            attachments.append(Attachment(file.get("name") or "file", source, file.get("size", 0)))
    return Content("\n".join(texts).strip(), attachments)


def _as_markdown(text: str) -> str:
    def link(found: re.Match[str]) -> str:
        target, _, label = found[1].partition("|")
        # Slack makes a link of `main.rs`, too.
        is_made_up = target.partition(":")[2].lstrip("/") == label
        if not label or is_made_up:
            return label or target
        return f"[{label}]({target})" if ":" in target else target[0] + label

    text = re.sub(r"<([^<>]+)>", link, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()
