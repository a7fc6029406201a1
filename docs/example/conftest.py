"""Starts a real presence-ws and the site, on free ports and with empty data."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from configure import environment


@contextmanager
def running(arguments, variables, folder, **options):
    # Settings in your shell, such as a real database's, must not reach a test.
    inherited = {name: os.environ[name] for name in os.environ if not name.startswith("PRESENCE_")}
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, env=inherited | variables, cwd=folder, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def listener():
    """The site's socket. It is opened first, as each program needs the other's address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture(scope="session")
def presence_server(listener, tmp_path_factory):
    """Has `url`, `variables`, and `api`, a client with the operator's key."""
    folder = tmp_path_factory.mktemp("presence")
    variables = environment(f"http://127.0.0.1:{listener.getsockname()[1]}", presence_url="")
    # Short timers, so that a test need not wait long for a leave or a report.
    serve = "presence_ws serve --port 0 --log-format json --grace 0.2 --archive-interval 0.5"
    with running(serve.split(), variables, folder, stdout=subprocess.PIPE) as process:
        # It prints one line when it is ready.
        line = process.stdout.readline()
        assert line, "presence-ws did not start; its log says why"
        url = variables["SITE_PRESENCE_URL"] = json.loads(line)["url"]
        key = (folder / "presence-data" / "api-key").read_text().strip()
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}) as api:
            yield SimpleNamespace(url=url, variables=variables, api=api)


@pytest.fixture(scope="session")
def site_url(listener, presence_server, tmp_path_factory):
    descriptor, variables = listener.fileno(), presence_server.variables
    serve = ["uvicorn", "app:app", "--app-dir", Path(__file__).parent, "--fd", str(descriptor)]
    with running(serve, variables, tmp_path_factory.mktemp("site"), pass_fds=[descriptor]):
        yield variables["SITE_URL"]


@pytest.fixture
def visitor(site_url):
    """A browser with no script: it keeps cookies and follows redirects."""
    with httpx.Client(base_url=site_url, follow_redirects=True, timeout=30) as client:
        yield client
