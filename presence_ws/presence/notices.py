"""What Redis says when it has edited a node's share of a record, as lua/lib/browsers.lua does."""

from collections.abc import Callable, Sequence

from presence_ws.presence.follower import Follower, Group

SIGNED_IN, SIGNED_OUT, COVERED, UNCOVERED, SOUGHT = "c", "w", "v", "g", "?"


class Notices(Follower):
    """A notice is a change whose name says it all: some fields, with newlines between."""

    def __init__(self, kind: str, act: Callable[..., None]) -> None:
        self.kind = kind
        self._act = act

    def on_changed(self, group: Group, names: Sequence[str]) -> None:
        for name in names:
            self._act(*name.split("\n"))
