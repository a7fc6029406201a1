"""The operator's view of the deployment: the API, /v1/health and the webhooks."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
import orjson

from loadtest.chaos.audience import PATIENCE
from loadtest.rig import Server

HISTORY_PARTS = ("database", "history", "archiving")
_ASK_GAP = 0.1


class ChaosApi:
    def __init__(self, nodes: list[Server], http: httpx.AsyncClient) -> None:
        self._nodes = nodes
        self._http = http

    async def get(self, path: str, query: Any = None, turn: int = 0) -> httpx.Response:
        """`turn` picks among the nodes that run."""
        return await self._send("GET", path, turn, params=query)

    async def put(self, path: str, body: object) -> httpx.Response:
        return await self._send("PUT", path, 0, json=body)

    async def _send(self, method: str, path: str, turn: int, **content: Any) -> httpx.Response:
        nodes = [node for node in self._nodes if node.running] or self._nodes
        node = nodes[turn % len(nodes)]
        url = node.url + path
        return await self._http.request(method, url, headers=node.operator_headers, **content)


class HealthCheck:
    """What it finds wrong gathers in `problems`."""

    def __init__(self, api: ChaosApi, nodes: int) -> None:
        self.problems: list[str] = []
        self._api = api
        self._nodes = nodes

    async def notices(self, *parts: str, within: float) -> None:
        """Each node must stop saying that all of these are ok."""
        noticed: set[int] = set()

        def on_answer(node: int, health: dict[str, Any]) -> bool:
            if _not_ok(health, parts):
                noticed.add(node)
            return len(noticed) == self._nodes

        if not await self._ask_until(on_answer, within):
            self.problems.append(f"health still said ok for {', '.join(parts)} after {within:g} s")

    async def recovers(self, *parts: str) -> None:
        """All nodes must say that these and the webhooks are ok, with no event waiting."""
        wrong: dict[int, dict[str, Any]] = {}

        def on_answer(node: int, health: dict[str, Any]) -> bool:
            [hook] = health["webhooks"]
            wrong[node] = _not_ok(health, parts)
            if hook["state"] != "ok" or hook["backlog"]:
                wrong[node]["webhooks"] = hook
            return len(wrong) == self._nodes and not any(wrong.values())

        if not await self._ask_until(on_answer, PATIENCE):
            self.problems.append(f"health did not come back: {max(wrong.values(), key=len)}")

    async def _ask_until(
        self, on_answer: Callable[[int, dict[str, Any]], bool], within: float
    ) -> bool:
        """Workers share a port, so there each answer counts as the next one's."""
        deadline = time.monotonic() + within
        for node in itertools.cycle(range(self._nodes)):
            if on_answer(node, (await self._api.get("/v1/health", turn=node)).json()):
                return True
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(_ASK_GAP)
        return False


def _not_ok(health: dict[str, Any], parts: tuple[str, ...]) -> dict[str, Any]:
    return {
        part: health[part] for part in parts if part in health and health[part]["state"] != "ok"
    }


class ResetReceiver:
    """A webhook receiver that keeps the ids of the resets."""

    def __init__(self) -> None:
        self.ids: set[str] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(head.partition(b"content-length:")[2].split()[0])
            events = orjson.loads(await reader.readexactly(length))["events"]
            self.ids.update(event["id"] for event in events if event["type"] == "presence.reset")
            writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()
