"""These tests hold the present code to its releases, from outside: none imports the package."""

from contextlib import ExitStack

import pytest

from loadtest.rig import RELEASES, RedisCluster, RedisServer, ReleaseNotInHistory, install_release
from loadtest.rig.databases import Postgres
from tests.release.support import Installation
from tests.support import sql_server


@pytest.fixture(scope="package", params=RELEASES[:1], ids=lambda commit: commit[:7])
def release(request):
    """The commit of a release that is installed: the first, unless a test names others."""
    try:
        install_release(request.param)
    except ReleaseNotInHistory as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture(scope="package")
def postgresql():
    with sql_server(Postgres) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql-cluster"])
def installation(request, release, tmp_path):
    """The test runs on each kind of database, and on each kind of Redis."""
    if request.param == "sqlite":
        database, redis = f"sqlite:///{tmp_path}/history.db", RedisServer
    else:
        database, redis = request.getfixturevalue("postgresql").new_database(), RedisCluster
    with Installation(release, database, redis) as installation:
        yield installation


@pytest.fixture(scope="package")
def side_by_side(release):
    """A node of the release and one of ours, which have the same flags and share nothing."""
    with ExitStack() as stack:
        old, new = (stack.enter_context(Installation(release)) for _ in range(2))
        nodes = old.spawn_released(), new.spawn_present()
        yield [(each, node.wait_ready()) for each, node in zip((old, new), nodes, strict=True)]
