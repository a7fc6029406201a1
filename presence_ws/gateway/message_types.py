"""The table of what a viewer may say on an open socket.

A feature gives each of its types a parser and a handler, and endpoints/hub.py lists them.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from presence_ws.core.errors import Refusal
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.holdings import Client
from presence_ws.gateway.messages import BadMessage, Fields, parse_object
from presence_ws.presence.subscriptions import Subscription
from presence_ws.transport.websocket import WebSocketConnection

# The rest of a command that has to wait, if any. Later messages then wait for it.
Rest = Awaitable[None] | None

P = TypeVar("P")
C = TypeVar("C")


class OpenPage(Protocol):
    """A viewer's socket of either kind, as a handler sees it."""

    socket: WebSocketConnection
    client: Client

    def who(self) -> Identity: ...

    def noted_error(self, error: Refusal | BadMessage, subject: Fields) -> bytes:
        """The frame of an error after which the socket stays open. This notes a refusal."""

    def joined(self, room: str) -> Subscription:
        """Raises BadMessage if the socket is not in that room."""


@dataclass(frozen=True)
class MessageType(Generic[P, C]):
    """Both functions may raise BadMessage or Refusal, which the sender is then told."""

    name: str
    parse: Callable[[Fields], C]  # has no effect, and authorises nothing
    handle: Callable[[P, C], Rest]
    subject: tuple[str, ...] = ()  # the fields that an error about it repeats
    shared_only: bool = False  # A room's own socket does not take it.


class Received(NamedTuple):
    handle: Callable[[Any, Any], Rest]
    command: Any
    subject: Fields  # what an error about it says, so that the sender can tell which it was
    size: int


class MessageTypes:
    def __init__(self) -> None:
        self._shared: dict[str, MessageType[Any, Any]] = {}
        self._in_room: dict[str, MessageType[Any, Any]] = {}

    def add(self, *types: MessageType[Any, Any]) -> None:
        self._shared |= {each.name: each for each in types}
        self._in_room |= {each.name: each for each in types if not each.shared_only}

    def parse(self, message: str | bytes, own_room: str | None) -> Received:
        """On a room's own socket, every message is about `own_room`."""
        types, subject = self._in_room if own_room else self._shared, Fields()
        try:
            if not isinstance(message, str):
                raise BadMessage("messages are JSON text, not binary")
            fields = parse_object(message)
            name = fields.get("type")
            if not isinstance(name, str) or not (kind := types.get(name)):
                raise BadMessage(f"type must be one of: {', '.join(types)}")
            if own_room:
                fields["room"] = own_room
            subject["request"] = name
            for field in kind.subject:
                if isinstance(fields.get(field), str):
                    subject[field] = fields[field]
            return Received(kind.handle, kind.parse(fields), subject, len(message))
        except (BadMessage, Refusal) as error:
            # An error is reported in its turn too.
            return Received(_raise, error.with_traceback(None), subject, len(message))


def _raise(page: object, error: Exception) -> None:
    raise error
