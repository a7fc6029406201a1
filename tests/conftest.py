"""Real Redis and real servers for every test. TEST_REDIS_SERVER picks another Redis binary."""

import asyncio
import math
import os
import secrets
from contextlib import ExitStack, contextmanager

import pytest

from loadtest.rig import SHORT_TIMERS, RedisCluster, RedisServer, Server
from presence_ws.core.cpu import usable_cores
from presence_ws.redis.link import connect
from tests.support import PATIENCE, Operator, SharedViewer, Viewer

pytest_plugins = ["tests.tracebacks"]

Server.preload = True


def pytest_configure(config):
    # History lowers its own priority, and beside other workers' tests would hardly get a core.
    if hasattr(config, "workerinput"):
        os.nice(19)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nCI is set, so a skipped test fails the run.", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


# Files that take longest. They start first, so that no process is left with one at the end.
SLOW_FIRST = ("test_manual.py", "cluster/", "browser/", "release/", "api/test_openapi.py")


def pytest_collection_modifyitems(items):
    def rank(item):
        path = item.nodeid.removeprefix("tests/")
        return next((n for n, start in enumerate(SLOW_FIRST) if path.startswith(start)), 99)

    items.sort(key=rank)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests often wait for timers, so two processes for each core keep those busy."""
    return math.ceil(2 * usable_cores())


def unique_name():
    return "t" + secrets.token_hex(6)


@pytest.fixture(scope="session")
def shared_redis():
    """Shared by many tests: keep to a prefix, and never flush or stop it."""
    with RedisServer() as redis:
        yield redis


@pytest.fixture(scope="session")
def shared_cluster():
    """Three primaries, shared like `shared_redis`."""
    with RedisCluster() as cluster:
        yield cluster


@pytest.fixture
def own_redis():
    """For this test alone to flush, freeze or kill."""
    with RedisServer() as redis:
        yield redis


@pytest.fixture(params=["redis", "cluster"])
def any_redis(request):
    """Runs the test on the shared server and on the shared Cluster."""
    return request.getfixturevalue(f"shared_{request.param}")


@pytest.fixture
def prefix():
    return unique_name()


@pytest.fixture
def room():
    return unique_name()


@pytest.fixture
async def link(any_redis):
    link = await connect(any_redis.url, timeout=PATIENCE)
    yield link
    await link.close()


@contextmanager
def _deployment(request, redis, prefix, folder):
    """Servers started by one of these share a Redis, a prefix and a SQLite file."""
    without_history = request.node.get_closest_marker("without_history")
    defaults = {
        "redis": redis.url,
        "prefix": prefix,
        "database": "none" if without_history else f"sqlite:///{folder}/history.db",
        **SHORT_TIMERS,
    }
    servers = []

    def serve(*, wait=True, **flags):
        server = Server(**defaults | flags)
        servers.append(server)
        return server.start() if wait else server.spawn()

    with ExitStack() as stack:
        yield serve
        for server in servers:
            stack.callback(server.close)
            # pytest shows this only for a test that failed.
            print(f"--- server on port {server.port} ---\n{server.log}")


@pytest.fixture
def serve(request, shared_redis, prefix, tmp_path):
    """`serve(**flags)` starts a ready server with short timers. None leaves a flag out."""
    with _deployment(request, shared_redis, prefix, tmp_path) as serve:
        yield serve


@pytest.fixture(scope="module")
def serve_for_module(request, shared_redis, tmp_path_factory):
    """Like `serve`, for a fixture that a module's tests share."""
    with _deployment(request, shared_redis, unique_name(), tmp_path_factory.mktemp("sql")) as serve:
        yield serve


@pytest.fixture
async def join():
    """`await join(server, room, guest="a", options={...})` gives a Viewer.

    Keywords go in the query, and `options` to the `connect` of websockets.
    """
    viewers = []

    async def join(server, room, *, options=None, **query):
        viewer = await Viewer.open(server.socket_url(room, **query), **options or {})
        viewers.append(viewer)
        return viewer

    yield join
    await asyncio.gather(*(viewer.abort() for viewer in viewers))


@pytest.fixture
async def shared():
    """`await shared(server, guest="a")` gives a SharedViewer. Keywords are as for `join`."""
    viewers = []

    async def shared(server, *, options=None, **query):
        viewers.append(await SharedViewer.open(SharedViewer.url(server, **query), **options or {}))
        return viewers[-1]

    yield shared
    await asyncio.gather(*(viewer.abort() for viewer in viewers))


@pytest.fixture
async def operator():
    """`operator(server)` gives an Operator."""
    clients = []

    def operator(server, key=None):
        clients.append(Operator(server, key))
        return clients[-1]

    yield operator
    for client in clients:
        await client.aclose()
