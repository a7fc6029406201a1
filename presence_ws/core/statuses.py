"""A viewer's status on the site."""

from typing import Literal, NamedTuple

ViewerStatus = Literal["offline", "away", "online"]


class UserStatus(NamedTuple):
    viewer: str
    status: ViewerStatus
    left_at: int | None  # milliseconds; None if present, never seen or erased
