"""The heartbeats of viewers with no socket, as one node has them for one shard.

A viewer's beats in a room are one hold, however many tabs send them. Tabs may reach different
nodes, so it is Redis that knows when the last has gone (tabs.lua).
"""

import math
from collections import OrderedDict
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from presence_ws.features.members.pages import HeldMember

MAX_BEATS = 100_000
# These two are also in tabs.lua.
MAX_TABS = 16
# Seconds after a tab's goodbye in which its beats are taken to have been sent before it.
GOODBYE_WINS = 10.0

_WEIGHT = attrgetter("weight")


class Beat(NamedTuple):
    weight: int  # zero says goodbye
    ends: float
    address: str | None  # set if the beat may be a page view
    tab: str = ""
    then_goodbye: bool = False

    def followed_by(self, later: "Beat") -> "Beat":
        # Send both a beat and the goodbye after it. The beat may have reached the hold's other
        # shard already, and the two sides must agree.
        if self.weight and not later.weight:
            return self._replace(ends=later.ends, then_goodbye=True)
        return later._replace(address=self.address or later.address)


class Beater:
    """One hold's latest beats, to be sent again if Redis loses them."""

    __slots__ = ("ends", "is_restoring", "member", "tabs")

    def __init__(self) -> None:
        self.tabs: dict[str, Beat] = {}
        self.ends = 0.0  # of the latest, even if that was a goodbye
        self.member: HeldMember | None = None
        # They may have left through another node since this one learned their place and state.
        # So those are sent only when Redis has lost them.
        self.is_restoring = False

    def live_beats(self) -> list[Beat]:
        return [beat for beat in self.tabs.values() if beat.weight]


def _put(tabs: dict[str, Beat], beat: Beat) -> None:
    tabs[beat.tab] = beat
    if len(tabs) > MAX_TABS:
        del tabs[min(tabs.values(), key=lambda each: (each.weight > 0, each.ends)).tab]


class Beats:
    def __init__(self) -> None:
        self.unsent: dict[str, dict[str, Beat]] = {}  # hold -> tab -> beat
        self._beaters: OrderedDict[str, Beater] = OrderedDict()  # the first ends first
        self._expired_at = -math.inf

    def is_beating(self, hold: str) -> bool:
        beater = self._beaters.get(hold)
        return beater is not None and any(map(_WEIGHT, beater.tabs.values()))

    def holds_ending(self, ending: str) -> list[str]:
        return [hold for hold in self._beaters if hold.endswith(ending) and self.is_beating(hold)]

    def ends(self) -> dict[str, float]:
        """Until when each hold lasts."""
        return {
            hold: max(beat.ends for beat in live)
            for hold, beater in self._beaters.items()
            if (live := beater.live_beats())
        }

    def is_late(self, hold: str, beat: Beat) -> bool:
        """Whether its tab's goodbye has overtaken it."""
        last = self._beaters[hold].tabs.get(beat.tab) if hold in self._beaters else None
        if last is None or last.weight or not beat.weight:
            return False
        return beat.ends < last.ends + GOODBYE_WINS

    def add(self, hold: str, beat: Beat) -> Beater:
        beater = self._beaters.pop(hold, None) or Beater()
        beater.ends = beat.ends
        if beater.tabs:
            beater.tabs = {tab: b for tab, b in beater.tabs.items() if b.ends > self._expired_at}
        if beat.weight or beat.tab:
            _put(beater.tabs, beat)
        else:
            beater.tabs.pop(beat.tab, None)
        if beater.tabs:
            self._beaters[hold] = beater
            if len(self._beaters) > MAX_BEATS:
                self._beaters.popitem(last=False)
        if hold in self.unsent or len(self.unsent) < MAX_BEATS:
            tabs = self.unsent.setdefault(hold, {})
            _put(tabs, tabs[beat.tab].followed_by(beat) if beat.tab in tabs else beat)
        return beater

    def forget(self, hold: str) -> None:
        self.unsent.pop(hold, None)
        self._beaters.pop(hold, None)

    def expire(self, now: float) -> None:
        self._expired_at = now
        while self._beaters and next(iter(self._beaters.values())).ends <= now:
            self._beaters.popitem(last=False)

    def take(self, now: float, limit: int) -> tuple[list[tuple[Any, ...]], list[dict[str, Any]]]:
        """Rows for holds.beat in holds.lua, and rows for the members among them."""
        rows, member_rows = [], []
        for hold in list(islice(self.unsent, limit)):
            for weight, ends, address, tab, then_goodbye in self.unsent.pop(hold).values():
                if ends > now:
                    rest = (round((ends - now) * 1000), address is not None and address)
                    for each in (weight, 0) if then_goodbye else (weight,):
                        rows.append((hold, each, *rest, tab) if tab else (hold, each, *rest))
            if (beater := self._beaters.get(hold)) and beater.member:
                member_rows.append(beater.member.row(hold, whole=beater.is_restoring))
        return rows, member_rows

    def put_back(self, row: tuple[Any, ...], sent_at: float) -> None:
        hold, weight, lasts, address, *tab = row
        beat = Beat(weight, sent_at + lasts / 1000, None if address is False else address, *tab)
        tabs = self.unsent.setdefault(hold, {})
        _put(tabs, beat.followed_by(tabs[beat.tab]) if beat.tab in tabs else beat)

    def resend(self) -> None:
        for hold, beater in self._beaters.items():
            for beat in beater.live_beats():
                beater.is_restoring = True
                # A viewer who was present all along makes no new page view.
                tabs = self.unsent.setdefault(hold, {})
                tabs.setdefault(beat.tab, beat._replace(address=None))

    def confirm_member(self, hold: str) -> None:
        if beater := self._beaters.get(hold):
            beater.is_restoring = False

    def adopt_member(self, hold: str, stored: dict[str, Any]) -> None:
        if (beater := self._beaters.get(hold)) and beater.member and not beater.is_restoring:
            beater.member.adopt(stored)
