"""Errors, each of which says whose fault it is and whether to retry."""

from typing import NamedTuple


class StartupError(Exception):
    """The operator must act. The message is one line with the cause and the remedy."""


class PortTaken(Exception):
    """Another program began to listen on one of our ports while the node was starting."""

    def __init__(self, port: int) -> None:
        self.port = port


class StoreUnavailable(Exception):
    """Redis or SQL did not answer. Worth retrying; a write may or may not have happened."""


class NotStored(StoreUnavailable):
    """Redis has taken a change and SQL has not. The message names no store's address."""


class RefusalCodes(NamedTuple):
    close_code: int
    http_status: int


REFUSAL_CODES = {
    "restarting": RefusalCodes(1012, 503),
    "node_full": RefusalCodes(1013, 503),
    "overloaded": RefusalCodes(1013, 503),
    "store_unavailable": RefusalCodes(1013, 503),
    "keys_unavailable": RefusalCodes(1013, 503),
    "bad_room": RefusalCodes(4400, 400),
    "bad_guest": RefusalCodes(4400, 400),
    "bad_query": RefusalCodes(4400, 400),
    "bad_viewer": RefusalCodes(4400, 400),
    "bad_body": RefusalCodes(4400, 400),
    "body_too_large": RefusalCodes(1009, 413),
    "token_required": RefusalCodes(4401, 401),
    "token_invalid": RefusalCodes(4401, 401),
    "token_expired": RefusalCodes(4401, 401),
    "origin_forbidden": RefusalCodes(4403, 403),
    "room_forbidden": RefusalCodes(4403, 403),
    "members_forbidden": RefusalCodes(4403, 403),
    "watch_forbidden": RefusalCodes(4403, 403),
    "key_out_of_scope": RefusalCodes(4403, 403),
    "kicked": RefusalCodes(4403, 403),
    "banned": RefusalCodes(4403, 403),
    "replaced": RefusalCodes(4403, 403),
    "room_full": RefusalCodes(4429, 429),
    "rate_limited": RefusalCodes(4429, 429),
    "too_many_connections": RefusalCodes(4429, 429),
    "too_many_subscriptions": RefusalCodes(4429, 429),
}

# Of connections that break HTTP or WebSocket, or are too slow. These are no Refusal.
CONNECTION_CODES = (
    "bad_request",
    "bad_handshake",
    "bad_frame",
    "not_found",
    "upgrade_required",
    "headers_too_large",
    "request_timeout",
    "slow_reader",
)


class Refusal(Exception):
    """A client is turned away. The code, a key of REFUSAL_CODES, tells it whether to come back."""

    # Set by whoever has authenticated the request, which saves doing so again for its note.
    viewer: str | None = None

    def __init__(
        self,
        code: str,
        message: str,
        *,
        retry_after: int | None = None,
        subject: dict[str, object] | None = None,
        detail: str | None = None,
    ) -> None:
        """`subject` says which `room`, `glob` or `viewers` is refused, of several asked for.

        For a kick it may hold the operator's `reason`. `detail` is what the operator is told, where
        that is more than the client's `message`.
        """
        super().__init__(message)
        self.code = code
        self.message = message
        self.detail = detail or message
        self.retry_after = retry_after
        self.subject = subject or {}
        self.close_code, self.http_status = REFUSAL_CODES[code]

    def about(self, **subject: object) -> "Refusal":
        return Refusal(
            self.code,
            self.message,
            retry_after=self.retry_after,
            subject=subject,
            detail=self.detail,
        )
