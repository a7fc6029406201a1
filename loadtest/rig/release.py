"""A released version, installed from git history and run beside the present code."""

import fcntl
import hashlib
import os
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from loadtest.rig.server import Server

# The commit of each release, oldest first: 0.1 and 0.2.
RELEASES = (
    "dc97417ea7f3aed65fa05add1a7d2482ea8aff28",
    "b668997dd78eb5989a834ab6a55d172467fc5304",
)

_ROOT = Path(__file__).resolve().parents[2]


class ReleaseNotInHistory(Exception):
    """As in a shallow clone, or a copy without git."""


def install_release(commit: str = RELEASES[0]) -> Path:
    """A virtual environment with that release in it, which is made once and kept in build/."""
    # It borrows this environment's dependencies, so each environment needs its own.
    borrowed = hashlib.sha256(f"{sys.prefix} {sys.version}".encode()).hexdigest()
    home = _ROOT / "build" / "releases" / f"{commit[:12]}-{borrowed[:8]}"
    home.parent.mkdir(parents=True, exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "installed").exists():
            _install(commit, home)
            (home / "installed").touch()
    return home


def _install(commit: str, home: Path) -> None:
    git = ("git", "-C", _ROOT)
    try:
        _run(*git, "cat-file", "-e", f"{commit}^{{commit}}")
    except (FileNotFoundError, RuntimeError) as error:
        raise ReleaseNotInHistory(f"needs git history that holds {commit[:7]}: {error}") from None
    venv.create(home, clear=True, symlinks=True)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "release.tar")
        _run(*git, "archive", "--prefix=release/", f"--output={source}", commit)
        pip = (sys.executable, "-m", "pip", "--python", home / "bin" / "python")
        _run(*pip, "install", "--no-deps", "--disable-pip-version-check", source)
    # These come after the release on the path. Their own .pth files, which lead to the present
    # code, are not read.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()) + "\n")


def _run(*command: str | Path) -> None:
    # pip would take a package that it finds on PYTHONPATH for one that is installed.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())


class ReleasedServer(Server):
    """A Server that is a release. Its workers and history processes inherit its interpreter."""

    def __init__(self, *, commit: str = RELEASES[0], **options: Any) -> None:
        self.home = install_release(commit)
        super().__init__(**options)

    def command(self) -> Sequence[str]:
        present = super().command()
        arguments = present[present.index("serve", len(self.wrapper)) :]
        return [*self.wrapper, str(self.home / "bin" / "presence-ws"), *arguments]

    def environment(self) -> Mapping[str, str]:
        inherited = {k: v for k, v in super().environment().items() if k != "PYTHONPATH"}
        return {**inherited, **self.env}
