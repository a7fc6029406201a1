"""A traceback in a server's log fails the test during which it was written.

A server survives most of its own bugs by logging them, so a test would otherwise pass. This covers
every `Server` of the rig, whichever fixture starts it, and the parts that a test runs in its own
process. A test that provokes one says so: `@pytest.mark.logs_traceback("a part of its text")`.
"""

import logging
import re

import pytest

from loadtest.rig import Server

MARKER = "logs_traceback"
_TRACEBACK = "Traceback (most recent call last)"
# A record starts with its time, as text or as JSON. Python's own reports belong to the one before.
_RECORD_START = re.compile(r"^(?=\d{4}-\d\d-\d\dT|\{)", re.MULTILINE)


class Tracebacks(logging.Handler):
    def __init__(self):
        super().__init__()
        self._logs = {}
        self._found = []

    def follow(self, server):
        # An open file can still be read after the server has closed and removed it.
        self._logs[server] = server.log_path.open(errors="replace")

    def emit(self, record):
        if record.exc_info:
            self._found.append(f"--- in the test's process ---\n{self.format(record)}")

    def take(self):
        """Those that have been written since the last call."""
        for server, log in list(self._logs.items()):
            self._found += [
                f"--- server on port {server.port} ---\n{record}"
                for record in _RECORD_START.split(log.read())
                if _TRACEBACK in record
            ]
            if server.closed:
                self._logs.pop(server).close()
        found, self._found = self._found, []
        return found


_tracebacks = Tracebacks()


def pytest_configure(config):
    config.addinivalue_line("markers", f"{MARKER}(text): a traceback with this text is expected")
    Server.on_created.append(_tracebacks.follow)
    logging.getLogger("presence_ws").addHandler(_tracebacks)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    return (yield from _then_check(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    return (yield from _then_check(item))


def _then_check(item):
    """This also runs after a failure, which a traceback usually explains."""
    try:
        return (yield)
    finally:
        expected = [text for marker in item.iter_markers(MARKER) for text in marker.args]
        found = [each for each in _tracebacks.take() if not any(text in each for text in expected)]
        if found:
            pytest.fail("\n".join([f"{len(found)} traceback(s) in a server's log:", *found[:3]]))
