"""Keeps a platform's rates. Progress gets only half of each, so that it never delays an answer.

A call may reach the platform at any moment until its reply, so it counts until a period after that.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from .platform import Place, Rate


@dataclass
class _Window:
    under_way: int = 0
    #: When each call that has had its reply stops counting.
    expiries: deque[float] = field(default_factory=deque)


class Pace:
    def __init__(self, rates: tuple[Rate, ...]) -> None:
        self._rates = rates
        self._calls: dict[tuple[Rate, str], _Window] = defaultdict(_Window)

    def _windows(self, place: Place, is_edit: bool) -> Iterator[tuple[Rate, _Window]]:
        for rate in self._rates:
            counted = rate.counts in ("all", "edits" if is_edit else "sends")
            if counted and (place.group or rate.per != "group"):
                yield rate, self._calls[rate, "" if rate.per == "bot" else place.chat]

    def take(self, place: Place, now: float, *, is_edit: bool, is_urgent: bool) -> float:
        """Counts a call and returns 0, or returns how long to wait before asking again."""
        windows, wait = list(self._windows(place, is_edit)), 0.0
        for rate, window in windows:
            while window.expiries and window.expiries[0] <= now:
                window.expiries.popleft()
            room = (rate.count if is_urgent else (rate.count + 1) // 2) - window.under_way
            if room <= 0:
                wait = max(wait, rate.seconds)
            elif len(window.expiries) >= room:
                wait = max(wait, window.expiries[-room] - now)
        if not wait:
            for _, window in windows:
                window.under_way += 1
        return wait

    def finish(self, place: Place, now: float, *, is_edit: bool) -> None:
        for rate, window in self._windows(place, is_edit):
            window.under_way -= 1
            window.expiries.append(now + rate.seconds)
