"""What the operator reads of, and does to, the audience figures in Redis."""

import asyncio
import hashlib
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

import orjson

from presence_ws.core.days import DAY
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.presence.health import FULL
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store

CHANGE = script("figures_change")
ERASE_VIEWER = script("viewer_erase")

LARGEST_COUNTER = 2**53 - 1
MAX_COUNTERS = 100
KEY_KEPT = DAY  # an idempotency key; also in figures_change.lua
# Marks the digest of a request whose address has a keyed digest. See figures_change.lua.
KEYED = "k"


class ChangeRefused(Exception):
    """Nothing was done. The reason is `overflow`, `full` or `key_reused`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class ShowFigures(NamedTuple):
    total: int
    peak: int
    counters: dict[str, int]


class CurrentShow(NamedTuple):
    off_air: bool
    figures: ShowFigures


class EndedShow(NamedTuple):
    id: int
    title: str | None
    ended_at: int
    figures: ShowFigures


def counters_in(fields: dict[str, str]) -> dict[str, int]:
    return {name[2:]: int(value) for name, value in fields.items() if name.startswith("c:")}


def as_fields(flat: Sequence[bytes]) -> dict[str, str]:
    return {k.decode(): v.decode() for k, v in zip(flat[::2], flat[1::2], strict=True)}


async def current_show(store: Store, room: str) -> CurrentShow:
    key = store.key(shard_of(room), f"figures:{room}")
    fields = as_fields(await store.link.command("HGETALL", key))
    off_air = "show" in fields and fields.get("off_air") == fields["show"]
    return CurrentShow(off_air, _figures_in(fields))


async def has_record(store: Store, room: str) -> bool:
    """Whether the deployment knows the room."""
    return bool(await store.link.command("EXISTS", store.key(shard_of(room), f"figures:{room}")))


def _figures_in(fields: dict[str, str]) -> ShowFigures:
    return ShowFigures(int(fields.get("total", 0)), int(fields.get("peak", 0)), counters_in(fields))


async def add_to_counter(store: Store, room: str, counter: str, by: int, key: str | None) -> int:
    result = await _change(store, "add", room, key, counter, counter=counter, by=by)
    return int(result["value"])


async def record_view(store: Store, room: str, viewer: str, address: str, key: str | None) -> None:
    await _change(store, "view", room, key, viewer=viewer, address=address)


async def start_show(
    store: Store, room: str, key: str | None, title: str | None = None
) -> tuple[int, ShowFigures]:
    """The show's id, which is when it began, and its figures at that moment."""
    result = await _change(store, "start_show", room, key, **({"title": title} if title else {}))
    return int(result["id"]), ShowFigures(result["total"], result["peak"], {})


async def end_show(store: Store, room: str, show: int | None) -> EndedShow | None:
    """End the current show, if it is on air and `show` names no other.

    Returns the show if it was the last to end, now or before, and Redis still has its figures.
    """
    chosen = {} if show is None else {"show": str(show)}
    result = await _change(store, "end_show", room, None, **chosen)
    last = result.get("last")
    if not last or show not in (None, int(last["show"])):
        return None
    return EndedShow(int(last["show"]), last.get("title"), int(result["at"]), _figures_in(last))


async def erase_room(store: Store, room: str) -> None:
    await _change(store, "erase", room, None)


async def _change(
    store: Store, action: str, room: str, key: str | None, *scope: str, **fields: Any
) -> Any:
    request = {"action": action, "room": room, **fields}
    if key is not None:
        request |= {"key": key_digest(action, room, key, *scope), "digest": _digest(fields)}
        if "address" in fields:
            request["digest"] = KEYED + request["digest"]
    result = await store.call(CHANGE, shard_of(room), request)
    if result.get("refused") == "no_memory":
        raise StoreUnavailable(FULL)
    if "refused" in result:
        raise ChangeRefused(result["refused"])
    return result


def key_digest(action: str, room: str, key: str, *scope: str) -> str:
    """An idempotency key counts for one action, room and `scope`: that is, for one URL."""
    return _digest(action, room, scope, key)


async def restore_key(store: Store, shard: int, digest: str, answer: str, ends_at: int) -> None:
    if (left := ends_at - store.now()) > 0:
        key = store.key(shard, f"once:{digest}")
        await store.link.command("SET", key, answer, "NX", "PX", left)


def _digest(*values: object) -> str:
    return hashlib.blake2b(orjson.dumps(values), digest_size=16).hexdigest()


async def erase_viewer(store: Store, viewer: str, timeout: float) -> None:
    """Erase the id of a viewer who has been kicked.

    Leaving a room stores the id again, so this waits up to `timeout` seconds for them to leave.
    """
    deadline = monotonic() + timeout
    for shard in range(SHARDS):
        request: dict[str, Any] = {"viewer": viewer, "cursor": "0"}
        while True:
            cursor = await store.call(
                ERASE_VIEWER, shard, request | {"wait": monotonic() < deadline}
            )
            if cursor == "0":
                break
            if cursor:
                request["cursor"] = cursor
            else:
                await asyncio.sleep(0.05)
