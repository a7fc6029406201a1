"""Errors, each of which says whose fault it is and whether to retry."""

from typing import NamedTuple


class StartupError(Exception):
    """The operator must act. The message is one line with the cause and the remedy."""


class StoreUnavailable(Exception):
    """Redis or SQL did not answer. Worth retrying; a write may or may not have happened."""


class Outcome(NamedTuple):
    close_code: int
    http_status: int


OUTCOMES = {
    "restarting": Outcome(1012, 503),
    "node_full": Outcome(1013, 503),
    "keys_unavailable": Outcome(1013, 503),
    "bad_room": Outcome(4400, 400),
    "bad_guest": Outcome(4400, 400),
    "bad_query": Outcome(4400, 400),
    "bad_viewer": Outcome(4400, 400),
    "bad_body": Outcome(4400, 400),
    "body_too_large": Outcome(1009, 413),
    "token_required": Outcome(4401, 401),
    "token_invalid": Outcome(4401, 401),
    "token_expired": Outcome(4401, 401),
    "origin_forbidden": Outcome(4403, 403),
    "room_forbidden": Outcome(4403, 403),
    "kicked": Outcome(4403, 403),
    "banned": Outcome(4403, 403),
    "rate_limited": Outcome(4429, 429),
    "too_many_connections": Outcome(4429, 429),
}


class Refusal(Exception):
    """A client is turned away. The code, a key of OUTCOMES, tells it whether to come back."""

    def __init__(self, code: str, message: str, *, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.close_code, self.http_status = OUTCOMES[code]
