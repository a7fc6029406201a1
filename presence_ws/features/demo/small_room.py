"""The demo's room that shows the waiting line."""

from contextlib import suppress

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.core.policies import Policy
from presence_ws.features.policies.store import restore_policies
from presence_ws.presence.sync import Sync
from presence_ws.settings.demo import DEMO_PREFIX

SMALL_ROOM = DEMO_PREFIX + "table"  # as in web/assets/landing/rooms.js
# Dated before any real change, so that whatever the operator makes of this room stands.
_RECORD = Policy(capacity=2, queue=True).record(changed_at=1)


async def open_small_room(sync: Sync) -> None:
    # A demo is no reason not to start.
    with suppress(StoreUnavailable):
        await restore_policies(sync.store, shard_of(SMALL_ROOM), [(SMALL_ROOM, _RECORD)])
        await sync.catch_up(SMALL_ROOM)
