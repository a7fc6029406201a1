"""What each client makes the node keep beyond its sockets, and the limits on that.

A client is what the limits count by: a user, an address, or None for all exempt addresses together.
Sizes are estimates in bytes, on the high side.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from presence_ws.core.errors import Refusal


class ListRule:
    """A list that is asked for by a rule and not by names, such as a ranking. It is hashable."""

    def size(self) -> int:
        raise NotImplementedError


K = TypeVar("K")
Client = str | None
Names = tuple[str, ...]
Listed = Names | ListRule

KIB, MIB = 1024, 1024 * 1024
# A room or a user that the node follows, however many ask for it.
NAME_SIZE = KIB
# Each place in a list of rooms, and in a list of users.
LISTED_ROOM, LISTED_USER = 256, 96
# Each joined room. A member also has an `info` and a `state` there.
JOINED_ROOM, JOINED_AS_MEMBER = 512, 1536

# A client may hold this much for each viewer that --max-per-address allows it, and never less
# than a few sockets take at their own limits.
CLIENT_PER_SLOT, CLIENT_LEAST = 24 * KIB, 8 * MIB
# The node's limit grows with its audience.
NODE_LEAST, NODE_PER_SOCKET = 96 * MIB, 32 * KIB
# And with a raised --max-per-address, which could otherwise not be used.
CLIENTS_PER_NODE = 4
# The second half of it is kept for clients that hold no more than this: one page at its limits.
MODEST = 3 * MIB // 2
# Messages may take a third more than either limit, so that whoever is at one can be told so.
WITH_MESSAGES = 4 / 3


class Holdings:
    """Only `check` refuses. So whatever must be kept anyway can always be counted."""

    def __init__(self, max_per_address: int) -> None:
        self.open_sockets: Callable[[], int] = int
        self._client_limit = max(CLIENT_LEAST, CLIENT_PER_SLOT * max_per_address)
        self._node_least = max(NODE_LEAST, CLIENTS_PER_NODE * self._client_limit)
        # A client pays for its names as if it were alone. The node counts each of them once.
        self._held: dict[Client, int] = {}
        self._names: dict[str, int] = {}
        self._rest = 0
        # Who watches each list, and on how many sockets.
        self._lists: dict[Listed, Counter[Client]] = {}

    @property
    def total(self) -> int:
        return len(self._names) * NAME_SIZE + self._rest

    def check(self, client: Client, more: int, stretch: float = 1) -> None:
        """Refuse a client that may not hold so much more, by the limits times `stretch`."""
        if more <= 0:
            return
        held = self._held.get(client, 0) + more
        if client is not None and held > self._client_limit * stretch:
            reason = (
                f"one address or user may have {self._client_limit // MIB} MiB of watches, rooms "
                "and waiting messages on a node (see --max-per-address)"
            )
            raise Refusal("rate_limited", reason, retry_after=30)
        limit = (self._node_least + NODE_PER_SOCKET * self.open_sockets()) * stretch
        if self.total + more > (limit if held <= MODEST else limit / 2):
            reason = "this node has all the watches, rooms and waiting messages that it can hold"
            raise Refusal("node_full", reason, retry_after=30)

    def unknown(self, names: Sequence[str]) -> int:
        """How many of them nobody follows yet."""
        return len(names) - sum(map(self._names.__contains__, names))

    def add_bytes(self, client: Client, size: int) -> None:
        """A negative size gives them back."""
        self._rest += size
        _add(self._held, client, size)

    # Names of a client's own: joined rooms and watched users. `each` is the size of a place.

    def add_names(self, client: Client, names: Sequence[str], each: int) -> None:
        self._count(names, each, 1)
        _add(self._held, client, size_of(names, each))

    def remove_names(self, client: Client, names: Sequence[str], each: int) -> None:
        self._count(names, each, -1)
        _add(self._held, client, -size_of(names, each))

    # Lists of rooms, and rankings. Sockets that watch the same one share it, so a client pays once.

    def growth(self, client: Client, listed: Listed, replaced: Listed = ()) -> int:
        """What the client would hold more, if one of its sockets changed lists."""
        is_new = client not in self._lists.get(listed, ())
        is_freed = listed != replaced and self._lists.get(replaced, Counter())[client] == 1
        return is_new * _list_size(listed) - is_freed * _list_size(replaced)

    def add_list(self, client: Client, listed: Listed) -> None:
        if listed not in self._lists:
            self._lists[listed] = Counter()
            self._count_list(listed, 1)
        watchers = self._lists[listed]
        if client not in watchers:
            _add(self._held, client, _list_size(listed))
        watchers[client] += 1

    def remove_list(self, client: Client, listed: Listed) -> None:
        watchers = self._lists[listed]
        watchers[client] -= 1
        if not watchers[client]:
            del watchers[client]
            _add(self._held, client, -_list_size(listed))
        if not watchers:
            del self._lists[listed]
            self._count_list(listed, -1)

    def _count_list(self, listed: Listed, change: int) -> None:
        if isinstance(listed, ListRule):
            self._rest += change * _list_size(listed)
        else:
            self._count(listed, LISTED_ROOM, change)

    def _count(self, names: Sequence[str], each: int, change: int) -> None:
        self._rest += change * each * len(names)
        for name in names:
            _add(self._names, name, change)


def size_of(names: Sequence[str], each: int) -> int:
    """What a client pays for them."""
    return len(names) * (NAME_SIZE + each)


def _list_size(listed: Listed) -> int:
    return listed.size() if isinstance(listed, ListRule) else size_of(listed, LISTED_ROOM)


def _add(table: dict[K, int], key: K, change: int) -> None:
    if total := table.get(key, 0) + change:
        table[key] = total
    else:
        table.pop(key, None)
