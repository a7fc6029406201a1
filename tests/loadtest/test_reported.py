"""The measurement of viewers who run no script."""

import re

from loadtest import deployment
from loadtest.__main__ import main


def test_a_small_audience_stays_through_its_rounds(monkeypatch, capsys):
    monkeypatch.setattr(deployment, "ARCHIVE_SECONDS", 0.2)
    status = main(["reported", "--viewers=700", "--list=300", "--every=1", "--rounds=1"])
    report = capsys.readouterr().out
    assert status == 0, report
    assert re.search(r"count; page views +700; 700\n", report)
