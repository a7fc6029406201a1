"""A deployment that a release or the present code can run, and ways to compare their answers."""

import asyncio
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import jwt
from sqlalchemy import NullPool, create_engine

from loadtest.rig import SHORT_TIMERS, RedisServer, ReleasedServer, Server, free_port
from tests.support import eventually
from tests.webhooks.receiver import SECRET, Receiver

JWT_KEY = "a-signing-secret-for-release-tests-only"
# It is about noon there, so that no test runs into another day.
ZONE = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"
TODAY = datetime.now(ZoneInfo(ZONE)).date().isoformat()


def token(user, ttl=600, **claims):
    return jwt.encode({"sub": user, "exp": int(time.time()) + ttl, **claims}, JWT_KEY, "HS256")


class Installation(ExitStack):
    """One Redis, one database and one webhook URL, and the nodes that use them."""

    def __init__(self, release, database=None, redis=RedisServer):
        super().__init__()
        self.release = release
        self.database = database
        self.redis = self.enter_context(redis())
        self._webhook_port = free_port()

    def receiver(self):
        return Receiver(self._webhook_port)

    def spawn_released(self, **flags):
        return self._spawn(ReleasedServer, commit=self.release, **flags)

    def spawn_present(self, **flags):
        return self._spawn(Server, **flags)

    def sql(self, query):
        url = self.database.replace("postgresql:", "postgresql+psycopg:")
        with create_engine(url, poolclass=NullPool).connect() as connection:
            return connection.exec_driver_sql(query).scalars().all()

    def _spawn(self, kind, **flags):
        shared = {
            "redis": self.redis.url,
            "database": self.database,
            "jwt_key": JWT_KEY,
            "guest_room": "*",
            "counter": "likes",
            "timezone": ZONE,
            "webhook_url": f"http://127.0.0.1:{self._webhook_port}/events",
            "webhook_secret": SECRET,
            "webhook_event": "*",
        }
        node = kind(**SHORT_TIMERS | shared | flags)
        self.callback(node.close)
        # pytest shows this only for a test that failed.
        self.callback(lambda: print(f"--- {kind.__name__} on port {node.port} ---\n{node.log}"))
        return node.spawn()


async def ready(node):
    return await asyncio.to_thread(node.wait_ready)


async def write(api, method, path, body=None, key=None):
    """The JSON, if any, of a request that must succeed."""
    headers = {"Idempotency-Key": key} if key else {}
    response = await api.request(method, path, json=body, headers=headers)
    assert response.is_success, f"{path}: {response.status_code} {response.text}"
    return response.json() if response.content else None


def cut_to(model, value):
    """`value` without the fields that `model` lacks, since a later version may add some."""
    if isinstance(model, dict) and isinstance(value, dict):
        return {
            name: each if name == "counters" else cut_to(model[name], each)
            for name, each in value.items()
            if name in model
        }
    if isinstance(model, list) and isinstance(value, list) and len(model) == len(value):
        return [cut_to(*pair) for pair in zip(model, value, strict=True)]
    return value


async def answers(api, expected):
    """Wait until a GET of each path gives what `expected` has for it."""

    async def check():
        for path, answer in expected.items():
            assert cut_to(answer, await api.read(path)) == answer, path
        return True

    await eventually(check)


def page(field, *values):
    """A list whose items have these values in one field."""
    return {"items": [{field: value} for value in values]}


async def refusal(viewer):
    return await viewer.closed(), [error["code"] for error in viewer.errors]


BANNED = (4403, "banned"), ["banned"]
