"""Each scenario of `features`, at a small size. Checks of speed depend on the machine."""

import re

import pytest

from loadtest import deployment
from loadtest.__main__ import main
from loadtest.features import line, long_line, seats, webhooks
from presence_ws.settings import Settings
from tests.support import require_program

pytestmark = pytest.mark.without_history


@pytest.fixture
def features(monkeypatch, capsys):
    monkeypatch.setattr(deployment, "ARCHIVE_SECONDS", 0.2)

    def run(scenario, *options):
        status = main(["features", f"--scenarios={scenario}", "--seconds=0.5", *options])
        report = capsys.readouterr().out
        assert status == ("MISSED" in report)
        return report

    return run


def test_a_small_backlog_is_delivered_whole(features, monkeypatch):
    monkeypatch.setattr(webhooks, "BACKLOGS", {"small": (50, 3, 0)})
    assert re.search(r"103 events.*\nmet +every event came once", features("webhooks"))


def test_a_small_rush_takes_exactly_the_seats(features, monkeypatch):
    monkeypatch.setattr(seats, "NODES", 1)
    report = features("seats", "--scale=0.014", "--flag=lease=2")
    assert re.search(r"admitted +7\n", report)
    assert re.search(r"room_full +21\n", report)
    assert "MISSED" not in report


def test_reported_viewers_stay_through_their_rounds(features):
    assert re.search(r"^700 viewers.*met +all stayed", features("reported", "--scale=0.007"), re.S)


def test_a_line_is_compared_with_a_room(features, monkeypatch):
    monkeypatch.setattr(line, "SEATS", 20)
    report = features("line", "--scale=0.002", "--flag=grace=0.2", "--flag=database=none")
    assert re.search(r"in a line +node [\d.]+%", report)
    assert re.search(r"seat filled within +[\d.]+ s", report)


def test_a_long_line_goes_through_its_four_phases(features, monkeypatch):
    monkeypatch.setattr(long_line, "ROUND_GAP", 0)
    monkeypatch.setattr(long_line, "Settings", lambda: Settings(lease=2))
    assert features("long-line", "--scale=0.002").count("surely CPU") == 4


def test_cards_and_pages_of_viewers_are_whole(features):
    require_program("chromium")
    report = features("cards,listing", "--scale=0.001", "--flag=database=none")
    for check in ("every card is right", "they share one socket", "every page is full"):
        assert re.search(f"met +{check}", report), report


def test_a_scenario_that_cannot_run_fails_with_its_reason(features):
    assert re.search(r"lower --scale.*MISSED", features("seats", "--scale=100"), re.S)
