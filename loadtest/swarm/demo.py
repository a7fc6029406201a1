"""The demo on this machine: the one that `make run` serves, or one of the swarm's own."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx

from loadtest.errors import LoadError
from presence_ws.child_process import ProcessGroup

HOST = "127.0.0.1"
PATIENCE = 15


def running_demo(port: int) -> str | None:
    """Its URL. A server without --demo may have real viewers, so that is left alone."""
    url = f"http://{HOST}:{port}"
    try:
        page = httpx.get(url, timeout=PATIENCE, trust_env=False).text
    except httpx.HTTPError:
        return None
    return url if "presence-ws demo</title>" in page else None


@contextmanager
def own_demo(port: int, flags: Sequence[str]) -> Iterator[str]:
    """Gives its URL, on another port if that one is taken. Its data goes with it."""
    folder = Path(tempfile.mkdtemp(prefix="swarm-"))
    command = [sys.executable, "-m", "presence_ws", "serve", "--demo", f"--data-dir={folder}"]
    # The user's settings could name a real Redis, database or webhook.
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PRESENCE_")}
    with closing(ProcessGroup("KILL", folder)) as group:
        server = group.spawn(
            [*command, f"--port={0 if _is_taken(port) else port}", *flags],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        assert server.stdout is not None
        try:
            ready = re.search(r"ready at (\S+)", server.stdout.readline().decode())
            if not ready:
                raise LoadError("the demo did not start; its reason is above")
            yield ready[1]
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.communicate(timeout=PATIENCE)


def _is_taken(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return True
    return False
