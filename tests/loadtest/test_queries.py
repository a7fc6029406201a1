"""The tool that times a large history, on a small one."""

from loadtest.__main__ import main
from loadtest.queries import pulse


def test_every_report_answers_and_every_job_ends(capsys, monkeypatch):
    # No test of speed.
    monkeypatch.setattr(pulse, "SLOWEST_ANSWER", None)
    monkeypatch.setattr(pulse, "LONGEST_LAG", 1000)
    size = ["--visits=4000", "--rooms=10", "--archive-interval=0.2", "--patience=30"]
    status = main(["queries", "--databases=sqlite", *size])
    output = capsys.readouterr().out
    assert status == 0, output
    assert "erasing viewers/kiosk: 20 of 20 visits deleted" in output
    assert "erasing rooms/lobby: 1,981 of 1,981 visits deleted" in output
