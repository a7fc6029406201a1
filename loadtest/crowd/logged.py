"""A crowd that logs every count that it is sent, and the band in which the truth lay."""

from collections import defaultdict
from functools import partial
from time import monotonic

from loadtest.crowd.arrival import ArrivalClock, DatedConnection
from loadtest.crowd.band import Attendance, RoomLog
from loadtest.crowd.crowd import Crowd, CrowdViewer
from loadtest.crowd.options import CrowdOptions, SocketTarget
from loadtest.crowd.viewer import NEVER_COUNTED, CrowdConnection, ReceivedCount
from presence_ws.settings import Settings


class LoggedCrowd(Crowd):
    def __init__(self, crowd_options: CrowdOptions, grace: float = Settings().grace) -> None:
        super().__init__(crowd_options)
        self._grace = grace
        self._clock = ArrivalClock()
        self._logs: dict[str, RoomLog] = defaultdict(RoomLog)
        self._attendance: dict[CrowdViewer, Attendance] = {}

    async def __aexit__(self, *_: object) -> None:
        self._clock.stop()
        await super().__aexit__()

    async def logs(self) -> dict[str, RoomLog]:
        return self._logs

    def _connection(self, viewer: CrowdViewer, target: SocketTarget, query: str) -> CrowdConnection:
        on_count = partial(_note, self._logs[viewer.room.name])
        return DatedConnection(viewer.room, self._totals, target, query, self._clock, on_count)

    async def _attempt(self, viewer: CrowdViewer) -> str | None:
        if viewer not in self._attendance:
            self._attendance[viewer] = Attendance(self._logs[viewer.room.name])
        attendance = self._attendance[viewer]
        attendance.asks(monotonic())
        why = await super()._attempt(viewer)
        if why in NEVER_COUNTED:
            attendance.is_refused()
        return why

    def _admit(self, viewer: CrowdViewer, connection: CrowdConnection) -> None:
        stale = connection.last is None or connection.last.stale
        self._attendance[viewer].is_admitted(monotonic(), stale)
        super()._admit(viewer, connection)

    def _dropped(self, viewer: CrowdViewer, why: str) -> None:
        self._attendance[viewer].loses_link(self._clock.read_up_to)
        super()._dropped(viewer, why)

    def _remove(self, index: int) -> None:
        self._leaves(self._viewers[index])
        super()._remove(index)

    def _fail(self, viewer: CrowdViewer, why: str) -> None:
        self._leaves(viewer)
        super()._fail(viewer, why)

    def _leaves(self, viewer: CrowdViewer) -> None:
        if attendance := self._attendance.pop(viewer, None):
            now = monotonic()
            attendance.leaves(now, now + self._grace)


def _note(log: RoomLog, said: ReceivedCount, earliest: float, latest: float) -> None:
    log.note(said.count, said.stale, earliest, latest)
