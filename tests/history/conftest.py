from contextlib import AsyncExitStack

import pytest

from loadtest.rig.databases import MariaDB, Postgres
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from tests.history.fleet import Fleet
from tests.history.harness import HistoryHarness
from tests.support import PATIENCE, sql_server


@pytest.fixture(scope="session")
def postgresql():
    with sql_server(Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with sql_server(MariaDB) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def database(request, tmp_path):
    """The URL of an empty database. The test runs on each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/history.db"
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
async def open_harness(shared_redis, prefix, database):
    """`await open_harness(start, redis=..., **settings)`. With no grace, times come out round."""
    async with AsyncExitStack() as stack:

        async def open_harness(start="2026-05-01T12:00", redis=shared_redis, **settings):
            defaults = {"prefix": prefix, "database": database, "grace": 0, "counter": ("likes",)}
            link = await connect(redis.url, timeout=PATIENCE)
            stack.push_async_callback(link.close)
            harness = HistoryHarness(link, Settings(**defaults | settings), start)
            stack.callback(harness.database.engine.dispose)
            harness.database.open()
            await harness.start_node()
            return harness

        yield open_harness


@pytest.fixture
async def open_fleet(open_harness, own_redis):
    """Like `open_harness`, for tests that stop Redis under several nodes."""
    async with AsyncExitStack() as stack:

        async def open_fleet(start="2026-05-01T12:00", **settings):
            return Fleet(await open_harness(start, redis=own_redis, **settings), own_redis, stack)

        yield open_fleet
