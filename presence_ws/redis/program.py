"""Finding a Redis program to run: on PATH, or else installed once from conda-forge."""

import fcntl
import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

from presence_ws.core.errors import StartupError

log = logging.getLogger(__name__)

_OLDEST_MAJOR = 7
_PACKAGE = f"redis-server >={_OLDEST_MAJOR}"
_INSTALLER = "presence_ws.redis.install"


def find_redis_server() -> Path:
    for name in ("redis-server", "valkey-server"):
        if (found := shutil.which(name)) and _is_recent(Path(found)):
            return Path(found).absolute()
    try:
        return _cached(user_cache_path("presence-ws"))
    except OSError as error:
        raise StartupError(
            f"no Redis {_OLDEST_MAJOR} or later is on PATH, and installing one from conda-forge "
            f"failed ({error}); install redis-server or valkey-server with your package manager, "
            "or name a running Redis with --redis"
        ) from error


def version_of(program: Path) -> str | None:
    try:
        banner = subprocess.run([program, "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = re.search(rb" v=(\d+\.[\d.]+)", banner)
    return version[1].decode() if version else None


def _is_recent(program: Path) -> bool:
    version = version_of(program)
    return version is not None and int(version.partition(".")[0]) >= _OLDEST_MAJOR


def _cached(cache: Path) -> Path:
    prefix = cache / "redis"
    program = prefix / "bin" / "redis-server"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "redis.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_recent(program):
            log.info(
                "no Redis %d or later is on PATH: installing redis-server from conda-forge "
                "into %s, once",
                _OLDEST_MAJOR,
                prefix,
            )
            # An interrupted install may have left half of it.
            shutil.rmtree(prefix, ignore_errors=True)
            # In a process of its own, so that rattler's threads and memory do not stay with us.
            install = subprocess.run(
                [sys.executable, "-P", "-m", _INSTALLER, prefix, _PACKAGE],
                capture_output=True,
                text=True,
            )
            if not _is_recent(program):
                raise OSError(" ".join(install.stderr.split())[-300:])
    return program
