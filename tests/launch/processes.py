"""Looking at a server's processes from outside."""

import os
import subprocess
import sys

import psutil


def environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PRESENCE_")}
    return {**inherited, **variables}


def command(*arguments, **variables):
    """Run `presence-ws` to its end."""
    return subprocess.run(
        [sys.executable, "-m", "presence_ws", *map(str, arguments)],
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=60,
    )


def only_line(result):
    """What a command that failed cleanly said."""
    assert result.returncode != 0
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _children(server, wanted):
    found = []
    for child in psutil.Process(server.pid).children():
        try:
            if wanted(child.cmdline() or [""]):
                found.append(child)
        except psutil.NoSuchProcess:
            continue
    return found


def workers(server):
    return _children(server, lambda words: "presence_ws.launch.worker" in words)


def embedded(server):
    return _children(server, lambda words: "-server" in words[0])
