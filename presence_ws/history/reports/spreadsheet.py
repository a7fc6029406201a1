"""Reports as CSV that a spreadsheet opens as it is: right encoding, and no cell a formula."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def to_csv(items: Sequence[Mapping[str, Any]], columns: Sequence[str], *, first: bool) -> bytes:
    """The column `counters` becomes one for each counter, so its rows must all come at once.

    Rows that come in pages name theirs instead, as in `counters.likes`.
    """
    headers = list(columns)
    if "counters" in headers:
        place = headers.index("counters")
        names = sorted({name for item in items for name in item["counters"]})
        headers[place : place + 1] = (f"counters.{name}" for name in names)
    output = io.StringIO()
    # With quotes, no spreadsheet that splits on ';' finds the start of a cell inside a name.
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    if first:
        output.write("\ufeff")
        csv.writer(output).writerow(headers)
    writer.writerows([_cell(item, header) for header in headers] for item in items)
    return output.getvalue().encode()


def _cell(item: Mapping[str, Any], header: str) -> object:
    field, _, counter = header.partition(".")
    value = item[field].get(counter, 0) if counter else item[field]
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
