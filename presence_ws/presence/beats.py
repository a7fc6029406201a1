"""The heartbeats of viewers with no socket, as one node has them.

A tab's beats may reach any node, so it is Redis that ends them (lua/lib/beats.lua). The node only
passes them on, and keeps the latest to send again if Redis loses them. Times are milliseconds on
Redis's clock.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple, Protocol

from presence_ws.core.ids import NO_ROOM, shard_of
from presence_ws.presence.connection import Entries, encode
from presence_ws.presence.entries import STATUS_LETTERS, WAITING, WAITS_IN, WAS_COVERED
from presence_ws.presence.outbox import Outbox, Row
from presence_ws.presence.waiters import Turn

MAX_BEATERS = 250_000
# These two are also in beats.lua.
MAX_TABS = 64
# After a tab's goodbye, its beats are taken for this long to have been sent before it.
GOODBYE_WINS = 10_000
_WHILE_COVERED: Entries = {WAS_COVERED: WAS_COVERED}


class Beat(NamedTuple):
    room: str
    viewer: str
    tab: str
    status: str  # "offline" says goodbye
    address: str | None = None  # set if the beat may be a page view
    browser: str | None = None  # the guest id that a user's browser gave too
    entries: Entries | None = None
    turn: Turn | None = None  # set if the beat only keeps a place in the room's line


class _Tab(NamedTuple):
    beat: Beat
    since: int
    until: int


class Beater:
    """One viewer's tabs in one room."""

    __slots__ = ("entries", "is_covered", "live_until", "place", "tabs", "turn", "until")

    def __init__(self) -> None:
        self.tabs: dict[str, _Tab] = {}
        self.until = 0
        self.live_until = 0  # of the tabs that have not said goodbye
        self.turn: Turn | None = None  # that of the last beat
        # What Redis has said of them, to be restored after a loss. See Connection.
        self.place = 0
        self.is_covered = False
        self.entries: Entries | None = None

    @property
    def since(self) -> int:
        return min(tab.since for tab in self.tabs.values())

    def live_tabs(self, now: int) -> list[_Tab]:
        return [t for t in self.tabs.values() if t.until > now and t.beat.status != "offline"]


class Reported(Protocol):
    """The beats that a backend reports, which features/heartbeats keeps in a cheaper form."""

    def rooms_of(self, viewer: str, now: int) -> list[str]: ...

    def dismiss(self, room: str, viewer: str) -> None: ...

    def set_covered(self, room: str, guest: str, is_covered: bool, now: int) -> None: ...

    def expire(self, now: int) -> None: ...


