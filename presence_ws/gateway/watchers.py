"""What a shared socket follows without entering a room. A feature has a watcher for each kind."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from presence_ws.core.errors import Refusal
from presence_ws.gateway.costs import MAX_WATCHED_VIEWERS
from presence_ws.gateway.message_types import MessageType, OpenPage
from presence_ws.gateway.messages import BadMessage, Fields

# Against the rate of messages, a list counts once more for so many names.
NAMES_PER_MESSAGE = 50
# And once more for so many errors, each of which costs several names' work.
ERRORS_PER_MESSAGE = 10


class PageWatcher(Protocol):
    """A new watch opens before the one that it replaces ends, so what both name stays known."""

    def recheck(self) -> list[Refusal]:
        """End what the viewer may no longer watch, as after a fresh token or a ban."""

    def on_writable(self) -> None: ...

    def close(self) -> None: ...

    def needs_token(self) -> bool:
        return False

    def on_token_expired(self) -> None:
        return None


class NameWatcher(PageWatcher, Protocol):
    def ask(self, names: list[str]) -> list[Refusal]:
        """Replace the list. Returns the refusals of parts of it, and raises one of the whole."""


W = TypeVar("W", bound=PageWatcher)


class SharedPage(OpenPage, Protocol):
    def watcher(self, make: Callable[[OpenPage], W]) -> W:
        """The socket's own, which is made on first use."""

    def watch_expiry(self) -> None: ...


def name_list_type(
    name: str, field: str, make: Callable[[OpenPage], NameWatcher]
) -> MessageType[SharedPage, list[str]]:
    """A message whose `field` replaces a list of watched names."""

    def parse(fields: Fields) -> list[str]:
        """Names stay unchecked: a bad one does not refuse the others."""
        values = fields.get(field)
        if not isinstance(values, list) or not set(map(type, values)) <= {str, int}:
            raise BadMessage(f"{field} must be a list of strings")
        return list(dict.fromkeys(map(str, values)))

    def handle(page: SharedPage, names: list[str]) -> None:
        # A longer list is refused unread.
        page.socket.spend(min(len(names), MAX_WATCHED_VIEWERS) / NAMES_PER_MESSAGE)
        if not page.socket.is_open:
            return
        refusals = page.watcher(make).ask(names)
        page.watch_expiry()
        page.socket.spend(len(refusals) / ERRORS_PER_MESSAGE)
        if refusals:
            errors = [page.noted_error(each, {"request": name}) for each in refusals]
            page.socket.send(b"".join(errors))

    return MessageType(name, parse, handle, shared_only=True)


def lacking(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(others)
    return [name for name in names if name not in known]


def too_many(limit: str, **subject: object) -> Refusal:
    return Refusal("too_many_subscriptions", f"a socket may watch {limit}", subject=subject)
