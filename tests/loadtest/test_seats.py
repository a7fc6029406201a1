"""The rush at a room with a capacity."""

import re

from loadtest import deployment
from loadtest.__main__ import main


def test_a_small_rush_takes_exactly_the_seats(monkeypatch, capsys):
    monkeypatch.setattr(deployment, "ARCHIVE_SECONDS", 0.2)
    status = main(["seats", "--arrivals=30", "--capacity=7", "--nodes=1", "--flag=lease=2"])
    report = capsys.readouterr().out
    assert status == 0, report
    assert re.search(r"admitted +7\n", report)
    assert re.search(r"room_full +23\n", report)
