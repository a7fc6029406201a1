"""`make swarm`, as a new user meets it. Every demo here is on a port of the test's own."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from loadtest.rig import free_port
from tests.loadtest.test_swarm import swarm
from tests.support import eventually, require_program

pytestmark = pytest.mark.without_history

ROOT = Path(__file__).parents[2]
QUICK = ("--duration=0.5", "--join-rate=0", "--grace=0.3")


def installed_for(requirements, extras=()):
    """The distributions that pip would install."""
    for wanted in map(Requirement, requirements):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in ("", *extras)):
            yield (found := distribution(wanted.name))
            yield from installed_for(found.requires or (), wanted.extras)


def venv_of_make_run(folder):
    """It has the server's dependencies and nothing else, as links to the ones in use here."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for each in {each.name: each for each in installed_for(project["dependencies"])}.values():
        for name in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            (packages / name).symlink_to(each.locate_file(name))
    for made in ("bin/pip", ".runnable"):
        (folder / made).touch()
    return folder


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_it_needs_only_the_servers_dependencies_and_few_descriptors(tmp_path, serve):
    folder, no_demo = venv_of_make_run(tmp_path / "venv"), serve()
    for name in ("psutil", "standardwebhooks"):
        lacking = subprocess.run(
            [folder / "bin/python", "-c", f"import {name}"], capture_output=True
        )
        assert b"ModuleNotFoundError" in lacking.stderr

    arguments = " ".join((f"--port={no_demo.port}", *QUICK))
    make = [require_program("make"), "swarm", f"VENV={folder}", f"ARGS={arguments}"]
    done = subprocess.run(
        ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *make],
        cwd=ROOT,
        env={**os.environ, "MAKEFLAGS": "", "PRESENCE_REDIS": "not for the swarm's own demo"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^PASSED: \d+ viewers all read the right count", done.stdout, re.M)
    port = int(re.search(r"Watch the count at http://127.0.0.1:(\d+)/", done.stderr)[1])
    assert port != no_demo.port
    assert not is_listening(port)


async def test_a_browser_on_the_running_demo_sees_the_swarm_and_does_not_fail_it(serve, join):
    demo = serve(demo=True)
    browser = await join(demo, "lobby")
    await browser.sees(1)
    (status, out, err), _ = await asyncio.gather(
        swarm(f"--port={demo.port}", "--viewers=50", "--churn=0", *QUICK), browser.sees(46)
    )
    assert status == 0, out + err
    assert "PASSED: 50 viewers" in out
    assert f"Watch the count at {demo.url}/" in err
    await browser.sees(1)


async def test_members_get_a_demo_of_their_own_where_they_can_sign_in(serve):
    demo = serve(demo=True)
    status, out, err = await swarm(f"--port={demo.port}", "--viewers=10", "--members=3", *QUICK)
    assert status == 0, out + err
    assert demo.url not in err


async def test_ctrl_c_ends_the_swarm_and_its_demo_and_leaves_no_files(tmp_path):
    port = free_port()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "loadtest", "swarm", f"--port={port}", "--viewers=20"),
        cwd=ROOT,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        process_group=0,
        # A shell's background job, which a test run may be, ignores SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    await process.stderr.readuntil(b" connected ")
    assert is_listening(port)
    os.killpg(process.pid, signal.SIGINT)
    _, err = await process.communicate()
    assert process.returncode == 130
    assert b"no verdict" in err
    assert b"Traceback" not in err
    assert not is_listening(port)
    await eventually(lambda: not list(tmp_path.iterdir()))
