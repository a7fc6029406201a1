import time
from types import SimpleNamespace

from presence_ws.transport import broadcaster
from tests.support import eventually


async def test_a_node_paused_in_the_middle_of_a_push_does_not_delay_the_next(monkeypatch):
    """The pause is an hour on the clock that times writes."""
    frames = []
    monkeypatch.setattr(broadcaster, "perf_counter", lambda: time.monotonic() + 3600 * len(frames))

    class Socket:
        transport, writable = SimpleNamespace(write=frames.append), True

    room, pushes = broadcaster.BroadcastGroup(), broadcaster.Broadcaster(push_interval=0.01)
    room.sockets[Socket()] = None
    for frame in (b"before", b"after"):
        pushes.publish(room, frame)
        await eventually(lambda frame=frame: frame in frames, timeout=10)
