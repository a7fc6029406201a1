"""Reports as CSV and xlsx, as LibreOffice opens them."""

import asyncio
import csv
import io
import subprocess
import tempfile
import tracemalloc
from datetime import date
from types import SimpleNamespace
from unittest.mock import AsyncMock
from urllib.parse import unquote
from xml.etree import ElementTree
from zipfile import ZipFile

import orjson
import psutil
import pytest

from presence_ws.api import files
from presence_ws.api.file_names import content_disposition
from presence_ws.api.files import FileMaker
from presence_ws.api.problems import Problem
from presence_ws.api.reports import Listing
from presence_ws.core.days import Calendar
from presence_ws.core.errors import StoreUnavailable
from presence_ws.history.channel import Coverage, ReportReply
from presence_ws.history.reports.spreadsheet import Headers, Rows, to_csv, to_rows
from presence_ws.history.reports.workbook import write_workbook
from tests.support import eventually, require_program, segment

IDS = ["004217", "1790000000000000001", "1790000000000000002", "=1+1", "直播间", "1e5", "TRUE"]
AWKWARD = ["a\x01b", "<r><t>&</t></r>", "_x0041_", "{=A1}", "http://localhost/", 'a;"b",\nc']
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


def opened_in_libreoffice(folder, contents):
    """By file name, rows of cells. Each is its type, its stored value if not text, and its look."""
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    settings = f"-env:UserInstallation={(folder / 'settings').as_uri()}"
    # Headless, it must be told what its dialog offers: commas, UTF-8, and quoted fields as text.
    for suffix, options in ((".xlsx", []), (".csv", ["--infilter=CSV:44,34,76,1,,0,true"])):
        names = [name for name in contents if name.endswith(suffix)]
        command = ["soffice", settings, "--headless", *options, "--convert-to", "fods", *names]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=120)
    return {name: _sheet((folder / name).with_suffix(".fods")) for name in contents}


def _sheet(path):
    rows = []
    for row in ElementTree.parse(path).iter(f"{_TABLE}table-row"):
        cells = []
        for cell in row:
            # That is how it stores a truth value.
            assert cell.get(f"{_TABLE}formula") in (None, "of:=TRUE()", "of:=FALSE()")
            value = cell.get(f"{_OFFICE}value") or cell.get(f"{_OFFICE}date-value")
            look = "\n".join("".join(paragraph.itertext()) for paragraph in cell)
            repeats = min(int(cell.get(f"{_TABLE}number-columns-repeated", 1)), 20)
            cells += [(cell.get(f"{_OFFICE}value-type"), value, look)] * repeats
        rows.append(cells)
    headers = [look for kind, _, look in rows[0] if kind]
    return [dict(zip(headers, cells, strict=False)) for cells in rows[1:] if cells[0][0]]


async def pages_of(columns, *pages):
    for items in pages:
        yield to_rows({"items": items}, columns)


async def xlsx_of(columns, *pages):
    chunks = FileMaker(None).xlsx("sheet", columns, pages_of(columns, *pages))
    return b"".join([chunk async for chunk in chunks])


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(timezone="Asia/Shanghai")


