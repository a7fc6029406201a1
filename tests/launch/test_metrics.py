"""The figures of the audience, the build and the processes."""

import subprocess
import sys

import pytest

from presence_ws import __version__
from tests.launch.processes import workers
from tests.support import eventually, require_program

pytestmark = pytest.mark.without_history


@pytest.mark.skipif(sys.platform != "linux", reason="process figures are read from /proc")
@pytest.mark.parametrize("count", [None, 2])
async def test_they_are_right_with_any_number_of_workers(serve, join, operator, count):
    server = serve(workers=count)
    await eventually(lambda: "is ready" in server.log)
    for room, guest in [("a", "1"), ("b", "1"), ("b", "2"), ("b", "3")]:
        await (await join(server, room, guest=guest)).sees()
    await operator(server).sees("/v1/site", count=3, rooms=2)
    assert (server.metric("presence_viewers"), server.metric("presence_rooms")) == (3, 2)
    assert server.metric("presence_build_info", version=__version__) == 1

    for process in workers(server) if count else server.family()[:1]:
        own = {"worker": process.environ()["_PRESENCE_WORKER_SLOT"]} if count else {}
        before = sum(process.cpu_times()[:2])
        spent = server.metric("process_cpu_seconds_total", **own)
        assert before - 0.001 <= spent <= sum(process.cpu_times()[:2]) + 0.001
        memory = server.metric("process_resident_memory_bytes", **own)
        assert memory == pytest.approx(process.memory_info().rss, rel=0.1)
        assert server.metric("process_open_fds", **own) == pytest.approx(process.num_fds(), abs=4)

    text = (await operator(server).get("/metrics")).text
    assert text.count("\nprocess_start_time_seconds") == (count or 1)
    assert "worker_pid" not in text
    command = [require_program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


async def test_without_redis_a_scrape_lacks_only_the_audience(serve, own_redis, operator):
    api = operator(serve(redis=own_redis.url))

    async def has_audience():
        return "presence_viewers 0.0" in (await api.get("/metrics")).text

    await eventually(has_audience)
    own_redis.freeze()
    text = (await api.get("/metrics")).text
    assert "presence_sockets 0.0" in text and "presence_viewers" not in text
    assert (await api.read("/v1/health"))["keys"]["state"] == "unknown"
    own_redis.resume()
    await eventually(has_audience)
