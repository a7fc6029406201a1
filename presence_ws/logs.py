"""Logging to standard error: one line per record, as text or as JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

from presence_ws.settings import Settings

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


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, _LIBRARY_LEVEL), force=True)
    logging.getLogger("presence_ws").setLevel(level)
    logging.captureWarnings(True)
