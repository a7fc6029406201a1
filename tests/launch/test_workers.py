import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from loadtest.rig import free_port
from presence_ws.core.errors import StartupError
from presence_ws.launch import port
from tests.launch.processes import alive, command, only_line, workers
from tests.support import eventually

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux spreads a port evenly")


async def started(serve, **flags):
    server = serve(workers=2, **flags)
    await eventually(lambda: "is ready" in server.log)
    return server


def metrics_dir(server):
    return Path(workers(server)[0].environ()["PROMETHEUS_MULTIPROC_DIR"])


def sockets_held(worker, server):
    return sum(
        each.laddr.port == server.port and each.status == psutil.CONN_ESTABLISHED
        for each in worker.net_connections()
    )


@on_linux
async def test_workers_share_the_port_and_a_dead_one_is_replaced(serve, join, room):
    server = await started(serve)
    viewers = [await join(server, room) for _ in range(100)]
    await viewers[0].sees(100)
    victim, survivor = workers(server)
    kept = sockets_held(survivor, server)
    # Five standard deviations either side of an even share.
    assert 25 <= kept <= 75
    await eventually(lambda: server.metric("presence_sockets") == 100)
    assert await (await join(server, room, guest="not an id")).closed() == (4400, "bad_guest")
    assert server.metric("presence_refusals_total", code="bad_guest") == 1
    for name in ("pushes_total", "redis_calls_total", "redis_latency_seconds_count"):
        assert server.metric(f"presence_{name}") >= 100
    for name in ("push_delay", "loop_lag"):
        await eventually(lambda name=name: server.metric(f"presence_{name}_seconds_count"))
    files = set(metrics_dir(server).iterdir())

    victim.kill()
    await eventually(lambda: "is back" in server.log)
    assert "was killed by signal 9; replacing it" in server.log
    assert server.metric("presence_sockets") == kept
    assert server.metric("presence_joins_total") == 100
    assert set(metrics_dir(server).iterdir()) == files

    newcomers = [await join(server, room) for _ in range(40)]
    await newcomers[-1].sees(kept + 40)
    [replacement] = set(workers(server)) - {survivor}
    assert sockets_held(replacement, server) > 0


async def start_with_one_worker_held(serve, operator):
    """Returns once the other worker has only to listen."""
    witness = operator(serve(database="none"))
    server = serve(workers=2, database="none", wait=False)
    held, *_ = await eventually(lambda: workers(server), interval=0.005)
    held.suspend()

    async def has_joined():
        return len((await witness.read("/v1/health"))["nodes"]) == 2

    await eventually(has_joined)
    return server, held


async def test_no_worker_listens_until_all_can(serve, operator):
    server, held = await start_with_one_worker_held(serve, operator)
    with pytest.raises(AssertionError):
        await eventually(server.is_ready, timeout=0.5)
    held.resume()
    await eventually(lambda: "is ready" in server.log and server.is_ready())


async def test_a_worker_that_waits_for_another_can_be_stopped(serve, operator):
    server, held = await start_with_one_worker_held(serve, operator)
    [waiting] = set(workers(server)) - {held}
    os.kill(server.pid, signal.SIGTERM)
    await eventually(lambda: not alive(waiting), timeout=10)
    held.resume()


async def test_a_worker_that_hangs_is_replaced(serve):
    # Stands in for `python -c PROGRAM`, and runs that program with a shorter wait.
    impatient = (
        "import sys; from presence_ws.launch import supervisor; supervisor.HUNG_SECONDS = 4; "
        "del sys.argv[:3]; exec(sys.argv[0])"
    )
    server = await started(serve, wrapper=[sys.executable, "-c", impatient], database="none")
    hung, healthy = workers(server)
    hung.suspend()
    await eventually(lambda: "is back" in server.log)
    assert server.log.count("hung for 4 s and was killed; replacing it") == 1
    assert (alive(hung), alive(healthy)) == (False, True)


async def test_nothing_outlives_a_killed_supervisor_not_even_a_frozen_worker(serve):
    server = await started(serve, redis=None)
    family, scratch = server.family(), metrics_dir(server)
    directory = os.open(scratch, os.O_RDONLY)
    with pytest.raises(BlockingIOError):  # as a cleaner of /tmp finds it
        fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(directory)
    workers(server)[0].suspend()
    os.kill(server.pid, signal.SIGKILL)
    await eventually(lambda: not any(map(alive, family)))
    assert not scratch.exists()


async def test_a_second_server_cannot_join_the_port(serve, tmp_path):
    server = await started(serve)
    second = command("serve", "--port", server.port, "--workers", 2, "--data-dir", tmp_path)
    assert "is in use" in only_line(second)


@on_linux
def test_nor_can_it_while_the_first_is_starting():
    address = port.ListenAddress("127.0.0.1", free_port())
    first = port.SharedPort(port.bind(address), address)
    with port.bind(address) as second, pytest.raises(StartupError, match="in use"):
        port.SharedPort(second, address)
    first.close()


async def test_a_replacement_that_cannot_start_is_retried_until_it_can(serve, own_redis):
    server = await started(serve, redis=own_redis.url, redis_wait=0)
    own_redis.kill()
    workers(server)[0].kill()
    await eventually(lambda: "cannot start" in server.log)
    assert all(server.is_ready() for _ in range(20)), "no connection waits for the replacement"
    own_redis.start()
    await eventually(lambda: any(f"worker {n} is back" in server.log for n in (1, 2)))


def test_the_supervisor_loads_none_of_a_nodes_libraries():
    loaded = command("serve", "--port", 0, "--data-dir", "/dev/null/d", PYTHONPROFILEIMPORTTIME="1")
    modules = {line.split("|")[-1].strip() for line in loaded.stderr.splitlines()}
    assert "presence_ws.launch.supervisor" in modules
    assert not modules & {"fastapi", "sqlalchemy", "redis", "uvicorn", "rattler", "cryptography"}


INTERRUPTED_FINALIZER = """
import signal, time
from presence_ws.launch.worker import exit_on_signals

class Interrupted:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

exit_on_signals()
try:
    Interrupted()
    time.sleep(60)
finally:
    print("unwound")
"""


def test_a_signal_that_interrupts_a_finalizer_still_stops_a_starting_server():
    program = [sys.executable, "-c", INTERRUPTED_FINALIZER]
    ended = subprocess.run(program, capture_output=True, text=True, timeout=20, check=True)
    assert (ended.stdout, ended.stderr) == ("unwound\n", "")
