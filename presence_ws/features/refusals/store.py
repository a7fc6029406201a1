"""The list of refusals in Redis. refusals.lua says how it is kept."""

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import orjson

from presence_ws.gateway.refusal_notes import Case, RefusalNote
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store

WRITE = script("features/refusals/write")
READ = script("features/refusals/read")
ERASE = script("features/refusals/erase")

MAX_ENTRIES = 5000
# Strangers' entries are pushed out first, down to so many. A user's count as such beyond PER_USER.
LEFT_TO_STRANGERS, PER_USER = 1000, 50
LINES_PER_CALL = 1000

_SHARD = 0
# What is left of a ban, say, does not tell two refusals apart.
_SECONDS = re.compile(r"[\d.]++(?= (?:more )?seconds)")


class StoredRefusal(NamedTuple):
    line: str  # its place in the list
    case: Case
    node: str
    first_at: int
    at: int
    times: int


def _row(note: RefusalNote, node: str) -> list[Any]:
    code, detail, room, viewer, verified = note.case
    shared = f"{node} {verified} {_SECONDS.sub('', detail)}"
    digest = hashlib.blake2b(shared.encode(), digest_size=6).hexdigest()
    entry_id = f"{viewer}\n{room}\n{code}\n{digest}"
    rest = orjson.dumps([detail, verified, node]).decode()
    return [entry_id, note.first_at, note.at, note.times, note.is_users, rest]


def _stored(line: str, at: int, first_at: int, times: int, rest: str) -> StoredRefusal:
    viewer, room, code, _ = line[13:].split("\n")
    detail, verified, node = orjson.loads(rest)
    return StoredRefusal(
        line, Case(code, detail, room, viewer, verified), node, first_at, at, times
    )


async def write_refusals(
    store: Store, number: int, notes: Sequence[RefusalNote], dropped: int
) -> None:
    """A node numbers its batches from 1, so that it is safe to send one again."""
    bounds = {"most": MAX_ENTRIES, "spare": LEFT_TO_STRANGERS, "per_user": PER_USER}
    rows = [_row(note, store.node) for note in notes]
    await store.call(WRITE, _SHARD, {"number": number, "notes": rows, "dropped": dropped} | bounds)


async def newest_refusals(
    store: Store,
    filters: dict[str, str],
    shows_room: Callable[[str], bool],
    before: str | None,
    wanted: int,
) -> tuple[list[StoredRefusal], int]:
    """Also the number that were dropped. `filters` may have a viewer, a room and a code."""
    found: list[StoredRefusal] = []
    request = filters | {"scan": LINES_PER_CALL, "wanted": wanted}
    while True:
        reply = await store.call(READ, _SHARD, request | ({"before": before} if before else {}))
        entries = (_stored(*row) for row in reply["items"])
        found += [entry for entry in entries if shows_room(entry.case.room)]
        before = reply["next"]
        if not before or len(found) >= wanted:
            return found[:wanted], reply["dropped"]
        # Rooms are being left out, so read on in larger steps.
        request["wanted"] = max(wanted, LINES_PER_CALL // 4)


async def erase_refusals(store: Store, kind: Literal["viewer", "room"], name: str) -> None:
    request = {"kind": kind, "name": name, "scan": LINES_PER_CALL}
    while after := await store.call(ERASE, _SHARD, request):
        request["after"] = after
