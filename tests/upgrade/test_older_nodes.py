"""Nodes of an older release and ours never share a Redis."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from loadtest.rig import RELEASES, RedisServer
from tests.release.support import ready
from tests.support import eventually


def state_of(installation):
    with closing(sqlite3.connect(installation.database.removeprefix("sqlite:///"))) as database:
        sql = list(database.iterdump())
    return sql, installation.redis.info("persistence")["rdb_changes_since_last_save"]


@pytest.mark.parametrize(
    ("release", "version", "workers"),
    [(RELEASES[0], "0.1.0", None), (RELEASES[1], "0.2.0", 2)],
    ids=["0.1", "0.2-workers"],
)
async def test_ours_waits_for_an_older_one_and_changes_nothing(
    install, release, version, workers, join
):
    installation = install(release, RedisServer)
    old = await ready(installation.spawn_released(lease=60))
    await (await join(old, "hall", guest="ann")).sees(1)
    # It is alive for a lease more, and whatever changes meanwhile is our doing.
    old.freeze()
    before = state_of(installation)

    impatient, patient = (installation.spawn_present(workers=workers) for _ in range(2))
    for node in (impatient, patient):
        await eventually(lambda node=node: "Waiting for the nodes of an older release" in node.log)
        assert f"{version} on " in node.log and f"(pid {old.pid})" in node.log
    assert await asyncio.to_thread(impatient.stop) == 0
    assert state_of(installation) == before

    assert await asyncio.to_thread(old.stop) == 0
    assert "ERROR" not in old.log
    await ready(patient)
    viewer = await join(patient, "hall", guest="ann")
    await viewer.sees(1, total=1)

    late = installation.spawn_released(database="none")
    assert await asyncio.to_thread(late.wait) == 1
    assert "Redis holds format 2" in late.log
    await viewer.sees(1, total=1)
