"""Nodes that run without Redis say so in SQL, since Redis cannot tell them from dead ones.

While a node owes a shard viewers or changes, it renews a row here, and history is not complete
beyond the row's start. The node deletes the row once Redis has it all. A row that is no longer
renewed is of a node that has ended and taken its news along, and becomes a gap.
"""

from sqlalchemy import Connection, select

from presence_ws.core.days import SECOND
from presence_ws.core.ids import SHARDS
from presence_ws.history.channel import Outage
from presence_ws.history.database import upsert
from presence_ws.history.gaps import record_gap
from presence_ws.history.schema import outages, shards

# A row is renewed each second, by a process that may be short of CPU.
ABANDONED_AFTER = 6 * SECOND


def save_outage(connection: Connection, outage: Outage) -> None:
    tried = shards.update().where(
        shards.c.id.in_(outage.unreached), shards.c.tried_at < outage.until
    )
    connection.execute(tried.values(tried_at=outage.until))
    if outage.owed:
        row = {"node": outage.node, "since": outage.since, "until": outage.until}
        upsert(connection, outages, [row | {"shards": sum(1 << each for each in outage.owed)}])
    else:
        connection.execute(outages.delete().filter_by(node=outage.node))


def owed_shards(connection: Connection, now: int) -> frozenset[int]:
    """Those that lack the news of some node that is still running."""
    renewed = select(outages.c.shards).where(outages.c.until >= now - ABANDONED_AFTER)
    masks = connection.scalars(renewed).all()
    return frozenset(each for mask in masks for each in range(SHARDS) if mask >> each & 1)


def give_up_on_nodes(connection: Connection, now: int, ending: str | None = None) -> None:
    """Those that have fallen silent, and one that says that it is `ending`."""
    is_gone = (outages.c.until < now - ABANDONED_AFTER) | (outages.c.node == (ending or ""))
    for row in connection.execute(select(outages).where(is_gone)).all():
        # It may have run on until its next renewal was due.
        record_gap(connection, row.since, min(now, row.until + SECOND), "store_lost")
        connection.execute(outages.delete().filter_by(node=row.node))
