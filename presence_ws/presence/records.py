"""Whether the deployment knows a room. See records.lua."""

from presence_ws.core.ids import shard_of
from presence_ws.presence.store import Store


async def has_record(store: Store, room: str) -> bool:
    return bool(await store.link.command("EXISTS", store.key(shard_of(room), f"figures:{room}")))
