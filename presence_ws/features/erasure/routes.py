"""Erasing a viewer, or a room's history."""

import contextlib
from functools import partial

from fastapi import Response

from presence_ws.api.access import operator_router
from presence_ws.api.names import RoomPath, ViewerPath
from presence_ws.api.rejected_options import ERASES_ALL
from presence_ws.api.services import NodeServices, Services
from presence_ws.core.errors import StoreUnavailable
from presence_ws.features.erasure import store
from presence_ws.features.moderation.store import kick
from presence_ws.features.refusals.store import erase_refusals

router = operator_router("Erasing")

_GOING_ON = "No answer shows it any more. There is much to delete, and that goes on by itself."
_erasing = partial(
    router.delete,
    status_code=204,
    response_class=Response,
    responses={202: {"description": _GOING_ON}},
    dependencies=ERASES_ALL,
)


async def _outcome(node: Services, name: str) -> Response:
    return Response(status_code=204 if await node.history.finish_erasures(name) else 202)


@_erasing("/v1/viewers/{viewer}")
async def erase_viewer(node: NodeServices, viewer: ViewerPath) -> Response:
    """Disconnect a viewer and erase their id from both stores. Totals and bans stay.

    A guest's visit from which the user signed in goes too.
    After a 503 the erasure may be only queued. It is safe to repeat.
    """
    await node.sync.flush()
    if node.sync.is_after_outage:
        # Other nodes may be about to send joins that would store the id again.
        raise StoreUnavailable("Redis is away or only just back; repeat this in a few seconds")
    await kick(node.sync, viewer)
    # Long enough for a dead node's hold on them to be swept.
    await store.erase_viewer(node.store, viewer, node.settings.lease + 2 * node.store.renewal)
    await erase_refusals(node.store, "viewer", viewer)
    await node.history.archive()
    return await _outcome(node, viewer)


@_erasing("/v1/rooms/{room}")
async def erase_room(node: NodeServices, room: RoomPath) -> Response:
    """Erase a room's figures, shows, visits and refusals.

    Those present stay, and begin a new history.
    The site's figures keep what the room added to them.
    """
    await node.sync.flush()
    # What has not reached SQL by the erasure never reaches the site's figures.
    with contextlib.suppress(StoreUnavailable):
        await node.history.archive()
    await store.erase_room(node.store, room)
    await erase_refusals(node.store, "room", room)
    await node.history.archive(room)
    return await _outcome(node, room)
