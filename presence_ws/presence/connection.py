"""One reason why a node holds a viewer, and the node's share of their record that follows."""

from collections.abc import Sequence

from presence_ws.presence.entries import STATUS_LETTERS

# The share of a viewer who is only online in a room. Redis stores nothing for it but their stamp.
USUAL = ""
MAX_ROOMS_LISTED = 1000
# What features add to a share, by a key of their choice. Of two with one key the greater is sent.
Entries = dict[str, str]


class Connection:
    """A counted socket in one room, or on the site in NO_ROOM, until its grace period is over.

    Times are milliseconds on Redis's clock.
    """

    __slots__ = (
        "browser",
        "covers",
        "entries",
        "has_grace",
        "is_covered",
        "place",
        "room",
        "since",
        "status",
        "until",
        "viewer",
    )

    def __init__(
        self,
        room: str,
        viewer: str,
        status: str,
        since: int,
        browser: str | None,
        entries: Entries | None,
    ) -> None:
        self.room = room
        self.viewer = viewer
        # None once it has closed and another has followed it, whose status is then the viewer's.
        self.status: str | None = status
        # Since when this node has held the viewer in that room, by this connection or earlier ones.
        self.since = since
        self.place = 0  # the time that orders them in the room; Redis may say an earlier one
        self.until = 0  # zero while it is open
        self.has_grace = True
        self.is_covered = False  # of a guest, whom Redis has said that it does not count
        self.browser = browser  # the guest id that a user's browser gave too
        self.covers = False  # that guest has been seen, and must not count beside the user
        self.entries = entries


def encode(entries: Sequence[str]) -> str:
    return "\t" + "\t".join(entries) if entries else ""


def room_share(connections: Sequence[Connection], *, is_away: bool) -> str:
    """For one viewer's connections in one room."""
    merged: Entries = {}
    for connection in connections:
        for key, entry in connection.entries.items() if connection.entries else ():
            merged[key] = max(entry, merged.get(key, ""))
    if not (merged or is_away):
        return USUAL
    status = STATUS_LETTERS["away" if is_away else "online"]
    return encode([f"{status}{connections[0].since}", *merged.values()])


def site_share(connections: Sequence[Connection]) -> str:
    """For all of one viewer's connections."""
    entries = {STATUS_LETTERS[each.status] + each.room for each in connections if each.status}
    # Online ones first, so that the status is right even where the rooms are too many.
    return encode(sorted(entries, reverse=True)[:MAX_ROOMS_LISTED])
