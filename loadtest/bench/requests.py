"""What a heartbeat, a poll and a change of `state` cost the node and Redis together."""

import asyncio
import random
from collections.abc import Awaitable, Sequence

import psutil

from loadtest.bench.results import Figures
from loadtest.bench.setup import ROOM, BenchSetup, require_exact
from loadtest.crowd.crowd import paced
from loadtest.crowd.members import MemberCrowd
from loadtest.crowd.options import CrowdOptions
from loadtest.crowd.page import CHROME_HEADERS, FIRST_ADDRESS
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.meter import exact_cpu_seconds
from loadtest.rig import Server
from loadtest.swarm import room_names

SECONDS = 4
# Pages with no socket, behind a proxy that keeps its connections.
PAGES, CONNECTIONS, REQUESTS_PER_SECOND = 2000, 50, 1000
MOST_MEMBERS, ROOM_SIZE, SECONDS_PER_STATE = 10_000, 5, 3
# For the last changes to reach Redis, and come back as pushes.
TAIL_SECONDS = 1
_HEADERS = CHROME_HEADERS.partition("Sec-WebSocket")[0]


async def requests_and_states(bench: BenchSetup, kind: type[Server] = Server) -> Figures:
    figures: Figures = {}
    # The pages stay present while they poll, and no socket is pinged within a span.
    flags = {"members_room": "doc*", "ping_interval": 60, "timeout": 180}
    with bench.ours(1, kind, **flags) as (deployment, [server]):
        processes = {"node": server.family()[0], "redis": psutil.Process(deployment.redis.pid)}

        async def price(name: str, load: Awaitable[int]) -> None:
            before = {part: exact_cpu_seconds(each) for part, each in processes.items()}
            number = await load
            await asyncio.sleep(TAIL_SECONDS)
            costs = {
                f"{name}_{part}_us": (exact_cpu_seconds(each) - before[part]) / number * 1e6
                for part, each in processes.items()
            }
            figures.update(costs | {f"{name}_us": sum(costs.values())})

        beats = [_request("POST", "heartbeat", page) for page in range(PAGES)]
        polls = [_request("GET", "count", page) for page in range(PAGES)]
        await _send(server, beats, PAGES)
        await deployment.stored(present=PAGES, left=0)
        await price("heartbeat", _send(server, beats, SECONDS * REQUESTS_PER_SECOND))
        await price("poll", _send(server, polls, SECONDS * REQUESTS_PER_SECOND))

        members = min(bench.viewers, MOST_MEMBERS) // ROOM_SIZE * ROOM_SIZE
        async with _member_crowd(deployment, server) as crowd:
            await crowd.join(room_names(members // ROOM_SIZE, "doc") * ROOM_SIZE)
            await require_exact(crowd)
            await deployment.stored(present=PAGES + members, left=0)
            await price("state", _change_states(crowd, members, random.Random(bench.round)))
            await require_exact(crowd)
    return figures


def _request(method: str, route: str, page: int) -> bytes:
    """As client/src/polling.js makes it."""
    is_beat = method == "POST"
    query = f"guest=psg_{page:032}" + (f"&tab=tab{page:08}&resume=1" if is_beat else "")
    body = '{"status":"online"}' if is_beat else ""
    return (
        f"{method} /v1/rooms/{ROOM}/{route}?{query} HTTP/1.1\r\nHost: 127.0.0.1\r\n{_HEADERS}"
        f"X-Forwarded-For: {FIRST_ADDRESS + page}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def _send(server: Server, requests: Sequence[bytes], number: int) -> int:
    """That many, going round the list."""
    due: asyncio.Queue[bytes] = asyncio.Queue()

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        try:
            while request := await due.get():
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                if not head.startswith(b"HTTP/1.1 200"):
                    raise LoadError(f"a request was refused: {body.decode()}")
        finally:
            writer.close()

    async def pace() -> None:
        async for index in paced(number, REQUESTS_PER_SECOND):
            due.put_nowait(requests[index % len(requests)])
        for _ in range(CONNECTIONS):
            due.put_nowait(b"")

    await asyncio.gather(pace(), *(connection() for _ in range(CONNECTIONS)))
    return number


def _member_crowd(deployment: Deployment, server: Server) -> MemberCrowd:
    return MemberCrowd(CrowdOptions([server.url], jwt_key=deployment.jwt_key, members=ROOM_SIZE))


async def _change_states(crowd: MemberCrowd, members: int, chance: random.Random) -> int:
    per_second = members / SECONDS_PER_STATE
    number = round(SECONDS * per_second)
    async for index in paced(number, per_second):
        crowd.set_state(chance.randrange(members), {"line": index})
    return number
