"""A report's items as the rows of a table, and as CSV in which no cell is a formula.

A column such as `profile`, whose values are objects, is spread: `profile.name`, `profile.email`.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

Item = Mapping[str, Any]


class Spread(NamedTuple):
    most: int  # columns. Further names share one more, as JSON.
    missing: int | None


SPREAD = {"counters": Spread(10_000, 0), "profile": Spread(100, None)}
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_PLAIN_HEADER = re.compile(r"[\w.-]+")


class Headers:
    """Collects the names of the columns that are spread, from any number of rows."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self.names: dict[str, dict[str, None]] = {each: {} for each in columns if each in SPREAD}
        self.expects_more = False  # rows will follow whose names were not collected

    def add(self, item: Mapping[str, Iterable[str] | None]) -> None:
        for column, names in self.names.items():
            for name in item.get(column) or ():
                # One too many is the sign that some are left over.
                if len(names) <= SPREAD[column].most:
                    names[name] = None

    def __iter__(self) -> Iterator[str]:
        for column in self._columns:
            if column not in SPREAD:
                yield column
                continue
            names, most = list(self.names[column]), SPREAD[column].most
            yield from (f"{column}.{name}" for name in sorted(names[:most]))
            if len(names) > most or self.expects_more:
                yield column


class Rows(NamedTuple):
    """A page of a file, as a node can hold it at no cost."""

    items: bytes  # JSON, on one line
    number: int
    total: int | None  # of all pages, if the report says
    names: dict[str, dict[str, None]]  # see Headers


def to_rows(fields: Item, columns: Sequence[str]) -> Rows:
    items, headers = fields["items" if "items" in fields else "days"], Headers(columns)
    for item in items:
        headers.add(item)
    return Rows(orjson.dumps(items), len(items), fields.get("total"), headers.names)


def cells_of(items: bytes, headers: Sequence[str]) -> Iterator[list[Any]]:
    places, with_column = [header.partition(".") for header in headers], set(headers)

    def cell(item: Item, column: str, dot: str, name: str) -> Any:
        if column not in SPREAD:
            return item[column]
        values = item.get(column) or {}
        if dot:
            return values.get(name, SPREAD[column].missing)
        rest = {key: value for key, value in values.items() if f"{column}.{key}" not in with_column}
        return orjson.dumps(rest).decode() if rest else None

    return ([cell(item, *place) for place in places] for item in orjson.loads(items))


def to_csv(items: bytes, headers: Sequence[str], *, first: bool) -> bytes:
    output = io.StringIO()
    if first:
        output.write(f"\ufeff{','.join(map(_csv_header, headers))}\r\n")
    # With quotes, no spreadsheet that splits on ';' finds the start of a cell inside a name.
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_csv_cell, row) for row in cells_of(items, headers))
    return output.getvalue().encode()


def _csv_header(header: str) -> str:
    return header if _PLAIN_HEADER.fullmatch(header) else '"' + header.replace('"', '""') + '"'


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
