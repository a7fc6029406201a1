"""Deleting any number of rows, in transactions so short that archiving can go on in between."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Delete,
    Row,
    Update,
    bindparam,
    case,
    select,
)

from presence_ws.history.database import Database, chunks

BATCH = 2000


def in_batches(
    database: Database,
    order: Column[Any],
    condition: ColumnElement[bool],
    *,
    change: Update | None = None,
    prepare: Callable[[Collection[int]], Iterator[None]] | None = None,
    mark: Callable[[Connection], None] | None = None,
) -> Iterator[None]:
    """Delete the rows that meet the condition, or `change` them so that they no longer do.

    They are looked for without the write lock, along an index that has them in this `order`.
    `prepare` is given the ids of a batch's rooms before it goes. `mark` runs in its transaction.
    """
    table = order.table
    search = select(*table.primary_key, order.label("position")).where(condition)
    if prepare:
        search = search.add_columns(table.c.room_id.label("room"))
    query = search = search.order_by(order).limit(BATCH)
    # A row may have changed since it was found. CASE keeps the planner to the primary key.
    is_still_met = case((condition, 1)) == 1
    statement = (table.delete() if change is None else change).where(is_still_met)
    while True:
        with database.reading() as connection:
            rows = connection.execute(query).all()
        if not rows:
            return
        if prepare:
            for room_ids in chunks({row.room for row in rows}):
                yield from prepare(room_ids)
        while database.is_log_full():
            yield
        with database.writing() as connection:
            _execute_for(connection, statement, list(table.primary_key), rows)
            if mark:
                mark(connection)
        yield
        if len(rows) < BATCH:
            return
        query = search.where(order >= rows[-1].position)


def _execute_for(
    connection: Connection,
    statement: Delete | Update,
    keys: list[Column[Any]],
    rows: Sequence[Row[*tuple[Any, ...]]],
) -> None:
    """Each row begins with its key."""
    if len(keys) == 1:
        among = statement.where(keys[0].in_(bindparam("some", expanding=True)))
        for some in chunks(row[0] for row in rows):
            connection.execute(among, {"some": some})
    else:
        names = [f"old_{key.name}" for key in keys]
        by_key = statement.where(*(key == bindparam(f"old_{key.name}") for key in keys))
        connection.execute(by_key, [dict(zip(names, row, strict=False)) for row in rows])
