"""Keeps a platform's rates. Progress gets only half of each, so that it never delays an answer."""

from collections import defaultdict, deque
from collections.abc import Iterator

from .platform import Place, Rate

#: Calls reach the platform less evenly than they leave here.
MARGIN = 1.05


class Pace:
    def __init__(self, rates: tuple[Rate, ...]) -> None:
        self._rates = rates
        self._calls: dict[tuple[Rate, str], deque[float]] = defaultdict(deque)

    def _windows(self, place: Place, is_edit: bool) -> Iterator[tuple[Rate, deque[float]]]:
        for rate in self._rates:
            counted = rate.counts in ("all", "edits" if is_edit else "sends")
            if counted and (place.group or rate.per != "group"):
                yield rate, self._calls[rate, "" if rate.per == "bot" else place.chat]

    def take(self, place: Place, now: float, *, is_edit: bool, is_urgent: bool) -> float:
        """Counts a call and returns 0, or returns how long to wait before asking again."""
        windows, wait = list(self._windows(place, is_edit)), 0.0
        for rate, calls in windows:
            share = rate.count if is_urgent else (rate.count + 1) // 2
            if len(calls) >= share:
                wait = max(wait, calls[-share] + rate.seconds * MARGIN - now)
        if wait > 0:
            return wait
        for rate, calls in windows:
            calls.append(now)
            if len(calls) > rate.count:
                calls.popleft()
        return 0

    def finish(self, place: Place, now: float, *, is_edit: bool) -> None:
        """A chat's call counts from its reply, since it may have reached the platform only then."""
        for rate, calls in self._windows(place, is_edit):
            if rate.per != "bot":
                calls[-1] = now
