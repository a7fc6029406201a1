"""What the routes that read history have in common: days, paging, and JSON or a file."""

import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import date
from operator import not_
from typing import Annotated, Any, Literal, NamedTuple

import orjson
from fastapi import Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, BeforeValidator, Field, WithJsonSchema
from starlette.background import BackgroundTask

from presence_ws.api.file_names import content_disposition
from presence_ws.api.files import MEDIA_TYPES, SHEET_ROWS, too_many_rows
from presence_ws.api.paging import PageRequest, cursor_for
from presence_ws.api.problems import Problem, bad_query
from presence_ws.api.services import NodeServices, Services
from presence_ws.api.times import Time
from presence_ws.api.waiting import while_caller_waits
from presence_ws.history.channel import Coverage, ReportReply
from presence_ws.history.reports.spreadsheet import Rows

LONGEST_RANGE = 400  # days
CSV_PAGE = 5000

Day = Annotated[str, WithJsonSchema({"type": "string", "format": "date"})]
Format = Annotated[
    Literal["json", "csv", "xlsx"],
    BeforeValidator(str.lower),
    Query(description="A file holds the whole range, whatever `limit` and `cursor` say."),
]
_FILE_HEADERS = {
    "complete_at": "Presence-Complete-At",
    "stale": "Presence-Stale",
    "partial": "Presence-Partial",
}
# As a route's `responses`.
ALSO_CSV: dict[int | str, dict[str, Any]] = {
    200: {
        "content": {
            MEDIA_TYPES["csv"]: {"schema": {"type": "string"}},
            MEDIA_TYPES["xlsx"]: {"schema": {"type": "string", "format": "binary"}},
        },
        "headers": {
            header: {"description": f"`{field}`, with a file.", "schema": {"type": "string"}}
            for field, header in _FILE_HEADERS.items()
        },
    }
}
COMPLETE_EXAMPLE = {"complete_at": "2026-05-02T09:00:00.000Z"}

_DAY = re.compile(r"\s*(\d{4})-(\d\d?)-(\d\d?)\s*", re.ASCII)


class HistoryGap(BaseModel):
    since: Time = Field(description="The start of 1970 if nothing says how far back it goes.")
    until: Time
    cause: Literal["retention", "store_lost", "database_lost", "backlog", "server_down"]


class Archived(BaseModel):
    """An answer read from the history in SQL."""

    complete_at: Time | None = Field(
        description="Everything before this is in the answer. Null until the first archiving."
    )
    stale: bool = Field(
        default=False,
        exclude_if=not_,
        description="Present when `complete_at` is overdue and the question reaches past it.",
    )
    partial: bool = Field(
        default=False,
        exclude_if=not_,
        description="Present when history lacks some of what was asked for. See `gaps`.",
    )
    gaps: list[HistoryGap] = Field(
        default=[],
        exclude_if=not_,
        description="The times that history lacks and the question touches, oldest first.",
    )


def _completeness(node: Services, coverage: Coverage) -> dict[str, Any]:
    """The fields of `Archived`."""
    complete_at, as_text = coverage.complete_at, node.store.calendar.format
    fields: dict[str, Any] = {"complete_at": as_text(complete_at) if complete_at else None}
    if not coverage.is_whole and node.history.health.is_overdue(complete_at):
        fields["stale"] = True
    # While no node ran, nobody was there to count.
    if any(cause != "server_down" for _, _, cause in coverage.gaps):
        fields["partial"] = True
    if coverage.gaps:
        fields["gaps"] = [
            {"since": as_text(since), "until": as_text(until), "cause": cause}
            for since, until, cause in coverage.gaps
        ]
    return fields


def parse_day(text: str, field: str, expected: str = "a day such as 2026-05-01") -> date:
    if not (match := _DAY.fullmatch(text)):
        raise bad_query(field, f"expected {expected}")
    try:
        day = date(*map(int, match.groups()))
    except ValueError as error:
        raise bad_query(field, f"there is no such date: {error}") from None
    if not 1970 <= day.year < 9999:
        raise bad_query(field, "the year must be from 1970 to 9998")
    return day


