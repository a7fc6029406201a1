"""The claims that describe a user. They are cosmetic, so no fault in one keeps anybody out."""

import logging
import math
from time import monotonic

from presence_ws.gateway.messages import compact_object

log = logging.getLogger(__name__)

WARNING_GAP = 60.0


class Description:
    """The rule of one such claim."""

    def __init__(self, claim: str, max_bytes: int, *, is_flat: bool = False) -> None:
        self._claim, self._max_bytes, self._is_flat = claim, max_bytes, is_flat
        self.rule = f"must be a {'flat ' * is_flat}JSON object of up to {max_bytes} bytes"
        self._warned_at = -math.inf

    def whole(self, value: object) -> str | None:
        """As JSON. None if it breaks the rule."""
        text = compact_object(value, self._max_bytes)
        if text and self._is_flat and isinstance(value, dict):
            return None if any(isinstance(each, dict | list) for each in value.values()) else text
        return text

    def encode(self, value: object) -> str | None:
        """As JSON, without the fields that break the rule. None if it is no object."""
        if encoded := self.whole(value):
            return encoded
        # More fields than this cannot fit, so they are not looked at.
        if not isinstance(value, dict) or len(value) > self._max_bytes // len('"":0,'):
            self._warn("it")
            return None
        sizes = {name: self._size(name, field) for name, field in value.items()}
        kept, room = {}, self._max_bytes - 1
        for name in sorted(sizes, key=sizes.__getitem__):
            if (room := room - sizes[name]) >= 0:
                kept[name] = value[name]
        self._warn(", ".join(repr(name[:40]) for name in value if name not in kept)[:200])
        return self.whole(kept)

    def _size(self, name: str, value: object) -> int:
        """Of a field, with the comma or brace after it."""
        alone = self.whole({name: value})
        return len(alone.encode()) - 1 if alone else self._max_bytes

    def _warn(self, left_out: str) -> None:
        if monotonic() - self._warned_at > WARNING_GAP:
            self._warned_at = monotonic()
            message = "A token's %s %s, so its user is shown without %s"
            log.warning(message, self._claim, self.rule, left_out)


def info_rule() -> Description:
    """What other members see."""
    return Description("info", 512)


def profile_rule() -> Description:
    """What only operators see."""
    return Description("profile", 1024, is_flat=True)
