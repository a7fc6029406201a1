import pytest

from loadtest.rig import SHORT_TIMERS, Server
from tests.api.support import JWT_KEY, READ_KEY
from tests.conftest import unique_name


@pytest.fixture(scope="package")
def nodes(shared_redis, tmp_path_factory):
    """Two nodes that many tests share, so keep to rooms and viewers of your own."""
    flags = SHORT_TIMERS | {
        "redis": shared_redis.url,
        "prefix": unique_name(),
        "database": f"sqlite:///{tmp_path_factory.mktemp('sql')}/history.db",
        "jwt_key": JWT_KEY,
        "guest_room": "*",
        "read_key": READ_KEY,
        "timezone": "Asia/Shanghai",
        "counter": "likes",
    }
    with Server(**flags) as first, Server(**flags) as second:
        yield first, second


@pytest.fixture
def node(nodes):
    return nodes[0]


@pytest.fixture
def api(node, operator):
    return operator(node)


@pytest.fixture
def user():
    return unique_name()
