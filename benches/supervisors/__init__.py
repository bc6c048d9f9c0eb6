"""Each supervisor behind one interface, reached by its fastest route."""

from collections.abc import Callable
from typing import TypeVar

from ..lab import Lab
from .base import Job, Supervisor
from .pm2 import Pm2
from .pueue import Pueue
from .sandbox_agent import SandboxAgent
from .subagentd import Subagentd
from .supervisord import Supervisord

__all__ = ["Job", "SandboxAgent", "Subagentd", "Supervisor", "entrants", "peers", "survey"]

T = TypeVar("T")


def peers(lab: Lab) -> list[type[Supervisor]]:
    return [SandboxAgent, Pueue, Supervisord, Pm2] if lab.with_peers else []


def entrants(lab: Lab) -> list[type[Supervisor]]:
    return [Subagentd, *peers(lab)]


def survey(
    lab: Lab, measure: Callable[[Supervisor], T], kinds: list[type[Supervisor]] | None = None
) -> dict[str, T]:
    """Measures a fresh one of each, alone. A peer's failure costs only its own cell."""
    results = {}
    for kind in entrants(lab) if kinds is None else kinds:
        try:
            with kind(lab) as supervisor:
                results[kind.name] = measure(supervisor)
        except Exception as error:
            if kind is Subagentd:
                raise
            lab.failures.append(f"{kind.name}: {error!r}")
    return results
