"""Two nodes that the tests of policies share."""

from contextlib import ExitStack

import pytest

from loadtest.rig import SHORT_TIMERS, Server
from tests.conftest import unique_name
from tests.policy.support import FLAGS


@pytest.fixture(scope="package")
def nodes(shared_redis):
    flags = SHORT_TIMERS | FLAGS | {"redis": shared_redis.url, "prefix": unique_name()}
    with ExitStack() as stack:
        started = [Server(database="none", **flags) for _ in range(2)]
        for node in started:
            stack.callback(node.close)
            node.spawn()
        yield [node.wait_ready() for node in started]
        assert [node.log for node in started if "Traceback" in node.log] == []


@pytest.fixture
def api(nodes, operator):
    return operator(nodes[0])


@pytest.fixture
def pages(nodes, operator):
    """For each node, an HTTP client with no key."""
    return [operator(node, "") for node in nodes]
