"""A real HTTP server on loopback whose answers a test can change."""

import asyncio
import contextlib
import inspect
from typing import NamedTuple

from standardwebhooks import Webhook

SECRET = "whsec_" + "c2VjcmV0" * 5


class Request(NamedTuple):
    target: str
    headers: dict
    body: bytes


class Responder:
    """`mode` is a status code, "hang", "drop" or "endless" (200 with a body that never ends).

    It may also be a function, plain or async, from the request to one of those.
    """

    def __init__(self, port=0):
        self._port = port
        self.mode = 200
        self.body = b""
        self.headers = {}
        self.requests = []
        self.hanging_ports = set()
        self._connections = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self._port)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.hang_up()

    def hang_up(self):
        for writer in list(self._connections):
            writer.transport.abort()

    def accepted(self, request):
        """Called for each request that gets a 2xx."""

    async def _serve(self, reader, writer):
        self._connections.add(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while await self._answer(reader, writer):
                pass
        self._connections.discard(writer)
        writer.close()

    async def _answer(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        request = Request(first.split()[1], headers, body)
        self.requests.append(request)
        mode = self.mode(request) if callable(self.mode) else self.mode
        if inspect.isawaitable(mode):
            mode = await mode
        if mode == "hang":
            port = writer.get_extra_info("peername")[1]
            self.hanging_ports.add(port)
            try:
                await reader.read()
            finally:
                self.hanging_ports.discard(port)
        elif mode == "endless":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while not writer.is_closing():
                writer.write(b" " * 65536)
                await writer.drain()
                await asyncio.sleep(0)
        elif mode != "drop":
            if 200 <= mode < 300:
                self.accepted(request)
            fields = {"content-length": len(self.body), **self.headers}
            head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
            writer.write(f"HTTP/1.1 {mode} Status\r\n{head}\r\n".encode() + self.body)
            return True
        return False


class Receiver(Responder):
    """A backend that checks signatures with the reference library and drops repeats by id."""

    def __init__(self, port=0, secret=SECRET):
        super().__init__(port)
        self._secret = secret
        self._by_id = {}
        self._faults = []

    async def __aexit__(self, *error):
        await super().__aexit__(*error)
        assert not self._faults

    def accepted(self, request):
        try:
            events = Webhook(self._secret).verify(request.body, request.headers)["events"]
            assert 1 <= len(events) <= 500
            for event in events:
                first = self._by_id.setdefault(event["id"], event)
                assert first == event or event["type"] == "presence.reset"
        except Exception as fault:
            self._faults.append(fault)

    def events(self, **fields):
        return [event for event in self._by_id.values() if fields.items() <= event.items()]

    def types(self, **fields):
        return [event["type"] for event in self.events(**fields)]
