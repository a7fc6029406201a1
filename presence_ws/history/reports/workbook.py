"""A program that turns a report's rows into an xlsx file, which can take a minute of CPU.

Its arguments are the descriptors of three files: the sheet's name and headers as JSON, the pages of
items with one on each line, and the result.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from functools import cache
from typing import Any, BinaryIO

import orjson
from xlsxwriter import Workbook  # type: ignore[import-untyped]

from presence_ws.history.reports.spreadsheet import cells_of

NICENESS = 15
# A spreadsheet keeps 15 digits of a number, so a longer one is text.
TOO_LONG = 10**15
TIME_WIDTH, NAME_WIDTH, FIGURE_WIDTH = 30, 24, 12


def write_workbook(
    name: str, headers: Sequence[str], pages: Iterable[bytes], output: BinaryIO
) -> None:
    book = Workbook(output, {"constant_memory": True, "use_zip64": True})
    sheet = book.add_worksheet(name)
    style = cache(lambda pattern: book.add_format({"num_format": pattern}))

    def write_time(row: int, column: int, text: str) -> None:
        """A cell has no zone, so its format shows it. It changes with summer time."""
        moment = datetime.fromisoformat(text)
        pattern = f'yyyy-mm-dd hh:mm:ss "{moment.tzname()}"'
        sheet.write_datetime(row, column, moment.replace(tzinfo=None), style(pattern))

    def write_day(row: int, column: int, text: str) -> None:
        sheet.write_datetime(row, column, date.fromisoformat(text), style("yyyy-mm-dd"))

    def write_value(row: int, column: int, value: Any) -> None:
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif isinstance(value, int | float) and abs(value) < TOO_LONG:
            sheet.write_number(row, column, value)
        else:
            # As text it also survives being edited.
            sheet.write_string(row, column, str(value), style("@"))

    bold = book.add_format({"bold": True})
    for column, header in enumerate(headers):
        sheet.set_column(column, column, _width(header))
        sheet.write_string(0, column, header, bold)
    sheet.freeze_panes(1, 0)
    writers = [
        write_time if _is_time(header) else write_day if header == "day" else write_value
        for header in headers
    ]
    rows = (cells for page in pages for cells in cells_of(page, headers))
    for row, cells in enumerate(rows, 1):
        for column, value in enumerate(cells):
            if value is not None:
                writers[column](row, column, value)
    book.close()


def _is_time(header: str) -> bool:
    return "." not in header and (header == "at" or header.endswith("_at"))


def _width(header: str) -> int:
    if _is_time(header):
        return TIME_WIDTH
    is_name = header.partition(".")[0] in ("id", "viewer", "room", "title", "profile")
    return NAME_WIDTH if is_name else max(FIGURE_WIDTH, len(header) + 2)


if __name__ == "__main__":
    os.nice(NICENESS)
    layout, pages, output = map(int, sys.argv[1:])
    with open(layout, "rb") as head, open(pages, "rb") as lines, open(output, "wb") as file:
        name, headers = orjson.loads(head.read())
        write_workbook(name, headers, lines, file)