def today(node: Services) -> date:
    return node.store.calendar.day_of(node.store.now())


class DayRange(NamedTuple):
    first: date
    last: date


async def _day_range(
    node: NodeServices,
    first: Annotated[Day | None, Query(alias="from", description="Today by default.")] = None,
    last: Annotated[Day | None, Query(alias="to", description="Included; today too.")] = None,
) -> DayRange:
    end = today(node) if last is None else parse_day(last, "to")
    start = min(end, today(node)) if first is None else parse_day(first, "from")
    if end < start:
        raise bad_query("to", f"{end} is before `from`")
    if (end - start).days >= LONGEST_RANGE:
        raise bad_query("from", f"a range is at most {LONGEST_RANGE} days")
    return DayRange(start, end)


Days = Annotated[DayRange, Depends(_day_range)]


@dataclass
class Listing:
    """One of the history process's reports, as HTTP."""

    kind: str
    key: Sequence[type[int] | type[str]] = ()  # the types in its cursor
    columns: Sequence[str] = ()
    csv_page: int = CSV_PAGE
    # For a long list with no `total`: the report that says whether it has more rows than `most`.
    sizer: str | None = None

    async def answer(
        self, node: Services, page: PageRequest | None, format: str = "json", **options: Any
    ) -> Response:
        """The history process makes the items. Checking them again here would stall sockets."""
        if format != "json":
            paging = {"after": None, "limit": self.csv_page} if page else {}
            return await self._file(node, format, options | paging)
        return as_json(await self.fields(node, page, **options))

    async def fields(
        self, node: Services, page: PageRequest | None, **options: Any
    ) -> dict[str, Any]:
        # A cursor of one order means nothing in the other.
        name = f"{self.kind} newest" if options.get("newest") else self.kind
        if page:
            options |= {"after": page.after(name, *self.key), "limit": page.limit}
        fields, after, coverage = await self.report(node, options)
        fields |= _completeness(node, coverage)
        if page:
            fields["next"] = after and cursor_for(name, *after)
        return dict(fields)

    async def _file(self, node: Services, format: str, options: dict[str, Any]) -> Response:
        if format == "xlsx" and self.sizer:
            size = await Listing(self.sizer).report(node, options | {"most": SHEET_ROWS})
            if size.body["has_more"]:
                raise too_many_rows()
        first = await self.report(node, options, self.columns)
        pages = self._pages(node, options, first)
        if format == "xlsx":
            if (first.body.total or 0) > SHEET_ROWS:
                raise too_many_rows()
            chunks = node.files.xlsx(self.kind, self.columns, pages)
        else:
            chunks = node.files.csv(self.columns, pages)
        # Before the headers, so that a failure is still a problem document.
        start = await while_caller_waits(anext(chunks))

        async def whole() -> AsyncIterator[bytes]:
            yield start
            async for chunk in chunks:
                yield chunk

        async def close() -> None:
            await chunks.aclose()

        calendar, now = node.store.calendar, node.store.now()
        naming = content_disposition(self.kind, options, format, calendar, now)
        headers = {"Content-Disposition": naming}
        # Later pages are read later, so they are at least as complete as the first.
        completeness = _completeness(node, first.coverage)
        for field, header in _FILE_HEADERS.items():
            if value := completeness.get(field):
                headers[header] = "true" if value is True else value
        return StreamingResponse(whole(), 200, headers, MEDIA_TYPES[format], BackgroundTask(close))

    async def _pages(
        self, node: Services, options: dict[str, Any], page: ReportReply
    ) -> AsyncIterator[Rows]:
        yield page.body
        while page.after:
            page = await self.report(node, options | {"after": page.after}, self.columns)
            yield page.body

    async def report(
        self, node: Services, options: dict[str, Any], columns: Sequence[str] | None = None
    ) -> ReportReply:
        if found := await while_caller_waits(node.history.report(self.kind, options, columns)):
            return found
        raise no_such_show()


def as_json(fields: dict[str, Any]) -> Response:
    return Response(orjson.dumps(fields), media_type="application/json")


def no_such_show() -> Problem:
    return Problem(404, "no_such_show", "this room has no such show", field="show")
