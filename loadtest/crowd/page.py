"""Viewers who come as the browser client does, in client/src/connection.js and socket.js."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

import jwt
import orjson

from loadtest.crowd.crowd import TOKEN_SECONDS, Crowd, CrowdViewer, paced
from loadtest.crowd.options import CrowdOptions, SocketTarget
from loadtest.crowd.totals import CrowdTotals
from loadtest.crowd.viewer import (
    TEXT,
    CrowdConnection,
    ReceivedCount,
    RoomView,
    SharedConnection,
    client_frame,
    message_frame,
)

# 198.18.0.0/15 is set aside for benchmarks, and the limits take it for public. These addresses are
# only named in a header, as a proxy would name them.
FIRST_ADDRESS = IPv4Address("198.18.0.1")
CHROME_HEADERS = (
    "Pragma: no-cache\r\n"
    "Cache-Control: no-cache\r\n"
    "User-Agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 "
    "(KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36\r\n"
    "Origin: https://www.example.com\r\n"
    "Accept-Encoding: gzip, deflate, br, zstd\r\n"
    "Accept-Language: en-US,en;q=0.9\r\n"
    "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n"
)


@dataclass(frozen=True, slots=True)
class Browser:
    address: IPv4Address
    guest: str
    token: str | None
    # One that knows that sockets work here names its room in the URL. Others join by a message.
    has_been_here: bool


class PageConnection(SharedConnection):
    __slots__ = ("browser",)

    def __init__(
        self, room: RoomView, totals: CrowdTotals, target: SocketTarget, browser: Browser
    ) -> None:
        self.browser = browser
        super().__init__(room, totals, target, f"status=online&guest={browser.guest}&movable=1")

    def path(self, room: str, query: str) -> str:
        return f"/v1/ws?{query}&room={room}" if self.browser.has_been_here else f"/v1/ws?{query}"

    def headers(self) -> str:
        lines = f"{CHROME_HEADERS}X-Forwarded-For: {self.browser.address}\r\n"
        if self.browser.token:
            lines += f"Sec-WebSocket-Protocol: presence.v1, bearer.{self.browser.token}\r\n"
        return lines

    def _opened(self) -> None:
        if not self.browser.has_been_here:
            options = {"observe": False, "members": 0, "every": 0, "resume": False}
            self.send(message_frame({"type": "join", "room": self.room.name, **options}))


class SocketIoConnection(PageConnection):
    """The same viewer in Socket.IO's dialect, where a packet's type is its leading digits."""

    __slots__ = ()

    def path(self, room: str, query: str) -> str:
        return f"/socket.io/?EIO=4&transport=websocket&room={room}&{query}"

    def _opened(self) -> None:
        """The server speaks first."""

    def _text(self, frame: bytes, payload: bytes) -> None:
        if payload.startswith(b"42"):
            self._message(frame, orjson.loads(payload[2:])[1])
        elif payload.startswith(b"0"):
            self.send(client_frame(TEXT, b"40"))
        elif payload == b"2":
            self.totals.pings += 1
            self.send(client_frame(TEXT, b"3"))


class CentrifugeConnection(PageConnection):
    """The same viewer in Centrifuge's dialect, where a frame holds one reply on each line."""

    __slots__ = ()

    def path(self, room: str, query: str) -> str:
        return f"/connection/websocket?{query}&room={room}"

    def headers(self) -> str:
        return f"{CHROME_HEADERS}X-Forwarded-For: {self.browser.address}\r\n"

    def _opened(self) -> None:
        self.send(message_frame({"id": 1, "params": {"token": self.browser.token or ""}}))

    def _text(self, frame: bytes, payload: bytes) -> None:
        reply = orjson.loads(payload.splitlines()[-1])
        if "error" in reply:
            self._end(f"error {reply['error']['message']}")
        elif "id" not in reply:
            self._message(frame, reply["result"]["data"]["data"])


class PageCrowd(Crowd):
    """Every viewer has a browser and an address of their own. Every other one has been here."""

    def __init__(
        self,
        url: str,
        dialect: type[PageConnection] = PageConnection,
        on_count: Callable[[str, ReceivedCount], None] = lambda room, count: None,
    ) -> None:
        super().__init__(CrowdOptions([url]), on_count)
        # While this is an HS256 secret, newcomers are signed-in users.
        self.jwt_key: str | None = None
        self._dialect = dialect
        self._browsers: dict[CrowdViewer, Browser] = {}
        self._passing: set[asyncio.Task[None]] = set()

    async def __aexit__(self, *_: object) -> None:
        self.hold()
        await super().__aexit__()

    async def pass_through(self, rooms: Sequence[str], per_second: float, stay: float) -> None:
        """A viewer comes to each room, and leaves `stay` seconds after their first count.

        Returns when the last has set out, so that the next call goes on without a gap.
        """
        async for index in paced(len(rooms), per_second):
            entry = self._add(rooms[index])
            visit = asyncio.create_task(self._leave_after(self._viewers[-1], entry, stay))
            self._passing.add(visit)
            visit.add_done_callback(self._passing.discard)

    def hold(self) -> None:
        """Those who are passing through stay."""
        for visit in self._passing:
            visit.cancel()

    def leave_newest(self, viewers: int) -> None:
        for _ in range(viewers):
            self._remove(len(self._viewers) - 1)

    async def _leave_after(
        self, viewer: CrowdViewer, entry: asyncio.Task[None], stay: float
    ) -> None:
        await asyncio.wait([entry])
        await asyncio.sleep(stay)
        if viewer.connection is not None:
            self._remove(self._viewers.index(viewer))

    def _add(self, name: str) -> asyncio.Task[None]:
        entry = super()._add(name)
        self._browsers[self._viewers[-1]] = self._new_browser()
        return entry

    def _new_browser(self) -> Browser:
        number = len(self._browsers)
        guest = "psg_" + "-".join(str(secrets.randbits(32)) for _ in range(4))
        claims = {"sub": self._person(number), "exp": int(time.time()) + TOKEN_SECONDS}
        token = self.jwt_key and jwt.encode(claims, self.jwt_key, "HS256")
        return Browser(FIRST_ADDRESS + number, guest, token, has_been_here=number % 2 == 1)

    def _connection(self, viewer: CrowdViewer, target: SocketTarget, query: str) -> CrowdConnection:
        return self._dialect(viewer.room, self._totals, target, self._browsers[viewer])
