"""When a message reached the crowd's socket, which may be long before a busy crowd reads it."""

import asyncio
import socket
import struct
import sys
from collections.abc import Callable
from time import monotonic

from loadtest.crowd.options import SocketTarget
from loadtest.crowd.totals import CrowdTotals
from loadtest.crowd.viewer import CrowdConnection, ReceivedCount, RoomView

LOOK_EVERY = 0.05
# A crowd that is further behind than this asks the kernel, which costs two calls for each message.
SMALL_LAG = 0.2
# `tcpi_last_data_recv` of Linux's `struct tcp_info`, in milliseconds that step by up to 10.
SINCE_LAST_DATA = struct.Struct("52xI")
KERNEL_STEP = 0.01


class ArrivalClock:
    """One for each event loop."""

    def __init__(self) -> None:
        # Whatever arrived before this has been read.
        self.read_up_to = self._last_look = monotonic()
        self.longest_lag = 0.0
        self._look()

    def stop(self) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        # The loop reads every ready socket between one timer and the next.
        now = monotonic()
        self.longest_lag = max(self.longest_lag, now - self._last_look - LOOK_EVERY)
        self.read_up_to, self._last_look = self._last_look, now
        self._timer = asyncio.get_running_loop().call_later(LOOK_EVERY, self._look)

    def arrival(self, newest_on: socket.socket | None = None) -> tuple[float, float]:
        """The earliest and latest time at which a message that is being read can have come.

        Give its socket if nothing followed it in this read: the kernel dates the newest data.
        """
        now = monotonic()
        if newest_on is None or now - self.read_up_to < SMALL_LAG or sys.platform != "linux":
            return self.read_up_to, now
        try:
            info = newest_on.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, SINCE_LAST_DATA.size)
            newest_on.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            arrived = now - SINCE_LAST_DATA.unpack(info)[0] / 1000
            return arrived - KERNEL_STEP, arrived + KERNEL_STEP
        except OSError:
            pass
        # More has come since the read, so the kernel's time is not this message's.
        return self.read_up_to, now


class DatedConnection(CrowdConnection):
    """Tells `on_count` of every count, with the earliest and latest time of its arrival."""

    __slots__ = ("_clock", "_on_count", "_read")

    def __init__(
        self,
        room: RoomView,
        totals: CrowdTotals,
        target: SocketTarget,
        query: str,
        clock: ArrivalClock,
        on_count: Callable[[ReceivedCount, float, float], None],
    ) -> None:
        super().__init__(room, totals, target, query)
        self._clock = clock
        self._on_count = on_count
        self._read = b""

    def data_received(self, data: bytes) -> None:
        self._read = data
        super().data_received(data)

    def _count(self, count: ReceivedCount) -> None:
        super()._count(count)
        is_newest = self._read.endswith(self.room.frame)
        self._on_count(count, *self._clock.arrival(self.socket if is_newest else None))
