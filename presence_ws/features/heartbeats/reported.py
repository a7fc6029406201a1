"""Takes a backend's lists of heartbeats. Times are milliseconds on Redis's clock."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from presence_ws import metrics
from presence_ws.core.errors import Refusal
from presence_ws.core.ids import shard_of
from presence_ws.features.heartbeats.lanes import PER_CALL
from presence_ws.features.heartbeats.sender import FULL, Ask, Sender
from presence_ws.features.heartbeats.spans import Spans
from presence_ws.presence.notices import Notices
from presence_ws.presence.sync import Sync

SAID_GOODBYE = "b"  # as in heartbeats.lua
# Milliseconds by which a request's date may be ahead of its time.
MOST_AHEAD = 2

Codes = dict[str, str]  # of refusals, by viewer


def _in_parts(viewers: list[str]) -> Iterator[list[str]]:
    return (viewers[first : first + PER_CALL] for first in range(0, len(viewers), PER_CALL))


class ReportedViewers:
    def __init__(self, sync: Sync, check_ban: Callable[[str, str], None]) -> None:
        """`check_ban` takes a room and a viewer, and may raise Refusal."""
        self._sync = sync
        self._now = sync.store.now
        self._check_ban = check_ban
        self._last_date = 0
        self._senders = [Sender(sync, group, self._on_unseated) for group in sync.groups]
        self._by_shard = [self._senders[group.index] for group in sync.group_by_shard]
        lanes = [(sender.rooms, sender.site) for sender in self._by_shard]
        self._spans = Spans(lanes, round(1000 * sync.store.grace))
        sync.registry.beats.reported = self._spans
        sync.follow(Notices(SAID_GOODBYE, self._on_goodbye))

    async def take(self, room: str, viewers: list[str], ttl: int) -> Codes:
        """The viewers are distinct. A `ttl` of zero is their goodbye."""
        at, refused = self._next_date(), Codes()
        answers: list[asyncio.Future[Codes]] = []
        for some in _in_parts(viewers):
            if ttl:
                answers += self._beat(room, some, at, at + ttl, refused)
            elif self._spans.takes_goodbyes():
                self._spans.say_goodbye(room, some, at)
            else:
                refused |= dict.fromkeys(some, "node_full")
            self._announce()
            await asyncio.sleep(0)
        for answer in answers:
            refused |= await asyncio.shield(answer)
        # A backend that sends faster than Redis takes it is slowed down here.
        for sender in self._senders:
            await sender.keep_up()
        for code, number in Counter(refused.values()).items():
            metrics.REFUSALS.labels(code).inc(number)
        return refused

    def _next_date(self) -> int:
        """Dates decide between a beat and a goodbye, so two requests in a row need two dates."""
        now = self._now()
        self._last_date = min(max(now, self._last_date + 1), now + MOST_AHEAD)
        return self._last_date

    def _announce(self) -> None:
        for sender in self._senders:
            sender.announce()

    def _banned(self, room: str, viewers: list[str]) -> Codes:
        banned = {}
        for viewer in viewers:
            try:
                self._check_ban(room, viewer)
            except Refusal as refusal:
                banned[viewer] = refusal.code
        return banned

    def _beat(
        self, room: str, viewers: list[str], at: int, until: int, refused: Codes
    ) -> list["asyncio.Future[Codes]"]:
        """Adds to `refused` whom this node refuses. Returns the answers that Redis owes."""
        refused |= dict.fromkeys(self._spans.without_space(room, viewers, at), "node_full")
        refused |= self._banned(room, viewers)
        viewers = [viewer for viewer in viewers if viewer not in refused]
        if not (self._sync.is_full or self._has_capacity(room)):
            self._spans.beat(room, viewers, at, until)
            return []

        by_sender, answers = defaultdict(list), []
        for viewer in viewers:
            by_sender[self._by_shard[shard_of(room or viewer)]].append(viewer)
        for sender, own in by_sender.items():
            answer: asyncio.Future[Codes] = asyncio.get_running_loop().create_future()
            on_answer = partial(self._on_answer, room, own, at, until, answer)
            sender.ask(Ask(room, own, at, until, on_answer))
            answers.append(answer)
        return answers

    def _has_capacity(self, room: str) -> bool:
        return self._sync.registry.outbox_of(room).is_limited(room)

    def _on_answer(
        self,
        room: str,
        viewers: list[str],
        at: int,
        until: int,
        answer: "asyncio.Future[Codes]",
        kept_out: dict[str, str],
    ) -> None:
        # A ban that came meanwhile did not find them here.
        refused = self._banned(room, viewers)
        for viewer in refused:
            self._sync.registry.beats.dismiss(room, viewer)
        seated, vouched_for = [], []
        for viewer in (viewer for viewer in viewers if viewer not in refused):
            if viewer not in kept_out:
                seated.append(viewer)
            elif kept_out[viewer] == FULL:
                refused[viewer] = "room_full"
                self._on_unseated(room, viewer)
            elif self._spans.get(room, viewer, at):
                # Without Redis, this node still knows that its own viewers have seats.
                vouched_for.append(viewer)
            else:
                refused[viewer] = "store_unavailable"
        self._spans.beat(room, seated, at, until, was_asked=True)
        self._spans.beat(room, vouched_for, at, until)
        self._announce()
        answer.set_result(refused)

    def _on_unseated(self, room: str, viewer: str) -> None:
        """If this node held them, the site must let go of them too."""
        now = self._now()
        if self._spans.get(room, viewer, now):
            self._spans.say_goodbye(room, [viewer], now)
            self._by_shard[shard_of(viewer)].announce()

    def _on_goodbye(self, room: str, viewer: str, at: str) -> None:
        self._spans.on_goodbye(room, viewer, int(at))
