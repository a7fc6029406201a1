"""Users who each show a window of their room's members, and the check of those windows.

A user arrives at some moment between their request and their first count. So one is *surely newer*
than another if they asked after the other was counted. A window is behind for as long as it lacks
somebody who is surely newer than its oldest member, or shows somebody whose grace period has ended.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from operator import attrgetter
from time import monotonic

from loadtest.crowd.crowd import CrowdViewer
from loadtest.crowd.findings import Findings
from loadtest.crowd.options import CrowdOptions
from loadtest.crowd.subscribed import Message, Shown, SubscribedCrowd
from loadtest.crowd.viewer import CrowdConnection, message_frame

_ASKED_AT = attrgetter("asked_at")


def info_of(user: str) -> dict[str, str]:
    return {"name": f"Name of {user}", "avatar": f"https://example.com/avatars/{user}.png"}


def state_of(user: str) -> dict[str, str] | None:
    """One user in five sets a state."""
    return {"of": user} if user.endswith(("0", "5")) else None


@dataclass(slots=True)
class Membership:
    user: str
    room: str
    asked_at: float
    counted_at: float
    left_at: float = math.inf


@dataclass
class MemberLog:
    """One process's record."""

    memberships: list[Membership]
    windows: list[Shown]  # since start_log
    # The pages that now have each window. None stands for no window.
    current: Counter[Shown | None]


class MemberCrowd(SubscribedCrowd):
    def __init__(self, crowd_options: CrowdOptions) -> None:
        super().__init__(crowd_options)
        self._memberships: dict[str, Membership] = {}
        self._windows: list[Shown] | None = None

    async def start_log(self) -> None:
        self._windows = list(filter(None, self._current()))

    async def log(self) -> MemberLog:
        return MemberLog(list(self._memberships.values()), self._windows or [], self._current())

    def set_state(self, index: int, state: dict[str, int]) -> None:
        viewer = self._viewers[index]
        if viewer.connection:
            message = {"type": "state", "room": viewer.room.name, "state": state}
            viewer.connection.send(message_frame(message))

    def _current(self) -> Counter[Shown | None]:
        return Counter(self._shown(viewer, "members") for viewer in self._viewers)

    def _claims(self, person: str) -> dict[str, object]:
        return {"info": info_of(person)}

    def _query(self, viewer: CrowdViewer) -> str:
        return f"&members={self._crowd_options.members}"

    def _opening(self, viewer: CrowdViewer) -> list[Message]:
        state = state_of(viewer.name)
        return [{"type": "state", "room": viewer.room.name, "state": state}] if state else []

    def _received(self, viewer: CrowdViewer, message: Message, shown: Shown | None) -> None:
        if shown and self._windows is not None:
            self._windows.append(shown)

    def _admit(self, viewer: CrowdViewer, connection: CrowdConnection) -> None:
        if not viewer.has_joined:
            # A stale first count may come before Redis has the user.
            counted_at = math.inf if connection.last and connection.last.stale else monotonic()
            self._memberships[viewer.name] = Membership(
                viewer.name, viewer.room.name, connection.sent_at, counted_at
            )
        super()._admit(viewer, connection)

    def _remove(self, index: int) -> None:
        self._leaves(self._viewers[index])
        super()._remove(index)

    def _fail(self, viewer: CrowdViewer, why: str) -> None:
        self._leaves(viewer)
        super()._fail(viewer, why)

    def _leaves(self, viewer: CrowdViewer) -> None:
        # One who gives up on the way in may have been listed, but no window owes them a place.
        uncounted = Membership(viewer.name, viewer.room.name, -math.inf, math.inf)
        self._memberships.setdefault(viewer.name, uncounted).left_at = monotonic()


class WindowJudge:
    def __init__(self, logs: Iterable[MemberLog], size: int, grace: float) -> None:
        self._logs = list(logs)
        self._size = size
        self._grace = grace
        everybody = [each for log in self._logs for each in log.memberships]
        self._users = {each.user: each for each in everybody}
        self._rooms: dict[str, list[Membership]] = defaultdict(list)
        for each in sorted(everybody, key=_ASKED_AT):
            self._rooms[each.room].append(each)

    def meanwhile(self, since: float) -> Findings:
        """Each window that was sent, with the longest time for which some page had it wrong."""
        findings = Findings()
        for shown in (shown for log in self._logs for shown in log.windows):
            window = shown.message
            findings.checked += 1
            findings.stale += "stale" in window
            if fault := next(self._faults(window), None):
                findings.note_wrong(f"a window of {window['room']} {fault}")
            elif (wrong_since := self._wrong_since(window, shown.until)) < shown.until:
                behind = shown.until - max(wrong_since, since)
                findings.note_delay(
                    behind, f"a window of {window['room']}", stale="stale" in window
                )
        return findings

    def at_the_end(self) -> Findings:
        """Once nobody comes or goes, every page must have the one right window."""
        findings, now = Findings(), monotonic()
        first_of: dict[str, Message] = {}
        for shown, pages in (each for log in self._logs for each in log.current.items()):
            findings.checked += pages
            if shown is None or "stale" in shown.message:
                findings.note_wrong(f"{pages} have no window, or a stale one", pages)
                continue
            window = shown.message
            first = first_of.setdefault(window["room"], window)
            fault = next(self._faults(window), None) or next(self._last_faults(window, now), None)
            if fault or window != first:
                what = fault or "differs from others' window"
                findings.note_wrong(f"the last window of {pages} in {window['room']} {what}", pages)
        return findings

    def _faults(self, window: Message) -> Iterator[str]:
        """What no delay can excuse."""
        items = window["items"]
        if len(items) != min(self._size, window["users"]):
            yield f"has {len(items)} of {window['users']} users"
        if len({item["viewer"] for item in items}) < len(items):
            yield "has somebody twice"
        for item in items:
            user = item["viewer"]
            if user not in self._users or self._users[user].room != window["room"]:
                yield f"has {user}, who never came"
            elif item["info"] != info_of(user) or item["state"] not in (None, state_of(user)):
                yield f"has {item}"
        for newer, older in pairwise(self._users[item["viewer"]] for item in items):
            if older.asked_at > newer.counted_at:
                yield f"has {newer.user} before {older.user}"

    def _last_faults(self, window: Message, now: float) -> Iterator[str]:
        present = sum(each.left_at == math.inf for each in self._rooms[window["room"]])
        if window["users"] != present:
            yield f"says {window['users']} users, not {present}"
        if self._wrong_since(window, now) < now:
            yield "is not of the newest who are there"
        for item in window["items"]:
            if item["state"] != state_of(item["viewer"]) or item["status"] != "online":
                yield f"has {item}"

    def _wrong_since(self, window: Message, at: float) -> float:
        """The time of the oldest change that the window lacked at that moment, or infinity."""
        listed = [self._users[item["viewer"]] for item in window["items"]]
        changes = [each.left_at + self._grace for each in listed]
        room = self._rooms[window["room"]]
        is_full = len(listed) == self._size
        first = bisect_right(room, listed[-1].counted_at, key=_ASKED_AT) if is_full else 0
        for each in islice(room, first, None):
            if each not in listed and each.left_at + self._grace > at:
                changes.append(each.asked_at)
                break
        return min(changes, default=math.inf)
