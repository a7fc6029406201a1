"""Keeps out of reports what has been erased, while its rows wait to be deleted."""

from sqlalchemy import Connection, select, union

from presence_ws.history.reports.context import Report
from presence_ws.history.schema import erasures, sign_ins, visits


def erased_rooms(connection: Connection) -> list[int]:
    """Their old ids, which only a query across rooms can meet."""
    query = select(erasures.c.old_room_id).where(erasures.c.old_room_id.is_not(None))
    return list(connection.scalars(query))


def erased_viewers(connection: Connection) -> set[str]:
    """With the guests from whom they signed in."""
    named = select(erasures.c.name).where(erasures.c.old_room_id.is_(None))
    if not connection.scalar(named.limit(1)):
        return set()
    claimed = select(sign_ins.c.visit_id).where(sign_ins.c.viewer.in_(named))
    guests = select(visits.c.viewer).where(visits.c.id.in_(claimed))
    return set(connection.scalars(union(named, guests)))


def without(report: Report, erased: set[str], asked_about: str | None) -> Report:
    """Totals keep an erased viewer's share, unless the question is about that viewer alone."""
    if not (erased and "items" in report.fields):
        return report
    if asked_about in erased:
        zeros = dict.fromkeys(report.fields.keys() & {"distinct", "total"}, 0)
        return report._replace(fields=report.fields | zeros | {"items": []}, after=None)
    items = [item for item in report.fields["items"] if item.get("viewer") not in erased]
    return report._replace(fields=report.fields | {"items": items})
