"""The data dir is private, and may be on a share such as Docker Desktop's or Azure Files."""

import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from presence_ws.launch.resources import stored_api_key
from tests.launch.processes import command, embedded, only_line
from tests.support import eventually, require_program


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("library") / "share.so"
    source = Path(__file__).with_name("share.c")
    flags = ("-std=gnu11", "-shared", "-fPIC", "-o", built)
    subprocess.run([require_program("gcc"), *flags, source], check=True)
    return str(built)


@pytest.fixture
def share():
    """Short, since a path that is too long for a socket is another case."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder) / "share" / "data"


@pytest.mark.parametrize("refused", ["bind link chmod", "connect"])
async def test_a_share_with_no_sockets_or_links_will_do(
    share, library, serve, join, operator, refused
):
    variables = {"LD_PRELOAD": library, "REFUSED": refused}
    server = serve(data_dir=share, redis=None, database=None, api_key=None, env=variables)
    await (await join(server, "hall")).sees(1)
    api = operator(server, (share / "api-key").read_text().strip())
    await api.sees("/v1/rooms/hall/stats", pv=1)
    assert not (share / "redis" / "redis.sock").exists()
    second = command("serve", "--port=0", "--data-dir", share, **variables)
    assert "another presence-ws" in only_line(second)
    server.stop()


def test_a_file_system_with_no_locks_is_named(share, library):
    variables = {"LD_PRELOAD": library, "REFUSED": "flock", "PRESENCE_API_KEY": "k" * 32}
    line = only_line(command("serve", "--port=0", "--data-dir", share, **variables))
    assert "file system that has locks" in line


def test_servers_that_start_together_agree_on_a_key(tmp_path):
    # As a power cut in the first start leaves it.
    (tmp_path / "api-key").touch()
    with ThreadPoolExecutor(8) as threads:
        keys = set(threads.map(stored_api_key, [tmp_path] * 8))
    assert keys == {(tmp_path / "api-key").read_text().strip()}


async def test_no_other_user_can_read_what_is_written(serve, join, tmp_path):
    data_dir = tmp_path / "data"
    (data_dir / "redis").mkdir(mode=0o755, parents=True)
    server = serve(data_dir=data_dir, redis=None, database=None, api_key=None)
    await (await join(server, "hall")).sees(1)
    written = list(data_dir.rglob("*"))
    assert {"api-key", "history.db", "appendonlydir"} <= {path.name for path in written}
    assert [path for path in written if path.stat().st_mode & 0o077] == []

    embedded(server)[0].send_signal(signal.SIGABRT)
    await eventually(lambda: "the embedded Redis is back" in server.log)
    assert "BUG REPORT" not in (data_dir / "redis" / "crash.log").read_text()
