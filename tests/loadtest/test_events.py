"""The tool that measures webhooks gets every event that it expects."""

from argparse import Namespace

from loadtest import events


def test_a_small_backlog_is_delivered_whole(capsys):
    assert events.run(Namespace(viewers=50, rooms=3, latency=0)) == 0
    assert "103 events" in capsys.readouterr().out