async def test_files_open_right_in_libreoffice(server, operator, tmp_path):
    require_program("soffice")
    api, path = operator(server), f"/v1/rooms/{segment('=教室')}"
    (await api.post(f"{path}/heartbeats", json={"viewers": IDS})).raise_for_status()
    await api.post(f"{path}/counters/sales", json={"by": -3})
    await api.sees(f"{path}/visits", distinct=len(IDS))
    await api.sees(f"{path}/stats", counters={"sales": -3})
    visits = {each["viewer"]: each for each in (await api.read(f"{path}/visits"))["items"]}
    contents = {}
    for name, route in (("visits", "visits"), ("days", "stats")):
        for format in ("csv", "xlsx"):
            answer = await api.get(f"{path}/{route}", params={"format": format})
            contents[f"{name}-{format}.{format}"] = answer.raise_for_status().content
    # Summer time ends between these two.
    times = ["2026-10-25T02:30:00.000+02:00", "2026-10-25T02:30:00.000+01:00"]
    profiles = [{"name": text, "seen_at": 7, "number": 10**18 + 1} for text in AWKWARD]
    contents["profiles.xlsx"] = await xlsx_of(
        ("at", "profile"),
        [{"at": times[0], "profile": None}],
        [{"at": times[1], "profile": profile} for profile in profiles],
    )
    sheets = await asyncio.to_thread(opened_in_libreoffice, tmp_path, contents)

    assert {row["viewer"] for row in sheets["visits-xlsx.xlsx"]} == {
        ("string", None, i) for i in IDS
    }
    for row in sheets["visits-xlsx.xlsx"]:
        kind, value, look = row["joined_at"]
        joined_at = visits[row["viewer"][2]]["joined_at"]
        assert (kind, value[:19]) == ("date", joined_at[:19])
        assert look.endswith(" UTC+08:00")
        assert (row["room"], row["left_at"][0]) == (("string", None, "=教室"), None)
    assert {row["viewer"] for row in sheets["visits-csv.csv"]} == {
        ("string", None, text.replace("=", "'=")) for text in IDS
    }
    assert {row["room"][2] for row in sheets["visits-csv.csv"]} == {"'=教室"}
    for [day] in (sheets["days-xlsx.xlsx"], sheets["days-csv.csv"]):
        assert (day["uv"], day["counters.sales"]) == (("float", "7", "7"), ("float", "-3", "-3"))
    assert sheets["days-xlsx.xlsx"][0]["day"][0] == "date"

    nobody, *rows = sheets["profiles.xlsx"]
    assert nobody["at"][2] == "2026-10-25 02:30:00 UTC+02:00"
    assert rows[0]["at"][2] == "2026-10-25 02:30:00 UTC+01:00"
    # The format that is read back here cannot hold a control character.
    assert b"a_x0001_b" in ZipFile(tmp_path / "profiles.xlsx").read("xl/worksheets/sheet1.xml")
    assert [row["profile.name"] for row in rows] == [
        ("string", None, text.replace("\x01", "")) for text in AWKWARD
    ]
    assert rows[0]["profile.number"] == ("string", None, str(10**18 + 1))
    assert rows[0]["profile.seen_at"] == ("float", "7", "7")


async def test_every_route_with_csv_has_xlsx_under_a_name_of_its_own(server, operator, room):
    api, names = operator(server), []
    await api.post(f"/v1/rooms/{room}/shows")
    for path, methods in (await api.read("/openapi.json"))["paths"].items():
        if "format" in {each["name"] for each in methods.get("get", {}).get("parameters", ())}:
            answer = await api.get(path.format(room=room, id="current"), params={"format": "xlsx"})
            assert answer.headers["content-type"] == files.MEDIA_TYPES["xlsx"], answer.text
            assert ZipFile(io.BytesIO(answer.content)).testzip() is None
            names.append(answer.headers["content-disposition"])
    assert len(set(names)) == len(names) >= 10


@pytest.mark.parametrize(
    ("path", "filters"),
    [
        (
            "/v1/rooms/{room}/shows/{id}/viewers",
            ["q=a", "q=b", "min_seconds=5", "min_active_seconds=5", "users=1", "viewer=a"],
        ),
        ("/v1/rooms/{room}/shows", ["off_air=1"]),
        ("/v1/site/stats/rooms", ["q=a", "q=b"]),
    ],
)
async def test_a_filtered_list_has_a_name_of_its_own(server, operator, room, path, filters):
    api, names = operator(server), set()
    path = path.format(room=room, id=(await api.post(f"/v1/rooms/{room}/shows")).json()["id"])
    for query in ("", *filters):
        answer = (await api.get(f"{path}?format=csv&{query}")).raise_for_status()
        # The time of asking must not be all that tells two apart.
        names.add(answer.headers["content-disposition"].partition("-until-")[0])
    assert len(names) == 1 + len(filters)


@pytest.mark.parametrize(
    ("kind", "options", "name"),
    [
        (
            "series",
            {"name": "a/b", "since": 0, "until": 3_600_000, "step": 60_000},
            "a_b-series-1970-01-01T080000-to-1970-01-01T090000-step-60s.csv",
        ),
        (
            "stats",
            {"names": [], "first": date(2026, 5, 1), "last": date(2026, 5, 2)},
            "site-stats-2026-05-01-to-2026-05-02.csv",
        ),
        (
            "attendance",
            {"name": '教"室', "show": 1000},
            "教_室-attendance-show-1970-01-01T080001.csv",
        ),
        ("first", {"name": "-x", "show": "current"}, "x-first-until-1970-01-01T080002.csv"),
    ],
)
def test_a_file_is_named_after_its_subject_range_and_step(kind, options, name):
    header = content_disposition(kind, options, "csv", Calendar("Asia/Shanghai"), now=2000)
    assert header.isascii()
    assert unquote(header).endswith((f'filename="{name}"', f"filename*=UTF-8''{name}"))


