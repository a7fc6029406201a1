"""A name for each report's file that says what is in it, so that no two downloads are confused."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from presence_ws.core.days import SECOND, Calendar

# In bytes, of a room's or a viewer's name, or of a search. A file's whole name may have 255.
LONGEST_PART = 40
_UNSAFE, _NOT_ASCII = re.compile(r"[^\w-]+"), re.compile(r"[^\w.-]+", re.ASCII)


def content_disposition(
    kind: str, options: Mapping[str, Any], format: str, calendar: Calendar, now: int
) -> str:
    """As in RFC 6266, with a plain name for programs that know no other."""
    name = f"{'-'.join(_parts(kind, options, calendar, now))}.{format}"
    plain = _NOT_ASCII.sub("_", name)
    header = f'attachment; filename="{plain}"'
    return header if plain == name else f"{header}; filename*=UTF-8''{quote(name)}"


def _parts(kind: str, options: Mapping[str, Any], calendar: Calendar, now: int) -> Iterator[str]:
    def time(moment: int) -> str:
        return calendar.format(moment)[: len("2026-05-01T12:00:00")].replace(":", "")

    rooms = options.get("names") or [options.get("name") or "site"]
    yield _safe(rooms[0]) + (f"-and-{len(rooms) - 1}-more" if len(rooms) > 1 else "")
    yield kind.replace("_", "-")
    yield from _filters(options)
    if isinstance(show := options.get("show"), int):
        yield f"show-{time(show)}"
    if "first" in options:
        yield f"{options['first']}-to-{options['last']}"
    elif options.get("since") is not None:
        yield f"{time(options['since'])}-to-{time(options.get('until') or now)}"
    elif not isinstance(show, int):
        yield f"until-{time(options.get('until') or now)}"
    if step := options.get("step"):
        yield f"step-{step // SECOND}s"


def _filters(options: Mapping[str, Any]) -> Iterator[str]:
    if viewer := options.get("viewer"):
        yield f"of-{_safe(viewer)}"
    if options.get("users"):
        yield "of-users"
    if part := options["wanted"].part if "wanted" in options else options.get("part"):
        yield f"matching-{_safe(part)}"
    if least := options.get("min_ms"):
        yield f"watched-{least // SECOND}s"
    if least := options.get("min_active_ms"):
        yield f"active-{least // SECOND}s"
    if options.get("off_air"):
        yield "with-off-air"


def _safe(name: str) -> str:
    short = name.encode()[:LONGEST_PART].decode(errors="ignore")
    return _UNSAFE.sub("_", short).lstrip("-") or "_"
