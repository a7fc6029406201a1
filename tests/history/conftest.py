from contextlib import AsyncExitStack

import pytest

from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from tests.history.databases import MariaDB, Postgres
from tests.history.fleet import Fleet
from tests.history.stage import HistoryHarness
from tests.support import PATIENCE


@pytest.fixture(scope="session")
def postgresql():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def database(request, tmp_path):
    """The URL of an empty database. The test runs on each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/history.db"
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
async def open_stage(shared_redis, prefix, database):
    """`await open_stage(start, redis=..., **settings)`. With no grace, times come out round."""
    async with AsyncExitStack() as stack:

        async def open_stage(start="2026-05-01T12:00", redis=shared_redis, **settings):
            defaults = {"prefix": prefix, "database": database, "grace": 0, "counter": ("likes",)}
            link = await connect(redis.url, timeout=PATIENCE)
            stack.push_async_callback(link.close)
            stage = HistoryHarness(link, Settings(**defaults | settings), start)
            stack.callback(stage.database.engine.dispose)
            stage.database.open()
            await stage.start_node()
            return stage

        yield open_stage


@pytest.fixture
async def open_fleet(open_stage, own_redis):
    """Like `open_stage`, for tests that stop Redis under several nodes."""
    async with AsyncExitStack() as stack:

        async def open_fleet(start="2026-05-01T12:00", **settings):
            return Fleet(await open_stage(start, redis=own_redis, **settings), own_redis, stack)

        yield open_fleet
