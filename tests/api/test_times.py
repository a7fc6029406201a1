import pytest

from presence_ws.api.times import format_time, parse_time

NOON_UTC = 1_777_636_800_000


@pytest.mark.parametrize(
    ("text", "later"),
    [
        ("2026-05-01T12:00:00Z", 0),
        ("2026-05-01t12:00:00z", 0),
        ("2026-05-01T20:00:00+08:00", 0),
        ("2026-05-01T20:00:00 08:00", 0),
        ("2026-05-01T08:00:00-0400", 0),
        ("2026-05-01T20:00:00", 0),
        ("2026-05-01 20:00", 0),
        ("2026-05-02", 4 * 3_600_000),
        ("2026-05-01T12:00:00.25Z", 250),
        ("2026-05-01T12:00:00.250100000Z", 251),
    ],
)
def test_ordinary_spellings(text, later):
    assert parse_time(text, "Asia/Shanghai", "since") == NOON_UTC + later


def test_times_are_written_in_the_zone():
    assert format_time(NOON_UTC + 7, "UTC") == "2026-05-01T12:00:00.007Z"
    assert format_time(NOON_UTC, "America/New_York") == "2026-05-01T08:00:00.000-04:00"
