"""Making files that the embedded Redis can load out of ones that it cannot.

Its directory holds a base (a snapshot), increments (the commands since then) and a manifest that
lists them. Only an unbroken run from the start is a state that Redis was ever in, so whatever
follows the damage is left out.
"""

import os
import re
import shutil
from pathlib import Path
from typing import BinaryIO

DIRECTORY = "appendonlydir"
_MANIFEST = "appendonly.aof.manifest"
# A backup's snapshot. Redis takes a file of this name for its base, until the next rewrite.
_RESTORED = "appendonly.aof"
_PART = re.compile(r"appendonly\.aof\.(\d+)\.(base|incr)\.(?:rdb|aof)")
_WRITER = re.compile(rb"(?:REDIS|VALKEY)\d+\xfa.(redis|valkey)-ver.([\d.]+)", re.DOTALL)
_LENGTH = re.compile(rb"([*$])(\d{1,9})\r\n")
_UNKNOWN_COMMAND = re.compile(r"Unknown command '(\w+)'")


def _parts(directory: Path, kind: str) -> dict[int, Path]:
    """The bases or the increments, by their numbers and in order."""
    matches = filter(None, (_PART.fullmatch(path.name) for path in directory.glob("*")))
    parts = {int(m[1]): directory / m[0] for m in matches if m[2] == kind}
    if kind == "base" and (directory / _RESTORED).exists():
        parts[1] = directory / _RESTORED
    return dict(sorted(parts.items()))


def lacks_manifest(directory: Path) -> bool:
    """Redis would take this for a first start, and write over the files."""
    has_data = _parts(directory, "base") or _parts(directory, "incr")
    return bool(has_data) and not (directory / _MANIFEST).exists()


def rewritten_at(directory: Path) -> float:
    """By the base. Redis 8 also writes the manifest at each start."""
    return max((base.stat().st_mtime for base in _parts(directory, "base").values()), default=0)


def writer(directory: Path) -> tuple[str, str] | None:
    """The name and version of the program that wrote the base."""
    for base in _parts(directory, "base").values():
        with base.open("rb") as file:
            if match := _WRITER.match(file.read(64)):
                return match[1].decode().title(), match[2].decode()
    return None


def copy_readable(damaged: Path, target: Path, redis_log: str, *, increments: bool) -> str | None:
    """Fill `target`, and say in words what it holds. None if there is nothing to keep."""
    bases, commands = _parts(damaged, "base"), _parts(damaged, "incr")
    manifest = []
    # The first increment goes when a snapshot takes its place. Until then the base is empty,
    # unless it came from a backup.
    began_empty = 1 in commands and not (damaged / _RESTORED).exists()
    if bases and not began_empty:
        # A second base is from a rewrite that did not finish.
        number, base = min(bases.items())
        shutil.copyfile(base, target / base.name)
        manifest.append(f"file {base.name} seq {number} type b\n")
    elif not (increments and began_empty):
        return None
    unknown = {name.encode() for name in _UNKNOWN_COMMAND.findall(redis_log)}
    total, kept = sum(path.stat().st_size for path in commands.values()), 0
    for number, path in commands.items() if increments else ():
        length = _readable_length(path, unknown)
        os.truncate(shutil.copyfile(path, target / path.name), length)
        manifest.append(f"file {path.name} seq {number} type i\n")
        kept += length
        if length < path.stat().st_size:
            break
    if not (increments and commands):
        # Redis numbers its next increment from the last, and must not begin again at 1.
        number = max(commands, default=2)
        (empty := target / f"appendonly.aof.{number}.incr.aof").touch()
        manifest.append(f"file {empty.name} seq {number} type i\n")
    (target / _MANIFEST).write_text("".join(manifest))
    if not kept:
        return "no data" if began_empty else "its last snapshot"
    return f"all but the last {total - kept:,} bytes" if kept < total else "all its data"


def _readable_length(path: Path, unknown: set[bytes]) -> int:
    """Where the last whole command or transaction before any damage ends."""
    length, in_transaction = 0, False
    with path.open("rb") as file:
        while (name := _read_command(file)) and name.isalpha() and name not in unknown:
            if name.upper() in (b"MULTI", b"EXEC"):
                in_transaction = name.upper() == b"MULTI"
            if not in_transaction:
                length = file.tell()
    return length


def _read_command(file: BinaryIO) -> bytes | None:
    """The next command's name, or None if it is not well formed."""
    count = _LENGTH.fullmatch(file.readline(16))
    if not count or count[1] != b"*":
        return None
    name = None
    for _ in range(int(count[2])):
        size = _LENGTH.fullmatch(file.readline(16))
        if not size or size[1] != b"$":
            return None
        argument = file.read(int(size[2]))
        if file.read(2) != b"\r\n":
            return None
        name = argument if name is None else name
    return name
