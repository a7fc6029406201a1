"""The site as a whole."""

from pydantic import Field

from presence_ws.api.access import operator_router
from presence_ws.api.live_reads import RECENT, CurrentQuery, Window
from presence_ws.api.models import Live, example
from presence_ws.api.services import NodeServices
from presence_ws.presence.live import site_counts

router = operator_router("Site")


class Site(Live):
    model_config = example(count=1234, recent=1300, connections=1410, rooms=17, nodes=2)

    count: int = Field(description="Distinct viewers now. One in three rooms counts once.")
    recent: int = Field(description="Distinct viewers present at any time in the window.")
    connections: int = Field(description="Counted sockets.")
    rooms: int = Field(description="Rooms with somebody in them.")
    nodes: int


@router.get("/v1/site")
async def read_site(node: NodeServices, query: CurrentQuery, window: Window = RECENT) -> Site:
    """How many are here now."""
    counts, rooms = await site_counts(query, round(window * 1000))
    return Site(
        count=counts.viewers,
        recent=counts.recent,
        connections=counts.connections,
        rooms=rooms,
        nodes=len(await node.nodes.alive()),
        stale=query.stale,
    )
