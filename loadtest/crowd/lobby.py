"""Pages that watch a list of rooms and a ranking, while another crowd comes and goes in them."""

import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from loadtest.crowd.band import RoomLog, judge
from loadtest.crowd.crowd import CrowdViewer
from loadtest.crowd.delay import Timing, push_delays
from loadtest.crowd.findings import Findings
from loadtest.crowd.options import CrowdOptions
from loadtest.crowd.subscribed import Message, Shown, SubscribedCrowd
from presence_ws.core.ids import NO_ROOM

RANKED = 60
# One page in this many also watches the ranking.
PAGES_PER_RANKING = 10


@dataclass(frozen=True)
class Lobby:
    rooms: Sequence[str]
    glob: str | None = None  # of a ranking that holds those rooms and no others


class LobbyCrowd(SubscribedCrowd):
    def __init__(self, crowd_options: CrowdOptions, lobby: Lobby) -> None:
        super().__init__(crowd_options)
        self._lobby = lobby
        self._sent: list[Shown] = []
        self._ranking_pages: set[str] = set()

    async def open_pages(self, pages: int) -> None:
        await self.join([NO_ROOM] * pages)

    async def start_timing(self) -> None:
        self._sent = list(filter(None, {self._shown(page, "rooms") for page in self._viewers}))

    async def sent(self) -> list[Shown]:
        """Each list and ranking since timing began."""
        return self._sent

    async def at_the_end(self, truth: Mapping[str, int]) -> Findings:
        """Once nobody comes or goes, every page must have these counts."""
        rooms = [(room, truth.get(room, 0)) for room in self._lobby.rooms]
        ranked = sorted((each for each in rooms if each[1]), key=lambda each: (-each[1], each[0]))
        findings = Findings()
        ranking_pages = [page for page in self._viewers if page.name in self._ranking_pages]
        for kind, pages, right in (
            ("rooms", self._viewers, rooms),
            ("top", ranking_pages, ranked[:RANKED]),
        ):
            for shown, number in Counter(self._shown(page, kind) for page in pages).items():
                findings.checked += number
                if shown is None or "stale" in shown.message:
                    findings.note_wrong(f"{number} have no `{kind}`, or a stale one", number)
                elif (got := _counts(shown.message)) != right:
                    off = sorted(set(got) - set(right))[:3] or "a room missing or out of order"
                    findings.note_wrong(f"the last `{kind}` of {number} has {off}", number)
        return findings

    def _opening(self, viewer: CrowdViewer) -> list[Message]:
        opening: list[Message] = [{"type": "watch_rooms", "rooms": self._lobby.rooms}]
        if self._lobby.glob and viewer.turn % PAGES_PER_RANKING == 1:
            self._ranking_pages.add(viewer.name)
        if viewer.name in self._ranking_pages:
            opening.append({"type": "watch_top", "glob": self._lobby.glob, "limit": RANKED})
        return opening

    def _received(self, viewer: CrowdViewer, message: Message, shown: Shown | None) -> None:
        if shown:
            self._sent.append(shown)


def _counts(message: Message) -> list[tuple[str, int]]:
    return [(item["room"], item["count"]) for item in message["items"]]


def judge_lists(
    sent: Sequence[Shown],
    bands: Sequence[Mapping[str, RoomLog]],
    timings: Sequence[Mapping[str, Timing]],
    began: float,
) -> Findings:
    """`bands` and `timings` are the records of the crowd that is in the rooms.

    Each count must lie in its band (see band.py). A join's delay lasts until the last page has
    replaced the last list whose `recent` lacked it (see delay.py).
    """
    counts: dict[str, RoomLog] = defaultdict(RoomLog)
    lists: dict[str, Timing] = defaultdict(Timing)
    for shown in sent:
        message = shown.message
        for item in message["items"]:
            room = item["room"]
            counts[room].note(item["count"], "stale" in message, shown.first_at, shown.first_at)
            if message["type"] == "rooms":
                steps, step = lists[room].steps, (item["recent"], sys.maxsize)
                steps[step] = max(steps.get(step, 0), shown.until)
    only_bands = [
        {room: replace(log, fresh=Counter(), stale=0) for room, log in band.items()}
        for band in bands
    ]
    verdict = judge([*only_bands, counts], began)
    joins = [
        {room: replace(timing, steps={}) for room, timing in record.items()} for record in timings
    ]
    delays = push_delays([*joins, lists])
    return Findings(verdict.messages, verdict.stale, verdict.wrong, verdict.examples, delays)
