"""Helpers for tests that talk to real servers. The fixtures are in conftest.py."""

import asyncio
import inspect
import json
import shutil
import time
from contextlib import suppress
from urllib.parse import quote, urlencode

import httpx
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from loadtest.rig.databases import MissingProgram

PATIENCE = 30


def require_program(name):
    """The program's path. Without it the test is skipped, which fails the run under CI."""
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


async def eventually(check, timeout=PATIENCE, interval=0.05):
    """Call `check` (plain or async) until it gives something true, and return that.

    An AssertionError counts as "not yet", and is raised if time runs out.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(interval)


def segment(name):
    """A room or viewer as one path segment."""
    return quote(str(name), safe="")


class Viewer:
    """A WebSocket client that records all that it is sent."""

    def __init__(self, socket):
        self.socket = socket
        self.messages = []
        self._reader = asyncio.create_task(self._record())

    @classmethod
    async def open(cls, url, **options):
        options = {"proxy": None, "ping_interval": None, "open_timeout": PATIENCE, **options}
        return cls(await connect(url, **options))

    @property
    def states(self):
        return [message for message in self.messages if message["type"] == "count"]

    @property
    def counts(self):
        return [state["count"] for state in self.states]

    @property
    def errors(self):
        return [message for message in self.messages if message["type"] == "error"]

    @property
    def is_open(self):
        return not self._reader.done()

    async def sees(self, count=None, *, stale=False, timeout=PATIENCE, **fields):
        """Wait until the newest state has this count and these fields, and return it."""
        wanted = {"stale": stale, **fields} | ({} if count is None else {"count": count})

        def matches():
            newest = {"stale": False, **self.states[-1]} if self.states else {}
            return all(newest.get(name) == value for name, value in wanted.items())

        with suppress(AssertionError):
            await eventually(lambda: matches() or not self.is_open, timeout, 0.01)
        assert matches(), (
            f"wanted {wanted}, last got {self.messages[-3:]}, close code {self.socket.close_code}"
        )
        return self.states[-1]

    async def send(self, message):
        """Text and bytes go as they are, anything else as JSON."""
        await self.socket.send(message if isinstance(message, str | bytes) else json.dumps(message))

    async def closed(self, timeout=PATIENCE):
        """Wait for the server to close, and return the code and the reason."""
        await asyncio.wait_for(asyncio.shield(self._reader), timeout)
        return self.socket.close_code, self.socket.close_reason

    async def close(self):
        await self.socket.close()
        await self._reader

    async def abort(self):
        """Drop the connection with no close frame."""
        self.socket.transport.abort()
        await self._reader

    async def _record(self):
        with suppress(ConnectionClosed):
            async for text in self.socket:
                self.messages.append(json.loads(text))


class SharedViewer(Viewer):
    """A client of `/v1/ws`."""

    @classmethod
    def url(cls, server, **query):
        return f"{server.url.replace('http', 'ws', 1)}/v1/ws?{urlencode(query)}"

    def got(self, kind, **fields):
        """The messages of this type that have these fields, oldest first."""
        wanted = {"type": kind, **fields}
        return [m for m in self.messages if all(m.get(k) == v for k, v in wanted.items())]

    async def until(self, check):
        with suppress(AssertionError):
            await eventually(lambda: check() or not self.is_open, interval=0.01)
        found = check()
        assert found, f"last got {self.messages[-3:]}, close {self.socket.close_code}"
        return found

    async def gets(self, kind, **fields):
        """Wait for such a message, and return the newest."""
        return (await self.until(lambda: self.got(kind, **fields)))[-1]

    async def sees_in(self, room, count):
        """Wait until the room's newest count is this."""
        await self.until(lambda: [m["count"] for m in self.got("count", room=room)[-1:]] == [count])

    async def say(self, kind, **fields):
        await self.send({"type": kind, **fields})

    async def ask(self, kind, **fields):
        """Send a message, and return the errors that it caused."""
        start = len(self.messages)
        await self.say(kind, **fields)
        # Messages are done in order, so the answer to this one comes last.
        await self.say("state", room="never joined")
        await self.until(
            lambda: any(m.get("room") == "never joined" for m in self.messages[start:])
        )
        errors = [m for m in self.messages[start:] if m["type"] == "error"]
        self.messages.remove(errors[-1])
        return errors[:-1]


class Operator(httpx.AsyncClient):
    """An HTTP client for one server. It sends the API key, or `key`; "" sends none.

    It calls the admin port if the server has one, unless `url` says otherwise.
    """

    def __init__(self, server, key=None, url=None):
        key = server.api_key if key is None else key
        super().__init__(
            base_url=url or getattr(server, "admin_url", server.url),
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=PATIENCE,
            trust_env=False,
            verify=False,  # Plain HTTP only, and loading certificates is slow.
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    async def read(self, path, **params):
        """The JSON of a GET that must succeed."""
        response = await self.get(path, params=params or None)
        assert response.status_code == 200, f"{path}: {response.status_code} {response.text}"
        return response.json()

    async def sees(self, path, *, timeout=PATIENCE, **fields):
        """Wait until the answer to a GET has these fields, and return it."""

        async def matching():
            answer = await self.read(path)
            assert {name: answer.get(name) for name in fields} == fields, f"{path}: {answer}"
            return answer

        return await eventually(matching, timeout)


def sql_server(kind):
    """A database server to start, or a skip if its program is not installed."""
    try:
        return kind()
    except MissingProgram as error:
        pytest.skip(str(error))
