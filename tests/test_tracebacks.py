"""The guard in tracebacks.py, tried on a small suite of its own."""

import re
import subprocess
import sys
from pathlib import Path

SUITE = """
import logging
import signal

import psutil
import pytest

from loadtest.rig import Server, wait_until

# Goes on after each signal, as a node does after a bug.
PROGRAM = '''
import logging, signal, sys
from presence_ws import logs
from presence_ws.settings import Settings

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
logs.configure(Settings(log_format=sys.argv[1]))
print("ready")
while signal.sigwait([signal.SIGUSR1]):
    try:
        1 / 0
    except ZeroDivisionError:
        logging.exception("a connection failed")
'''


class Faulty(Server):
    def command(self):
        return [super().command()[0], "-c", PROGRAM, self.flags.get("log_format", "text")]

    def is_ready(self):
        return "ready" in self.log

    def fail(self):
        before = self.log.count("ZeroDivisionError")
        psutil.Process(self.pid).send_signal(signal.SIGUSR1)
        wait_until(lambda: self.log.count("ZeroDivisionError") > before, "the traceback")


@pytest.fixture(scope="module")
def shared():
    with Faulty() as server:
        yield server


@pytest.fixture
def fails_at_the_end(shared):
    yield
    shared.fail()


def test_shared(shared):
    shared.fail()


def test_innocent(shared):
    pass


def test_closed():
    with Faulty(log_format="json") as server:
        server.fail()


def test_teardown(fails_at_the_end):
    pass


def test_in_process():
    logging.getLogger("presence_ws.part").error("failed", exc_info=ValueError())


@pytest.mark.logs_traceback("ZeroDivisionError")
def test_expected(shared):
    shared.fail()


@pytest.mark.logs_traceback("KeyError")
def test_another_expected(shared):
    shared.fail()
"""


def test_a_traceback_fails_the_test_that_caused_it_and_no_other(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    options = ["-p", "tests.tracebacks", "-p", "no:cacheprovider", "--disable-plugin-autoload"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-rfE", *options, tmp_path],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert re.findall(r"^(FAILED|ERROR) \S*::test_(\w+)", run.stdout, re.MULTILINE) == [
        ("FAILED", "shared"),
        ("FAILED", "closed"),
        ("FAILED", "in_process"),
        ("FAILED", "another_expected"),
        ("ERROR", "teardown"),
    ], run.stdout + run.stderr
    assert "4 failed, 3 passed, 1 error" in run.stdout


def test_the_guard_is_on_in_this_suite(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("tests.tracebacks")
