"""The entries that make a user a member (members.lua), and restoring them after a loss.

`info` and `state` are JSON text, and stay text until they are put into a message. Each has the time
at which its page got it, on Redis's clock, and the latest shows. So a page that sends its copy
again after a reconnect does not undo a newer one.
"""

import re
from collections.abc import Sequence
from typing import Any

from presence_ws.core.globs import matcher
from presence_ws.core.ids import NO_ROOM, is_guest, shard_of
from presence_ws.gateway.request import Info
from presence_ws.presence.beats import Beater
from presence_ws.presence.connection import Connection, Entries
from presence_ws.presence.entries import values_in
from presence_ws.presence.follower import Follower, Group
from presence_ws.presence.query import score
from presence_ws.presence.sync import Sync

INFO, STATE = "i", "s"
# Seconds. Dates are compared as text, so they must all have the same number of digits.
OLDEST = 365 * 86_400
_WRITTEN = {letter: re.compile(f"\t{letter}([^\t\n]*)") for letter in (INFO, STATE)}


def newest(record: str, letter: str) -> str | None:
    """The JSON of the latest such entry."""
    written = _WRITTEN[letter].findall(record)
    return (max(written).partition(" ")[2] or None) if written else None


class Memberships(Follower):
    """It follows the users whom several nodes hold, each of which must be able to restore them."""

    kind = INFO

    def __init__(self, sync: Sync) -> None:
        self._sync = sync
        self._registry = sync.registry
        self._shows = matcher(tuple(sync.store.settings.members_room))
        self._written_at = 0
        self._unread: set[str] = set()  # A read is dropped if its call fails.
        sync.follow(self)

    def _dated(self, letter: str, text: str, age: float) -> str:
        # Within one millisecond, the later write still wins.
        now = self._sync.store.now() * 1000
        self._written_at = max(self._written_at + 1, now)
        return f"{letter}{self._written_at - round(min(age, OLDEST) * 1_000_000)} {text}"

    def _newest_info(self, room: str, user: str, info: Info | None) -> str:
        """All of their connections keep it, since any may outlast the one that brings it."""
        own = self._registry.connections(room, user)
        entry = max([f"{INFO}0", *((each.entries or {}).get(INFO, "") for each in own)])
        if info:
            entry = max(entry, self._dated(INFO, *info))
            for each in own:
                each.entries = (each.entries or {}) | {INFO: entry}
        return entry

    def _is_member(self, room: str, viewer: str) -> bool:
        return room != NO_ROOM and not is_guest(viewer) and bool(self._shows(room))

    def entries_for(self, room: str, viewer: str, info: Info | None) -> Entries:
        """For a new connection."""
        if not self._is_member(room, viewer):
            return {}
        return {INFO: self._newest_info(room, viewer, info)}

    def entries_for_beat(self, room: str, viewer: str, tab: str, info: Info | None) -> Entries:
        """`info` is not dated anew at each beat, or two devices with different tokens would take
        turns."""
        if not self._is_member(room, viewer):
            return {}
        beater = self._registry.beats.get(room, viewer)
        last = beater and tab in beater.tabs and (beater.tabs[tab].beat.entries or {}).get(INFO)
        if last and last.partition(" ")[2] == (info.text if info else ""):
            return {INFO: last}
        return self.entries_for(room, viewer, info)

    def set_info(self, connection: Connection, info: Info | None) -> None:
        """From a fresh token. One with no `info`, or the same, leaves the old one."""
        shown = (connection.entries or {}).get(INFO)
        if info and shown and shown.partition(" ")[2] != info.text:
            entry = self._newest_info(connection.room, connection.viewer, info)
            self._registry.set_entry(connection, INFO, entry)

    def set_state(self, connection: Connection, state: str, age: float = 0) -> bool:
        """False, with nothing done, unless the connection makes its viewer a member."""
        if INFO not in (connection.entries or ()):
            return False
        self._registry.set_entry(connection, STATE, self._dated(STATE, state, age))
        return True

    def state_entry(self, state: str, age: float) -> Entries:
        """For a member's heartbeat."""
        return {STATE: self._dated(STATE, state, age)}

    def on_changed(self, group: Group, names: Sequence[str]) -> None:
        for name in names:
            room, _, user = name.partition("\n")
            if self._registry.connections(room, user) or self._registry.beats.get(room, user):
                self._unread.add(name)
                group.read(self, name)
            else:
                self._unread.discard(name)

    on_hint = on_changed

    def read_all(self, group: Group) -> None:
        own = [name for name in self._unread if shard_of(name.partition("\n")[0]) in group.shards]
        self.on_changed(group, own)

    def on_value(self, group: Group, name: str, argument: Any, value: Any) -> None:
        self._unread.discard(name)
        if not value:
            return
        room, _, user = name.partition("\n")
        info = INFO + max(values_in(value[1], INFO), default="0")
        place, beater = score(value[0]) // 1000, self._registry.beats.get(room, user)
        holders: list[Connection | Beater] = [beater] if beater else []
        for holder in (*holders, *self._registry.connections(room, user)):
            entries = holder.entries or {}
            # A refill may not have brought back their earliest place yet.
            if group.trust.is_whole or place < (holder.place or holder.since):
                holder.place = place
            holder.entries = entries | {INFO: max(info, entries.get(INFO, ""))}
