"""How many webhook events one node delivers a second.

Viewers are written straight into a fresh Redis, which leaves a backlog of two events each. Then a
real server starts and posts it to a receiver in this process, which checks every signature. The
time runs from the first POST to the last event.
"""

import asyncio
import base64
import contextlib
import re
import secrets
import time

import orjson
from standardwebhooks import Webhook

from loadtest.errors import LoadError
from loadtest.features.setup import FeatureResult, FeatureSetup
from loadtest.rig import RedisServer, Server
from loadtest.socketless import SocketlessNode
from presence_ws.settings import Settings

PATIENCE = 30
# Viewers, rooms, and the seconds that the receiver takes over each POST.
BACKLOGS = {
    "one room": (100_000, 1, 0),
    "1,000 rooms": (100_000, 1000, 0),
    "a receiver that takes 50 ms": (25_000, 1, 0.05),
}


class _Receiver:
    def __init__(self, secret: str, latency: float) -> None:
        self.ids: set[str] = set()
        self.posts = self.events = self.misordered = 0
        self.first = self.last = 0.0
        self._newest: dict[str, int] = {}
        self._verifier = Webhook(secret)
        self._latency = latency

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                self.first = self.first or time.monotonic()
                headers = {k.lower(): v for k, v in re.findall(r"\n([\w-]+): ([^\r]*)", head)}
                body = await reader.readexactly(int(headers["content-length"]))
                self._verifier.verify(body, headers, json_parse=False)
                await asyncio.sleep(self._latency)
                self._record(orjson.loads(body)["events"])
                writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    def _record(self, events: list[dict[str, str]]) -> None:
        self.posts += 1
        self.events += len(events)
        self.last = time.monotonic()
        for event in events:
            self.ids.add(event["id"])
            if event["type"] == "viewer.joined":
                viewer = int(event["viewer"])
                self.misordered += viewer < self._newest.get(event["room"], 0)
                self._newest[event["room"]] = viewer


async def webhooks(setup: FeatureSetup) -> FeatureResult:
    result = FeatureResult("A backlog of webhook events, delivered by one node")
    is_whole = True
    for name, (viewers, rooms, latency) in BACKLOGS.items():
        with RedisServer() as redis:
            receiver, expected = await _deliver(redis.url, setup.scaled(viewers), rooms, latency)
        rate = len(receiver.ids) / (receiver.last - receiver.first)
        result.figures[name] = (
            f"{rate:,.0f} a second; {receiver.events:,} events in {receiver.posts:,} POSTs"
        )
        is_whole &= receiver.events == expected and not receiver.misordered
    result.checks["every event came once, and in order"] = is_whole
    return result


async def _deliver(
    redis_url: str, viewers: int, rooms: int, latency: float
) -> tuple[_Receiver, int]:
    """Also returns how many events there were to deliver."""
    expected = 2 * viewers + min(rooms, viewers)
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    receiver = _Receiver(secret, latency)
    async with await asyncio.start_server(receiver.serve, "127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        # The long lease keeps these viewers present while their events are delivered. Some events
        # are written only where there is a webhook.
        settings = Settings(
            redis=redis_url,
            lease=3600,
            webhook_url=(url,),
            webhook_secret=(secret,),
            webhook_event=("*",),
        )
        async with SocketlessNode(settings) as node:
            for viewer in range(viewers):
                node.join(f"room-{viewer % rooms}", str(10**7 + viewer))
            await node.settle()
        server = Server(
            redis=redis_url,
            database="none",
            webhook_url=url,
            webhook_secret=secret,
            webhook_event="*",
        )
        try:
            await asyncio.to_thread(server.start)
            waiting_since = time.monotonic()
            while len(receiver.ids) < expected:
                if time.monotonic() - max(waiting_since, receiver.last) > PATIENCE:
                    raise LoadError(f"only {len(receiver.ids):,} of {expected:,} events arrived")
                await asyncio.sleep(0.05)
        finally:
            await asyncio.to_thread(server.close)
    return receiver, expected
