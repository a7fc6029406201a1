"""The other tests here prove nothing if the release's processes run our code."""

import os
import subprocess
from pathlib import Path

from loadtest.rig import ReleasedServer

# Python runs this at the start of every process.
RECORDER = """
import os, sys

def record(event, arguments):
    if event == "exec" and "/presence_ws/" in getattr(arguments[0], "co_filename", ""):
        with open(os.path.join(os.path.dirname(__file__), str(os.getpid())), "a") as files:
            print(arguments[0].co_filename, file=files)

sys.addaudithook(record)
"""


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=Path(__file__).parents[2]).split()


def test_every_process_of_a_release_runs_the_released_files(
    release, shared_redis, prefix, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(RECORDER)
    flags = {"redis": shared_redis.url, "prefix": prefix, "workers": 2}
    server = ReleasedServer(commit=release, **flags)
    # Added to the path, since replacing it would hide a path that leads to our code.
    path = [str(tmp_path), server.environment().get("PYTHONPATH")]
    server.env["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    with server:
        pids = [each.pid for each in server.family() if "python" in each.exe()]
    assert len(pids) == 5, "a supervisor, two workers and their history processes"

    files = sorted(
        {name for pid in pids for name in (tmp_path / str(pid)).read_text().splitlines()}
    )
    home = server.home.resolve()
    assert [name for name in files if not Path(name).resolve().is_relative_to(home)] == []
    released = [f"{release}:{name[name.rindex('presence_ws/') :]}" for name in files]
    assert git("hash-object", "--no-filters", *files) == git("rev-parse", *released)
