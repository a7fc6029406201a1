"""Single pages that come and go in a room with a policy, all through a fault."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, ClassVar

import orjson
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from loadtest.chaos.audience import PATIENCE, Audience
from loadtest.chaos.background import end_task, in_background
from loadtest.chaos.health import ChaosApi
from loadtest.chaos.scale import Scale
from loadtest.rig import Server

Message = dict[str, Any]

ROOM_STEM = "policy-"
_numbers = itertools.count()


class ScenePage:
    """A browser with one socket. It reconnects as the client does, until it is replaced."""

    def __init__(self, scene: "Scene", **query: str) -> None:
        self._number = next(_numbers)
        self.guest = f"page{self._number}"
        self.last: Message | None = None  # the newest `count` or `queue` of its present socket
        self.answered = asyncio.Event()
        self.is_replaced = False
        self._scene, self._query = scene, query
        self._task = asyncio.create_task(self._stay())

    async def leave(self) -> None:
        await end_task(self._task)

    async def _stay(self) -> None:
        nodes, scale, left_at = self._scene.nodes, self._scene.scale, 0.0
        for turn in itertools.count(self._number):
            with suppress(OSError, WebSocketException):
                await self._visit(nodes[turn % len(nodes)], left_at)
            if self.last:
                self.last, left_at = None, time.monotonic()
            if self.is_replaced:
                return
            await asyncio.sleep(scale.lease / 20)

    async def _visit(self, node: Server, left_at: float) -> None:
        scene, resume = self._scene, self.answered.is_set()
        url = node.socket_url(scene.room, guest=self.guest, resume=resume, **self._query)
        patience = scene.scale.lease / 2
        socket = await connect(url, proxy=None, ping_interval=None, open_timeout=patience)
        try:
            async for text in socket:
                message = orjson.loads(text)
                self.is_replaced = message.get("code") == "replaced"
                if left_at and not self.last:
                    scene.on_absence(time.monotonic() - left_at)
                scene.on_message(self, message)
                if message["type"] != "error":
                    self.last = message
                    self.answered.set()
        finally:
            socket.transport.abort()


class Scene:
    """What it finds wrong gathers in `problems`."""

    room: ClassVar[str]
    policy: ClassVar[dict[str, object]]

    def __init__(
        self, nodes: list[Server], api: ChaosApi, scale: Scale, audience: Audience
    ) -> None:
        self.nodes, self.scale = nodes, scale
        self.pages: list[ScenePage] = []
        self.problems: list[str] = []
        self.moves = 0
        self._api, self._audience = api, audience
        self._is_excused = False

    async def set_policy(self) -> None:
        (await self._api.put(f"/v1/rooms/{self.room}/policy", self.policy)).raise_for_status()

    async def counted(self) -> int:
        return int((await self._api.get(f"/v1/rooms/{self.room}")).json().get("count", 0))

    # What each kind says.

    async def fill(self) -> None:
        raise NotImplementedError

    async def move(self) -> None:
        raise NotImplementedError

    def on_message(self, page: ScenePage, message: Message) -> None:
        """The page's `last` is still the one before."""

    async def what_is_wrong(self) -> str | None:
        """Once nobody moves, this must come to be None."""
        raise NotImplementedError

    # What all share.

    @property
    def is_excused(self) -> bool:
        """Whether somebody may rightly have lost what they had: a lease has run out."""
        return self._is_excused or self._audience.may_dip

    def on_absence(self, seconds: float) -> None:
        self._is_excused |= seconds >= self.scale.lease - self.scale.renewal

    def note(self, problem: str) -> None:
        self.problems = self.problems or [f"in {self.room}, {problem}"]

    async def add_page(self, **query: str) -> ScenePage:
        """One at a time, so that their order is certain."""
        self.pages.append(page := ScenePage(self, **query))
        await page.answered.wait()
        return page

    @asynccontextmanager
    async def playing(self, *, loses_all: bool) -> AsyncIterator[None]:
        """`loses_all` says that the nodes and Redis's latest data will be lost together."""
        self.problems, self.moves, self._is_excused = [], 0, loses_all
        try:
            await asyncio.wait_for(self.fill(), PATIENCE)
            yield
            await self._until(self.what_is_wrong)
        finally:
            pages, self.pages = self.pages, []
            await asyncio.gather(*(page.leave() for page in pages))
        await self._until(self._leftovers)

    @asynccontextmanager
    async def moving(self) -> AsyncIterator[None]:
        async def keep_moving() -> None:
            while True:
                await self.move()
                self.moves += 1
                await asyncio.sleep(self.scale.grace / 2)

        async with in_background(keep_moving()):
            yield
            self._is_excused |= self._audience.may_dip

    async def _leftovers(self) -> str | None:
        figures = (await self._api.get(f"/v1/rooms/{self.room}")).json()
        is_empty = figures.get("count") == figures.get("waiting") == 0
        return None if is_empty else f"everybody has left, and the figures are {figures}"

    async def _until(self, find_fault: Callable[[], Awaitable[str | None]]) -> None:
        deadline = time.monotonic() + PATIENCE
        while (fault := await find_fault()) and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        if fault:
            self.note(fault)
