"""What a server takes from its machine before any node starts: files and descriptors."""

import fcntl
import logging
import os
import resource
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from presence_ws.core.errors import StartupError
from presence_ws.settings import checks

log = logging.getLogger(__name__)

API_KEY_FILE = "api-key"
# macOS reports no hard limit, yet refuses a soft one above a ceiling that depends on the machine.
_DESCRIPTOR_STEPS = (1_048_576, 245_760, 61_440, 24_576, 10_240)
_LEAST_RESERVE = 128


def make_data_dir(data_dir: Path) -> None:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=data_dir).close()
    except OSError as error:
        raise StartupError(
            f"cannot write in {data_dir} ({error.strerror}); "
            "choose a --data-dir that this user may write to"
        ) from None


def stored_api_key(data_dir: Path) -> str:
    """The key in the data dir, generated on first use."""
    path = data_dir / API_KEY_FILE
    try:
        if not path.exists() or not path.stat().st_size:
            _generate_key(path)
        return checks.bearer_key(path.read_text().strip())
    except ValueError:
        raise StartupError(f"{path} holds no valid key; delete it to get a new one") from None
    except OSError as error:
        raise StartupError(
            f"cannot use {path} ({error.strerror}); give it to this user, or set PRESENCE_API_KEY"
        ) from None


def _generate_key(path: Path) -> None:
    """Under a lock, so that servers that start together agree on one."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not os.fstat(file.fileno()).st_size:
            print(secrets.token_hex(24), file=file, flush=True)
            os.fsync(file.fileno())


def connection_limit(wanted: int | None) -> int:
    """Raise the descriptor limit, and say how many sockets a node may hold under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for step in _DESCRIPTOR_STEPS:
        target = step if hard == resource.RLIM_INFINITY else min(step, hard)
        with suppress(ValueError, OSError):
            if target > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard))
                soft = target
    # For Redis, SQL, webhooks, HTTP requests, and sockets on their way to a refusal.
    reserve = min(max(_LEAST_RESERVE, soft // 20), soft // 2)
    room = soft - reserve
    if wanted is not None and wanted > room:
        log.warning(
            "--max-connections %d is lowered to %d, because a process may open only %d "
            "descriptors; raise the hard limit (ulimit -Hn, LimitNOFILE)",
            wanted,
            room,
            soft,
        )
    return min(wanted or room, room)