class Beats:
    def __init__(
        self, outbox_of: Callable[[str], Outbox], clock: Callable[[], int], grace: int, timeout: int
    ) -> None:
        self._outbox_of = outbox_of
        self._clock = clock
        self._grace = grace
        self._timeout = timeout
        # By room and viewer. The one that beat longest ago is first.
        self._beaters: OrderedDict[tuple[str, str], Beater] = OrderedDict()
        self._rooms: dict[str, list[str]] = {}  # by viewer, so that a kick need not search
        self.reported: Reported | None = None

    def get(self, room: str, viewer: str) -> Beater | None:
        beater = self._beaters.get((room, viewer))
        return beater if beater and beater.live_until > self._clock() else None

    def rooms_of(self, viewer: str) -> list[str]:
        """Those in which the viewer's heartbeats have lately come to this node."""
        own = [room for room in self._rooms.get(viewer, ()) if self.get(room, viewer)]
        reported = self.reported.rooms_of(viewer, self._clock()) if self.reported else ()
        return list(dict.fromkeys((*own, *reported)))

    def is_sent(self, room: str, viewer: str) -> bool:
        beater, unsent = self._beaters.get((room, viewer)), self._outbox_of(room).beats
        return not (beater and any((room, viewer, tab) in unsent for tab in beater.tabs))

    def add(self, beat: Beat) -> bool:
        """True unless this begins the viewer's beating here."""
        room, viewer, tab, status = beat[:4]
        now, key, is_goodbye = self._clock(), (room, viewer), status == "offline"
        beater = self._beaters.get(key) or self._open(key)
        if not is_goodbye:
            # To get in from the line is a new beginning, and so is to be back in it.
            if beater.tabs and (beater.turn is None) != (beat.turn is None):
                self._forget(room, viewer)
                beater = self._open(key)
            beater.turn = beat.turn
        tabs, was_beating, since = beater.tabs, beater.live_until > now, now
        if (last := tabs.get(tab)) and last.until > now:
            if last.beat.status != "offline":
                since = last.since
            elif tab and not is_goodbye:
                return True

        if not was_beating:
            beater.place, beater.entries, beater.is_covered = 0, None, False
        until = now + (GOODBYE_WINS if is_goodbye else self._timeout)
        tabs.pop(tab, None)
        tabs[tab] = _Tab(
            beat if beat.address is None else beat._replace(address=None), since, until
        )
        if len(tabs) > MAX_TABS:
            least = min(tabs.values(), key=lambda t: (t.beat.status != "offline", t.until))
            del tabs[least.beat.tab]
        beater.until = max(beater.until, until)
        if is_goodbye:
            beater.live_until = max((each.until for each in beater.live_tabs(now)), default=0)
        else:
            beater.live_until = max(beater.live_until, until)
        self._beaters.move_to_end(key)

        row: Row = {"since": now, "place": now, "till": now + self._grace if is_goodbye else until}
        if not was_beating:
            row["is_first"] = True
        self._send(beat._replace(entries=_WHILE_COVERED) if beater.is_covered else beat, row, now)
        return was_beating

    def _open(self, key: tuple[str, str]) -> Beater:
        if len(self._beaters) >= MAX_BEATERS:
            self._forget(*next(iter(self._beaters)))
        room, viewer = key
        beater = self._beaters[key] = Beater()
        self._rooms.setdefault(viewer, []).append(room)
        return beater

    def set_covered(self, room: str, guest: str, is_covered: bool) -> None:
        """See Browsers.on_covered."""
        beater, now = self._beaters.get((room, guest)), self._clock()
        if self.reported:
            self.reported.set_covered(room, guest, is_covered, now)
        if beater and beater.is_covered != is_covered:
            beater.is_covered = is_covered
            beater.tabs = {name: tab._replace(since=now) for name, tab in beater.tabs.items()}

    def _send(self, beat: Beat, in_room: Row, now: int, only: Outbox | None = None) -> None:
        """`in_room` comes with the beat's times, and becomes its row."""
        room, viewer, tab, status, address, browser, entries, turn = beat
        in_room["viewer"], in_room["shard"], in_room["tab"] = viewer, shard_of(viewer), tab
        if turn:
            # It holds nobody, so the site only learns where a kick must look.
            if only in (None, outbox := self._outbox_of(room)):
                outbox.beat((room, viewer), in_room | {"share": f"\t{WAITING}{turn.stamp}"}, now)
            if only in (None, outbox := self._outbox_of(viewer)):
                named = {"tab": f"{tab} {room}", "share": f"\t{WAITS_IN}{room}"}
                outbox.beat((NO_ROOM, viewer), in_room | named, now)
            return
        if browser:
            in_room["browser"] = browser
        on_site = in_room.copy()
        on_site["tab"] = f"{tab} {room}"
        if letter := STATUS_LETTERS.get(status):
            on_site["share"] = f"\t{letter}{room}"
            in_room["share"] = encode([letter, *entries.values()]) if entries else f"\t{letter}"
            if address is not None:
                in_room["address"] = address
        else:
            on_site["goodbye"] = in_room["goodbye"] = True

        if room != NO_ROOM and only in (None, outbox := self._outbox_of(room)):
            outbox.beat((room, viewer), in_room, now)
        # The guest's record on the site may be in another group than the user's.
        own = self._outbox_of(viewer)
        if browser and (theirs := self._outbox_of(browser)) is not own:
            if only in (None, theirs):
                theirs.beat((NO_ROOM, viewer), on_site | {"is_browser_only": True}, now)
            del on_site["browser"]
        if only in (None, own):
            own.beat((NO_ROOM, viewer), on_site, now)

    def dismiss(self, room: str, viewer: str) -> None:
        """End the viewer's beats in that room at once, whichever nodes they went to."""
        beater = self._forget(room, viewer)
        if self.reported:
            self.reported.dismiss(room, viewer)
        on_site = self._outbox_of(viewer)
        on_site.note(NO_ROOM, "dismissed", room, viewer)
        if room != NO_ROOM:
            self._outbox_of(room).note(room, "dismissed", room, viewer)
        for tab in beater.tabs if beater else ():
            on_site.beats.pop((NO_ROOM, viewer, f"{tab} {room}"), None)
            self._outbox_of(room).beats.pop((room, viewer, tab), None)

    def _forget(self, room: str, viewer: str) -> Beater | None:
        beater = self._beaters.pop((room, viewer), None)
        if beater:
            self._rooms[viewer].remove(room)
            if not self._rooms[viewer]:
                del self._rooms[viewer]
        return beater

    def expire(self, now: int) -> None:
        if self.reported:
            self.reported.expire(now)
        while self._beaters and next(iter(self._beaters.values())).until <= now:
            self._forget(*next(iter(self._beaters)))

    def resend(self, outbox: Outbox) -> None:
        now = self._clock()
        for beater in self._beaters.values():
            for beat, since, until in beater.live_tabs(now):
                entries = {**(beat.entries or {}), **(beater.entries or {})}
                times = {"since": since, "place": beater.place or since, "till": until}
                if beater.is_covered:
                    entries, times = _WHILE_COVERED, times | {"since": now, "place": now}
                self._send(beat._replace(entries=entries), times, now, outbox)
