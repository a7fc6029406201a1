"""The measurement of a waiting line."""

import re

from loadtest import deployment, long_line
from loadtest.__main__ import main
from presence_ws.settings import Settings


def test_a_small_run_reports_every_figure(monkeypatch, capsys):
    monkeypatch.setattr(deployment, "ARCHIVE_SECONDS", 0.2)
    monkeypatch.setattr(long_line, "ROUND_GAP", 0)
    monkeypatch.setattr(long_line, "Settings", lambda: Settings(lease=2))
    sizes = ["--viewers=30", "--seats=20", "--churn=5", "--seconds=1", "--longest=200"]
    # Whether it passes depends on the machine's speed.
    assert main(["line", *sizes, "--flag=grace=0.2", "--flag=database=none"]) in (0, 1)
    report = capsys.readouterr().out
    assert re.search(r"in a line +node [\d.]+%", report)
    assert re.search(r"seat filled within +[\d.]+ s", report)
    assert report.count("surely CPU") == 4
