"""What other members are shown of a user. It is cosmetic, so no fault in it keeps anybody out."""

import logging
import math
from time import monotonic

from presence_ws.gateway.messages import compact_object

log = logging.getLogger(__name__)

MAX_INFO_BYTES = 512
RULE = f"must be a JSON object of up to {MAX_INFO_BYTES} bytes"
WARNING_GAP = 60.0
# More fields than this cannot fit, so they are not looked at.
_MOST_FIELDS = MAX_INFO_BYTES // len('"":0,')


class InfoEncoder:
    def __init__(self) -> None:
        self._warned_at = -math.inf

    def encode(self, info: object) -> str | None:
        """As JSON, without its largest fields if it is too large. None if it is no object."""
        if encoded := compact_object(info, MAX_INFO_BYTES):
            return encoded
        if not isinstance(info, dict) or len(info) > _MOST_FIELDS:
            self._warn("it")
            return None
        sizes = {name: _size(name, value) for name, value in info.items()}
        kept, room = {}, MAX_INFO_BYTES - 1
        for name in sorted(sizes, key=sizes.__getitem__):
            if (room := room - sizes[name]) >= 0:
                kept[name] = info[name]
        self._warn(", ".join(repr(name[:40]) for name in info if name not in kept)[:200])
        return compact_object(kept, MAX_INFO_BYTES)

    def _warn(self, left_out: str) -> None:
        if monotonic() - self._warned_at > WARNING_GAP:
            self._warned_at = monotonic()
            log.warning("A token's info %s, so its user is shown without %s", RULE, left_out)


def _size(name: str, value: object) -> int:
    """Of a field, with the comma or brace after it."""
    alone = compact_object({name: value}, MAX_INFO_BYTES)
    return len(alone.encode()) - 1 if alone else MAX_INFO_BYTES
