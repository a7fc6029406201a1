"""The chaos command, and proof that its checks can fail."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from dataclasses import replace

from loadtest.__main__ import main
from loadtest.chaos import faults, pages
from loadtest.chaos.audit import AnswerCheck, audit, end_all_visits, wait_for_arrivals
from loadtest.chaos.record import DateAccuracy
from loadtest.chaos.trial import trial
from loadtest.crowd import Crowd, CrowdOptions
from presence_ws.gateway.tokens import mint
from tests.cluster.conftest import SCALE
from tests.support import PATIENCE, eventually

SMALLEST = replace(SCALE, nodes=1, viewers=96)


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
    assert min(report[name] for name in ("strangers_refused", "line_moves", "device_changes")) > 0
    history = report["history"]
    assert history["visits"]["least"] == history["visits"]["got"] > 96
    assert history["watch_seconds"]["got"] > 0 == history["split_visits"]
    assert len(report["outcomes"][0]["growth_mb"]) == 3
    assert run.returncode == (not report["survived"] or bool(history["problems"]))
    assert "is ready" in (tmp_path / "node-0.log").read_text()


def test_a_fault_that_the_topology_cannot_have_is_refused(capsys):
    assert main(["chaos", "--faults=slots_moved", "--topology=Sentinel"]) == 2
    assert "sentinel" in capsys.readouterr().err


async def test_the_audience_notices_a_count_or_a_member_that_is_wrong_for_a_moment(deploy, join):
    deployment = await deploy(scale=SMALLEST)

    @asynccontextmanager
    async def intruder(deployment):
        async with Crowd(CrowdOptions([deployment.nodes[0].url])) as crowd:
            await crowd.join(deployment.audience.still_rooms[:1])
            await eventually(lambda: deployment.audience.wrong)
        yield

    outcome = await trial(deployment, replace(faults.script_flush, strike=intruder))
    assert not outcome.survived and outcome.wrong_counts >= 1
    assert outcome.member_messages_checked > 0 == outcome.wrong_member_messages

    async with deployment.strangers.trying():
        await deployment.api.put(f"/v1/rooms/{deployment.audience.still_rooms[-1]}/policy", {})
        await eventually(lambda: deployment.strangers.problems)

    node, members = deployment.nodes[0], deployment.audience.members
    (user, room), *_ = members.residents.items()
    await join(node, room, token=mint(node.flags["jwt_key"], user, None, 600, info={"name": "X"}))
    await eventually(lambda: "had the info" in str(members.take_findings().examples))
    assert members.at_the_end().wrong


async def test_the_scenes_notice_a_line_that_is_passed_and_a_second_device(deploy, monkeypatch):
    deployment = await deploy(scale=SMALLEST)
    line, devices = deployment.scenes
    async with line.playing(loses_all=False):
        line.pages.reverse()
        await line.move()
        await eventually(lambda: "passed the line" in str(line.problems))
        assert await line.what_is_wrong()
        monkeypatch.setattr(pages, "PATIENCE", 0.5)
    await deployment.api.put(f"/v1/rooms/{devices.room}/policy", {"devices": 2})
    monkeypatch.undo()
    async with devices.playing(loses_all=False):
        await devices.move()
        monkeypatch.setattr(pages, "PATIENCE", 0.5)
    assert "[0, 1] stayed" in str(devices.problems)


def change_history(deployment, *statements):
    path = deployment.database_url.removeprefix("sqlite:///")
    with closing(sqlite3.connect(path, timeout=PATIENCE)) as database, database:
        for statement in statements:
            assert database.execute(statement).rowcount


SLOW_SCRIPT = """
local function now() local time = redis.call('TIME') return time[1] * 1e6 + time[2] end
local began = now()
while now() < began + 60000 do end
"""


async def test_the_checks_of_health_resets_and_history_can_fail(deploy):
    deployment = await deploy(scale=SMALLEST)
    await wait_for_arrivals(deployment)

    @asynccontextmanager
    async def no_mere_backup(deployment):
        await deployment.health.notices("redis", within=0)
        await asyncio.to_thread(deployment.redis.call, "EVAL", SLOW_SCRIPT, 0)
        deployment.redis.call("FLUSHALL")
        await eventually(lambda: deployment.resets.ids)
        yield

    outcome = await trial(
        deployment, replace(faults.backup, strike=no_mere_backup, date_accuracy=DateAccuracy.LOST)
    )
    for words in ("still said ok", "counts were stale", "came 1 times, not 0"):
        assert words in str(outcome.problems)
    assert outcome.slowest_script_ms >= 60

    await end_all_visits(deployment)
    honest = await audit(deployment)
    assert honest.visits.right and not honest.split_visits

    split, lost, inflated = (
        f"room_id = (SELECT id FROM presence_rooms WHERE name = '{name}')"
        for name in deployment.audience.still_rooms[:3]
    )
    columns = "viewer, room_id, joined_at, left_at"
    change_history(
        deployment,
        f"INSERT INTO presence_visits (id, {columns}) "
        f"SELECT -id, {columns} FROM presence_visits WHERE {split}",
        f"DELETE FROM presence_visits WHERE {lost}",
        f"UPDATE presence_days SET watch_ms = watch_ms + 3600000 WHERE {inflated}",
    )
    changed = await audit(deployment)
    assert changed.split_visits == 1 and not changed.still_watch_seconds.right
    for words in ("1 split visits", "missing visits", "rooms with wrong watch_seconds"):
        assert words in str(changed.problems)

    answers = AnswerCheck(deployment)
    async with answers.running():
        await eventually(lambda: "watch_seconds" in str(answers.problems))
