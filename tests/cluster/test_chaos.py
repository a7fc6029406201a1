"""The chaos command, and proof that its checks can fail."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

from loadtest.__main__ import main
from loadtest.chaos import faults
from loadtest.chaos.trial import trial
from loadtest.crowd import Crowd, Habits
from tests.cluster.conftest import SCALE
from tests.support import eventually


def test_a_run_reports_its_faults_and_keeps_the_logs(tmp_path, pytestconfig):
    options = ["--duration=0", "--viewers=96", "--faults=script_flush", f"--logs={tmp_path}"]
    run = subprocess.run(
        [sys.executable, "-m", "loadtest", "chaos", "--json", *options],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert run.stdout, run.stderr
    report = json.loads(run.stdout)
    assert [(each["fault"], each["problems"]) for each in report["outcomes"]] == [
        ("script_flush", [])
    ]
    assert report["wrong_counts"] == 0 < report["counts_checked"]
    assert run.returncode == 1 - report["survived"]
    assert "is ready" in (tmp_path / "node-0.log").read_text()


def test_a_fault_that_the_topology_cannot_have_is_refused(capsys):
    assert main(["chaos", "--faults=slots_moved", "--topology=Sentinel"]) == 2
    assert "sentinel" in capsys.readouterr().err


async def test_the_audience_notices_a_count_that_is_wrong_only_for_a_moment(deploy):
    stage = await deploy(scale=replace(SCALE, nodes=1, viewers=96))

    @asynccontextmanager
    async def intruder(stage):
        async with Crowd(Habits([stage.nodes[0].url])) as crowd:
            await crowd.join(stage.audience.still_rooms[:1])
            await eventually(lambda: stage.audience.wrong)
        yield

    outcome = await trial(stage, replace(faults.flushall, strike=intruder))
    assert not outcome.survived and outcome.wrong_counts >= 1
