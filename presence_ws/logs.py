"""Logging to standard error: one line per record, as text or as JSON."""

import json
import logging
import os
import select
import threading
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

from presence_ws.settings import Settings

# Bytes of lines that may wait for a reader who is behind. Further lines are dropped.
MAX_WAITING = 1024 * 1024
# Seconds that an exit waits for the last lines to be read.
FLUSH_DEADLINE = 1.0

_STDERR = 2
# Below warnings these libraries log each request, with URLs that may carry tokens.
_LIBRARY_LEVEL = logging.WARNING
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}


def _time(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().strip().translate(_ESCAPES)
        line = f"{_time(record)} {record.levelname} [{record.process}] {message}"
        if record.exc_info:
            line += f"\n{self.formatException(record.exc_info)}".replace("\n", "\n  ")
        return line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "pid": record.process,
            "logger": record.name,
            "message": record.getMessage().strip(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class BackgroundHandler(logging.Handler):
    """Leaves the writing to a thread, since a pipe that nobody reads blocks whoever writes to it.

    It writes to the descriptor: a thread that hung in `sys.stderr` would keep that object's lock,
    which the interpreter needs in order to exit.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._lines: deque[bytes] = deque()
        self._unwritten = 0  # bytes, of those lines and of the write that is under way
        self._dropped = 0
        threading.Thread(target=self._write_for_ever, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._encode(record)
        except Exception as error:
            # `handleError` would write to standard error from this thread.
            line = self._notice("Cannot format the log line %r: %r", record.msg, error)
        with self._changed:
            # Once lines are dropped, all are until the reader has caught up. So the gap is in one
            # place, where the notice of it stands.
            if self._dropped or self._unwritten > MAX_WAITING:
                self._dropped += 1
            else:
                self._add(line)

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._unwritten, FLUSH_DEADLINE)

    def _encode(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode(errors="backslashreplace")

    def _notice(self, message: str, *values: object) -> bytes:
        record = logging.LogRecord(__name__, logging.WARNING, __file__, 0, message, values, None)
        return self._encode(record)

    def _add(self, line: bytes) -> None:
        self._lines.append(line)
        self._unwritten += len(line)
        self._changed.notify_all()

    def _write_for_ever(self) -> None:
        while True:
            data = self._take()
            # If standard error is closed, or its disk is full, there is nowhere to say so.
            with suppress(OSError):
                self._write(data)
            with self._changed:
                self._unwritten -= len(data)
                if self._dropped and not self._unwritten:
                    reason = "Dropped %d log lines: standard error was not being read"
                    self._add(self._notice(reason, self._dropped))
                    self._dropped = 0
                self._changed.notify_all()

    def _take(self) -> bytes:
        """Whole lines, and no more than a pipe takes in one piece: other processes share it."""
        with self._changed:
            self._changed.wait_for(lambda: self._lines)
            data = self._lines.popleft()
            while self._lines and len(data) + len(self._lines[0]) <= select.PIPE_BUF:
                data += self._lines.popleft()
        return data

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                # Whoever shares the descriptor may have made it non-blocking, as Node does.
                select.select([], [self._descriptor], [])


def flush() -> None:
    """Wait a moment for the last lines to be written. An exit does, but `os._exit` does not."""
    for handler in logging.getLogger().handlers:
        handler.flush()


def configure(settings: Settings) -> None:
    handler = BackgroundHandler(_STDERR)
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, _LIBRARY_LEVEL), force=True)
    logging.getLogger("presence_ws").setLevel(level)
    logging.captureWarnings(True)
