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
    plain = [column for column in columns if not column.startswith("counters")]
    counters = [column.partition(".")[2] for column in columns if column.startswith("counters.")]
    if "counters" in columns:
        counters = sorted({name for item in items for name in item["counters"]})
    output = io.StringIO()
    # With quotes, no spreadsheet that splits on ';' finds the start of a cell inside a name.
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    if first:
        output.write("\ufeff")
        csv.writer(output).writerow([*plain, *(f"counters.{name}" for name in counters)])
    writer.writerows(
        [*(_cell(item[c]) for c in plain), *(item["counters"].get(name, 0) for name in counters)]
        for item in items
    )
    return output.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
