"""`subagentd-chat doctor`: whether a message would get through, and what to do if not."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from ..client import AsyncClient
from ..errors import SubagentdError
from .config import Account, Config
from .platform import Platform, PlatformError
from .services import connect
from .store import InUseError, Store
from .watchdog import CONNECTED

CHECK_SECONDS = 20


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str
    hint: str | None = None


async def examine(config: Config, platforms: Mapping[str, Platform]) -> list[Finding]:
    async with connect(config) as daemon:
        findings = await _daemon(daemon, config)
    try:
        store, is_running = Store(config.state_file), False
    except InUseError:
        store, is_running = Store(config.state_file, read_only=True), True
    with closing(store):
        unhandled, unsent = store.backlog()
        detail = f"{unhandled} messages wait to be handled, {unsent} to be sent"
        findings.append(
            Finding("gateway", True, f"{'' if is_running else 'not '}running; {detail}")
        )
        # A running gateway knows best, and on WeCom a second connection would evict its own.
        states = {name: store.recall(f"{name}:state") for name in platforms if is_running}
    probes = (_platform(it, states.get(name)) for name, it in platforms.items())
    findings += await asyncio.gather(*probes)
    findings += map(_users, config.accounts.values())
    if not platforms:
        findings.append(Finding("platforms", False, "none", "run `subagentd-chat setup PLATFORM`"))
    return findings


async def _daemon(daemon: AsyncClient, config: Config) -> list[Finding]:
    try:
        health, grant = await daemon.health(), await daemon.grant()
        projects, agents = (await daemon.projects()).projects, await daemon.agents()
    except SubagentdError as error:
        return [Finding("daemon", False, str(error), "start it, and check `[daemon]` in chat.toml")]
    detail = f"version {health.version}, as the token `{grant.name}`"
    limits = [flag for flag in ("read_only", "no_answer", "no_merge") if getattr(grant, flag)]
    hint = f"the token is limited by --{limits[0].replace('_', '-')}" if limits else None
    findings = [Finding("daemon", not grant.read_only, detail, hint)]

    project = next((it for it in projects if it.name == config.project), None)
    if config.project and not project:
        hint = "add it with `subagentd project add`, or change `project` in chat.toml"
        findings.append(Finding("project", False, f"there is no `{config.project}`", hint))
    else:
        findings.append(_directory(project.path if project else config.cwd, config))

    name = config.agent or (project and project.agent) or agents.default_agent
    is_ready = any(it.name == name and it.ready for it in agents.agents)
    hint = None if is_ready else "`subagentd doctor` says what an agent lacks"
    return [*findings, Finding("agent", is_ready, name or "none is ready", hint)]


def _directory(path: str | None, config: Config) -> Finding:
    if path is None:
        return Finding("project", True, "none: tasks get an empty directory", "set `project`")
    directory = Path(path).expanduser()
    # A daemon on another machine has directories that are not here.
    has_git = any((it / ".git").exists() for it in (directory, *directory.parents))
    if config.worktree and directory.exists() and not has_git:
        hint = "make it a git repository, or set `worktree = false`"
        return Finding("project", False, f"{path} can have no worktree", hint)
    return Finding("project", True, path)


async def _platform(platform: Platform, state: str | None) -> Finding:
    hint = f"check its table in chat.toml, or run `subagentd-chat setup {platform.name}`"
    try:
        if state is not None:
            return Finding(
                platform.name, state == CONNECTED, state, None if state == CONNECTED else hint
            )
        async with asyncio.timeout(CHECK_SECONDS):
            return Finding(platform.name, True, f"signed in as {await platform.check()}")
    except (PlatformError, TimeoutError) as error:
        return Finding(platform.name, False, str(error) or "no answer", hint)
    finally:
        await platform.close()


def _users(account: Account) -> Finding:
    detail = f"admins: {len(account.admins)}, other users: {len(account.users)}"
    hint = "nobody can approve or merge; add an id to `admins`. The log names whom it ignores"
    is_heard = bool(account.admins or account.users)
    return Finding(f"{account.platform} users", is_heard, detail, None if account.admins else hint)


def as_json(findings: list[Finding]) -> str:
    report = {"ready": all(it.ok for it in findings), "checks": [asdict(it) for it in findings]}
    return json.dumps(report, indent=2, ensure_ascii=False)


def as_table(findings: list[Finding]) -> str:
    rows = [("CHECK", "OK", "DETAIL")]
    rows += [(it.name, "yes" if it.ok else "no", it.detail) for it in findings]
    width = max(len(name) for name, _, _ in rows)
    lines = [f"{name:{width}}  {ok:3}  {detail}" for name, ok, detail in rows]
    return "\n".join([*lines, *(f"  {it.name}: {it.hint}" for it in findings if it.hint)])
