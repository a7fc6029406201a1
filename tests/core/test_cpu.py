"""The CPU that a process may use, from files laid out as Linux does."""

import os
import sys

import pytest

from presence_ws.core.cpu import usable_cores
from presence_ws.features.counts.pushes import CountPublisher
from presence_ws.settings import Settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")

V1 = "4:cpuset:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/"
PERIOD = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "50000 100000"}, 0.5),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("0::/pod/a", {"pod/a/cpu.max": "max 100000", "pod/cpu.max": "150000 100000"}, 1.5),
        ("0::/pod/a", {"pod/a/cpu.max": "2500 10000", "pod/cpu.max": "150000 100000"}, 0.25),
        ("0::/pod/a", {"other/cpu.max": "50000 100000"}, 8),
        (V1, {"cpu/cpu.cfs_quota_us": "200000"} | PERIOD, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "-1"} | PERIOD, 8),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores


async def test_workers_held_to_one_core_share_it_when_they_pace_their_pushes():
    def gap(workers):
        pace = CountPublisher(Settings(workers=workers)).broadcaster._pacer
        return pace.gap_after(0, 0, seconds=0.1, size=0, least=0, longest=1000)

    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert gap(workers=4) == pytest.approx(4 * gap(workers=1))
    finally:
        os.sched_setaffinity(0, allowed)