def test_profiles_get_columns_from_all_rows_and_names_beyond_the_bound_share_one():
    first = [{"viewer": "a", "profile": {f"k{n:03}": n for n in range(99)}}]
    later = [{"viewer": "b", "profile": {"x;=1": "=2", "extra": "kept"}}, {"viewer": "c"}]
    headers = Headers(("viewer", "profile"))
    pages = [to_rows({"items": items}, ("viewer", "profile")) for items in (first, later)]
    for page in pages:
        headers.add(page.names)
    text = "".join(to_csv(p.items, list(headers), first=p is pages[0]).decode() for p in pages)
    assert '"profile.x;=1"' in text
    a, b, c = csv.DictReader(io.StringIO(text[1:]))
    assert (len(a), a["profile.k098"], a["profile"]) == (102, "98", "")
    assert (b["profile.x;=1"], b["profile"]) == ("'=2", '{"extra":"kept"}')
    assert set(c.values()) == {"c", ""}


async def test_more_rows_than_a_sheet_holds_are_refused(monkeypatch):
    monkeypatch.setattr(files, "SHEET_ROWS", 2)
    one = [{"viewer": "ann"}]
    assert await xlsx_of(["viewer"], one, one)
    with pytest.raises(Problem, match="a sheet holds 2 rows"):
        await xlsx_of(["viewer"], one, one, one)


@pytest.mark.parametrize(
    ("listing", "answer"),
    [
        (Listing("attendance", columns=["viewer"]), Rows(b"[]", 0, files.SHEET_ROWS + 1, {})),
        (Listing("visits", sizer="more_visits_than"), {"has_more": True}),
    ],
)
async def test_a_report_that_knows_its_size_is_refused_at_its_first_answer(
    listing, answer, monkeypatch
):
    report = AsyncMock(return_value=ReportReply(answer, ("more",), Coverage(0, None)))
    monkeypatch.setattr(Listing, "report", report)
    with pytest.raises(Problem, match=r"1,048,575 rows.*format=csv"):
        await listing.answer(None, None, "xlsx")
    assert report.await_count == 1


async def test_a_long_csv_begins_early_and_keeps_the_names_that_come_later(monkeypatch):
    async def make_csv(*arguments, **options):
        return to_csv(*arguments, **options)

    monkeypatch.setattr(files, "LOOK_AHEAD", 1)
    pages = pages_of(["profile"], *([{"profile": {name: 1}}] for name in "abca"))
    chunks = FileMaker(SimpleNamespace(to_csv=make_csv)).csv(["profile"], pages)
    assert b"".join([chunk async for chunk in chunks]).decode("utf-8-sig").split() == [
        "profile.a,profile.b,profile",
        '1,"",""',
        '"",1,""',
        '"","","{""c"":1}"',
        '1,"",""',
    ]


async def test_visits_are_counted_before_any_is_read(open_harness):
    harness = await open_harness()
    await harness.join("show", "ann", "bob", "guest:c")
    await harness.leave("show", "ann")
    await harness.archive()
    search = {"name": "show", "viewer": None, "since": None, "until": None}
    assert [
        harness.report("more_visits_than", users=users, most=most, **search).fields["has_more"]
        for users, most in ((False, 2), (False, 3), (True, 2))
    ] == [True, False, False]


def test_a_workbooks_memory_does_not_grow_with_its_rows(tmp_path):
    def peak(pages):
        rows = (orjson.dumps([{"viewer": f"{p}-{n}"} for n in range(500)]) for p in range(pages))
        with (tmp_path / "book.xlsx").open("wb") as output:
            tracemalloc.start()
            write_workbook("sheet", ["viewer"], rows, output)
            _, most = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return most

    assert peak(4) * 1.5 > peak(24)


async def test_a_workbook_that_is_given_up_leaves_no_process_and_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(psutil.Process().children())
    task = asyncio.create_task(xlsx_of(["viewer"], *[[{"viewer": "ann"}] * 10_000] * 50))
    await eventually(lambda: list(tmp_path.glob("*/*")), interval=0.01)
    task.cancel()
    await asyncio.wait([task])
    assert (list(tmp_path.iterdir()), set(psutil.Process().children()) - before) == ([], set())


async def test_a_temporary_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(StoreUnavailable, match=r"temporary file.*missing"):
        await xlsx_of(["viewer"], [])
