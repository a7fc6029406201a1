"""A room's record of figures in Redis: reading it, and changing it at most once for each key."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from presence_ws.core.days import DAY
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.presence.health import FULL
from presence_ws.presence.store import Store
from presence_ws.redis.link import Script

KEY_KEPT = DAY  # an idempotency key; also in operator.lua
# Marks the digest of a request whose address has a keyed digest. See operator.lua.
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


def counters_in(fields: dict[str, str]) -> dict[str, int]:
    return {name[2:]: int(value) for name, value in fields.items() if name.startswith("c:")}


def as_fields(flat: Sequence[bytes]) -> dict[str, str]:
    return {k.decode(): v.decode() for k, v in zip(flat[::2], flat[1::2], strict=True)}


async def current_show(store: Store, room: str) -> CurrentShow:
    key = store.key(shard_of(room), f"figures:{room}")
    fields = as_fields(await store.link.command("HGETALL", key))
    off_air = "show" in fields and fields.get("off_air") == fields["show"]
    return CurrentShow(off_air, figures_in(fields))


async def has_record(store: Store, room: str) -> bool:
    """Whether the deployment knows the room."""
    return bool(await store.link.command("EXISTS", store.key(shard_of(room), f"figures:{room}")))


def figures_in(fields: dict[str, str]) -> ShowFigures:
    return ShowFigures(int(fields.get("total", 0)), int(fields.get("peak", 0)), counters_in(fields))


async def change(
    store: Store,
    script: Script,
    action: str,
    room: str,
    key: str | None,
    *scope: str,
    **fields: Any,
) -> Any:
    """Run one action of a script that is built on operator.lua."""
    request = {"action": action, "room": room, **fields}
    if key is not None:
        request |= {"key": key_digest(action, room, key, *scope), "digest": _digest(fields)}
        if "address" in fields:
            request["digest"] = KEYED + request["digest"]
    result = await store.call(script, shard_of(room), request)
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
