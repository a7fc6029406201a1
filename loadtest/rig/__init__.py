"""Real Redis servers, presence servers and faulty links on loopback, for tests and benchmarks.

Everything here blocks, starts when entered with `with` (or by `start()`), and stops on exit.
"""

from loadtest.rig.process import Process, free_port, wait_until
from loadtest.rig.proxy import Proxy
from loadtest.rig.redis_groups import RedisCluster, RedisSentinel
from loadtest.rig.redis_server import RedisServer
from loadtest.rig.release import RELEASES, ReleasedServer, ReleaseNotInHistory, install_release
from loadtest.rig.server import SHORT_TIMERS, Server

__all__ = [
    "RELEASES",
    "SHORT_TIMERS",
    "Process",
    "Proxy",
    "RedisCluster",
    "RedisSentinel",
    "RedisServer",
    "ReleaseNotInHistory",
    "ReleasedServer",
    "Server",
    "free_port",
    "install_release",
    "wait_until",
]
