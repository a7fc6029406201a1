"""Users who are online in no room, watch one another's statuses, and check each that they get."""

import asyncio
import math
import random
import sys
from collections import defaultdict
from time import monotonic
from typing import NamedTuple

from loadtest.crowd.crowd import CrowdViewer, paced
from loadtest.crowd.findings import Findings
from loadtest.crowd.options import CrowdOptions
from loadtest.crowd.subscribed import Message, Shown, SubscribedCrowd
from loadtest.crowd.viewer import message_frame
from presence_ws.core.ids import NO_ROOM

# One change in this many is a user who closes their page. They are back at their next turn.
CHANGES_PER_LEAVE = 10
# Seconds by which the server's clock, which counts milliseconds, may end a grace period early.
EARLY = 0.05


class StatusChange(NamedTuple):
    status: str
    due_at: float  # when it was made; for a leave, when the grace period ends


class FriendCrowd(SubscribedCrowd):
    def __init__(self, crowd_options: CrowdOptions, users: int, each: int, grace: float) -> None:
        """Each user watches `each` others, picked at random."""
        super().__init__(crowd_options)
        self.users = [self._person(serial) for serial in range(users)]
        self._each = min(each, users - 1)
        self._grace = grace
        self._changes: dict[str, list[StatusChange]] = defaultdict(list)
        self._seen: dict[str, dict[str, str]] = defaultdict(dict)  # by watcher, then by user
        self._stale_pages: set[str] = set()
        self._findings: Findings | None = None

    async def open_pages(self) -> None:
        await self.join([NO_ROOM] * len(self.users))

    async def start_timing(self) -> None:
        self._findings = Findings()

    async def change(self, per_second: float, seconds: float) -> None:
        """Users take turns to go away, come back or leave."""
        users = self._random.sample(self._viewers, len(self._viewers))
        async for turn in paced(round(per_second * seconds) if users else 0, per_second):
            viewer = users[turn % len(users)]
            status = self._status(viewer.name)
            if status == "offline":
                self._come_back(viewer)
            elif viewer.connection and turn % CHANGES_PER_LEAVE == 0:
                self._changes[viewer.name].append(
                    StatusChange("offline", monotonic() + self._grace)
                )
                self._remove(self._viewers.index(viewer))
                viewer.connection = None
            elif viewer.connection:
                status = "away" if status == "online" else "online"
                self._changes[viewer.name].append(StatusChange(status, monotonic()))
                viewer.connection.send(message_frame({"type": "status", "status": status}))
        if self._entering:
            await asyncio.wait(self._entering.values())
        # The last leaves are timed too, so nothing else may keep the crowd busy until they are due.
        dues = (changes[-1].due_at for changes in self._changes.values())
        await asyncio.sleep(max(dues, default=0) - monotonic())

    def _come_back(self, viewer: CrowdViewer) -> None:
        # Within the grace period it would be a reload, which changes nothing.
        if monotonic() > self._changes[viewer.name][-1].due_at:
            self._changes[viewer.name].append(StatusChange("online", monotonic()))
            viewer.has_joined = False
            self._viewers.append(viewer)
            self._send_in(viewer)

    async def meanwhile(self) -> Findings:
        return self._findings or Findings()

    async def at_the_end(self) -> Findings:
        """Once nothing changes, every page must have every friend's status."""
        findings = Findings(checked=len(self._viewers))
        truth = {name: self._status(name) for name in self.users}
        for page in self._viewers:
            seen = self._seen[page.name]
            if len(seen) != self._each or page.name in self._stale_pages or not page.connection:
                findings.note_wrong(f"{page.name} has {len(seen)} statuses, or stale ones")
            elif not seen.items() <= truth.items():
                user = next(user for user in seen if seen[user] != truth[user])
                findings.note_wrong(f"{page.name} has {user} {seen[user]}, not {truth[user]}")
        return findings

    def _status(self, user: str) -> str:
        changes = self._changes.get(user)
        return changes[-1].status if changes else "online"

    def _friends_of(self, user: str) -> list[str]:
        picked = random.Random(user).sample(self.users, self._each + 1)
        return [name for name in picked if name != user][: self._each]

    def _claims(self, person: str) -> dict[str, object]:
        return {"watch_globs": [f"{self._name}-*"]}

    def _query(self, viewer: CrowdViewer) -> str:
        return f"&online=1&status={self._status(viewer.name)}"

    def _opening(self, viewer: CrowdViewer) -> list[Message]:
        friends = self._friends_of(viewer.name)
        # With the crowd's own strings for keys, a million statuses take little memory.
        self._seen[viewer.name] = dict.fromkeys(friends, "unknown")
        return [{"type": "watch_viewers", "viewers": friends}]

    def _received(self, viewer: CrowdViewer, message: Message, shown: Shown | None) -> None:
        seen, stale, now = self._seen[viewer.name], "stale" in message, monotonic()
        (self._stale_pages.add if stale else self._stale_pages.discard)(viewer.name)
        for item in message["items"]:
            if self._findings:
                self._check(self._findings, item, seen.get(item["viewer"]), now, stale=stale)
            seen[item["viewer"]] = sys.intern(item["status"])

    def _check(
        self, findings: Findings, item: Message, before: str | None, now: float, *, stale: bool
    ) -> None:
        user, status = item["viewer"], item["status"]
        findings.checked += 1
        findings.stale += stale
        changes = [StatusChange("online", -math.inf), *self._changes.get(user, ())]
        made = [each for each in changes if each.status == status and each.due_at < now + EARLY]
        if before is None:
            findings.note_wrong(f"{user} was sent to somebody who does not watch them")
        elif not made or not item["last_seen"]:
            findings.note_wrong(f"{item} was never true")
        elif before not in ("unknown", status):
            findings.note_delay(now - made[-1].due_at, f"{user} {status}", stale=stale)
