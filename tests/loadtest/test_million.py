import json
import subprocess
import sys


def test_a_small_crowd_fills_loses_a_node_and_survives_a_flush():
    size = ["--viewers", "600", "--rooms", "40", "--nodes", "3", "--processes", "1"]
    size += ["--show", "900"]
    command = [sys.executable, "-m", "loadtest", "million", *size, "--lease", "3", "--idle", "1"]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    departures = {phase["name"]: phase["departures"] for phase in report["phases"]}
    assert departures == {
        "fill": 0,
        "idle": 0,
        "room enters": 0,
        "room leaves": 900,
        "node death": 200,
        "flush": 0,
    }
    assert sum(primary["room_viewers"] for primary in report["primaries"]) == 600
