"""Users who see one another as members, watch one another's statuses, and check all that they get.

Residents never leave. So no message, stale or not, may lack one or call one offline, and a window
that is not stale must have each one's `info` and a `state` that they have lately set. Visitors come
before a fault and go as it ends, and must leave no ghost. After each fault every resident changes
their state and status, so that an old message cannot pass for a right one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from loadtest.chaos.record import RecordedCrowd, StayRecord
from loadtest.crowd import CrowdOptions
from loadtest.crowd.crowd import CrowdViewer
from loadtest.crowd.findings import Findings
from loadtest.crowd.members import info_of
from loadtest.crowd.subscribed import Message, Shown, SubscribedCrowd
from loadtest.crowd.viewer import CrowdConnection, message_frame

ROOM_STEM = "party-"
ROOMS = [f"{ROOM_STEM}{number}" for number in range(8)]
RESIDENTS_PER_ROOM = 3
# Large enough for everybody who is in a room, or is still in their grace period.
WINDOW = 20


class MemberAudience(RecordedCrowd, SubscribedCrowd):
    def __init__(
        self, crowd_options: CrowdOptions, record: StayRecord, may_dip: Callable[[], bool]
    ) -> None:
        super().__init__(crowd_options, record)
        self.is_checking = False
        self._may_dip = may_dip
        self._findings = Findings()
        self._round = 0
        self.residents: dict[str, str] = {}  # each one's room
        self._visitors: list[str] = []  # the latest, who may have gone
        self._seen: dict[str, dict[str, str]] = defaultdict(dict)  # by watcher, then by user
        self._stale_watchers: set[str] = set()

    async def enter(self) -> None:
        await self.join(ROOMS * RESIDENTS_PER_ROOM)
        self.residents = {viewer.name: viewer.room.name for viewer in self._viewers}
        self._tell_all(lambda viewer: [self._watch_message()])

    async def add_visitors(self) -> None:
        await self.join(ROOMS)
        self._visitors = [each.name for each in self._viewers if each.name not in self.residents]
        self._tell_all(lambda viewer: [self._watch_message()])

    def remove_visitors(self) -> None:
        for index in reversed(range(len(self._viewers))):
            if self._viewers[index].name not in self.residents:
                self._remove(index)

    def change(self) -> None:
        self._round += 1
        status = {"type": "status", "status": self._status}
        self._tell_all(lambda viewer: [self._state_message(viewer), status])

    def take_findings(self) -> Findings:
        """What was found on arrival, since the last call."""
        findings, self._findings = self._findings, Findings()
        return findings

    def at_the_end(self) -> Findings:
        """Once the visitors have gone, all that everybody has must be exact."""
        findings = Findings()
        statuses = dict.fromkeys(self._visitors, "offline")
        statuses |= dict.fromkeys(self.residents, self._status)
        for viewer in self._viewers:
            shown, room = self._shown(viewer, "members"), viewer.room.name
            if not shown or not self._is_exact(shown.message):
                findings.note_wrong(f"the window in {room} is {shown and shown.message}")
            seen = self._seen[viewer.name]
            if viewer.name in self._stale_watchers:
                findings.note_wrong(f"{viewer.name} has stale statuses")
            for user in (user for user in statuses if seen.get(user) != statuses[user]):
                findings.note_wrong(f"{user} is {seen.get(user)}, not {statuses[user]}")
        return findings

    def _is_exact(self, window: Message) -> bool:
        right = {
            user: (info_of(user), self._state(user, self._round), self._status)
            for user in self._residents_of(window["room"])
        }
        got = {i["viewer"]: (i["info"], i["state"], i["status"]) for i in window["items"]}
        return got == right and window["users"] == len(right) and "stale" not in window

    @property
    def _status(self) -> str:
        return "away" if self._round % 2 else "online"

    @staticmethod
    def _state(user: str, round_: int) -> Message:
        return {"of": user, "round": round_}

    def _residents_of(self, room: str) -> list[str]:
        return [user for user, theirs in self.residents.items() if theirs == room]

    def _state_message(self, viewer: CrowdViewer) -> Message:
        state = self._state(viewer.name, self._round)
        return {"type": "state", "room": viewer.room.name, "state": state}

    def _watch_message(self) -> Message:
        return {"type": "watch_viewers", "viewers": [*self.residents, *self._visitors]}

    def _tell_all(self, messages: Callable[[CrowdViewer], list[Message]]) -> None:
        for viewer in self._viewers:
            if viewer.connection:
                viewer.connection.send(b"".join(map(message_frame, messages(viewer))))

    def _claims(self, person: str) -> dict[str, object]:
        return {"info": info_of(person), "watch_globs": [f"{self._name}-*"]}

    def _query(self, viewer: CrowdViewer) -> str:
        return f"&members={WINDOW}&status={self._status}"

    def _admit(self, viewer: CrowdViewer, connection: CrowdConnection) -> None:
        """As a page does, tell each new socket all that the last one knew."""
        super()._admit(viewer, connection)
        self._seen.pop(viewer.name, None)
        status = {"type": "status", "status": self._status}
        messages = (status, self._state_message(viewer), self._watch_message())
        connection.send(b"".join(map(message_frame, messages)))

    def _received(self, viewer: CrowdViewer, message: Message, shown: Shown | None) -> None:
        stale = "stale" in message
        if message["type"] == "viewers":
            (self._stale_watchers.add if stale else self._stale_watchers.discard)(viewer.name)
            self._seen[viewer.name] |= {item["viewer"]: item["status"] for item in message["items"]}
        if self.is_checking:
            self._findings.checked += 1
            self._findings.stale += stale
            faults = self._window_faults(message) if shown else self._status_faults(message)
            if fault := next(faults, None):
                self._findings.note_wrong(f"{fault} in {'a stale' if stale else 'a fresh'} message")

    def _status_faults(self, message: Message) -> Iterator[str]:
        for item in message["items"]:
            is_resident = item["viewer"] in self.residents
            if is_resident and item["status"] == "offline" and not self._may_dip():
                yield f"{item['viewer']} stayed, but was offline"

    def _window_faults(self, window: Message) -> Iterator[str]:
        items = {item["viewer"]: item for item in window["items"]}
        for user in self._residents_of(window["room"]):
            lately = [self._state(user, self._round - ago) for ago in (0, 1)]
            if user not in items:
                if not self._may_dip():
                    yield f"{user} stayed, but was no member"
            elif items[user]["info"] != info_of(user):
                yield f"{user} had the info {items[user]['info']}"
            elif items[user]["state"] not in lately and "stale" not in window:
                yield f"{user} had the state {items[user]['state']}"
