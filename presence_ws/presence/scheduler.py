"""Decides when each group is called, and knows how far behind the node is. Times are seconds.

Calls start in rounds, within a window of work in flight, and the group that has waited longest goes
first. Whatever waits meanwhile shares the next call, so a busy node or a slow Redis makes larger
batches with no further rule. A renewal waits for nothing. If that is still not enough, the delay
grows, and the node sheds newcomers and then says so.

Waits end at round times, the same for all groups. Their calls then go in one write, which wakes
the node and Redis once for all of them.
"""

import math
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from presence_ws.presence.outbox import BATCH

# After a round, the next waits this long for each call in it. A call costs the node and Redis half
# a millisecond however small it is, and this keeps that to an eighth of a core. A full batch does
# not wait, since it can grow no more.
LEAST_GAP = 0.004
# Changes in flight. With two batches Redis has the next one while an answer travels. More would
# only lengthen the queue in Redis behind which other nodes' renewals wait.
WINDOW = 2 * BATCH
# A figure may be 5 s old before it must be marked. Other nodes take up to 2 s to hear of a delay.
STALE_AFTER = 3.0
# Both are below STALE_AFTER, so that shedding normally keeps those inside from being marked.
SHED_NEWCOMERS, SHED_RECONNECTS = 1.0, 2.5

NEVER = math.inf
_DUE, _RENEWAL_DUE, _OWED_SINCE = map(attrgetter, ("due", "renewal_due", "owed_since"))


class Call(NamedTuple):
    group: int
    renew_only: bool  # the window is full, so it carries no changes


class _Checkpoint(NamedTuple):
    """All that waited at this time is applied once the group has answered so many calls."""

    at: float
    calls: int


class _GroupState:
    __slots__ = (
        "answered",
        "checkpoints",
        "due",
        "failing",
        "group",
        "hurried",
        "in_flight",
        "is_frequent",
        "owed_since",
        "renewal_due",
        "worked_at",
    )

    def __init__(self, group: int) -> None:
        self.group = group
        self.renewal_due = NEVER
        self.due = NEVER  # when work that no call has taken should go
        self.hurried = False
        self.is_frequent = False  # if not, the gap that was asked for bounds its calls already
        self.failing = False
        self.worked_at = -NEVER  # when the last call that was more than a renewal began
        self.in_flight: int | None = None  # the call's share of the window
        self.owed_since = NEVER  # when the oldest work was due that calls have yet to finish
        self.answered = 0
        self.checkpoints: deque[_Checkpoint] = deque()


class CallScheduler:
    def __init__(self, groups: int, renewal: float, phase: float = 0) -> None:
        """Round times are counted from `phase`, so that nodes can differ in them."""
        self._renewal = renewal
        self._phase = phase
        self._groups = [_GroupState(group) for group in range(groups)]
        self._in_flight = 0
        self._gap_ends = -NEVER

    def _next_round_time(self, after: float, period: float) -> float:
        if not period or after == -NEVER:
            return after
        # Rounded, or a time that is round itself could come out as just before one.
        periods = math.floor(round((after - self._phase) / period, 6))
        return self._phase + (periods + 1) * period

    def start(self, now: float) -> None:
        """Call this once the leases are open."""
        for state in self._groups:
            state.renewal_due = self._next_round_time(now, self._renewal)

    def want(self, group: int, at: float, gap: float = 0) -> bool:
        """Ask for a call at `at`, but only one in each `gap`. True if that is sooner."""
        state = self._groups[group]
        state.is_frequent |= gap < LEAST_GAP * len(self._groups)
        if at >= state.due:
            return False
        due = max(at, self._next_round_time(state.worked_at, gap))
        is_sooner, state.due = due < state.due, min(due, state.due)
        return is_sooner

    def hurry(self, group: int, now: float, gap: float = 0) -> None:
        """Ask for a call that waits for its own `gap`, but not for the least gap."""
        self.want(group, now, gap)
        self._groups[group].hurried = True

    def renew_by(self, group: int, at: float) -> None:
        """Ask for a call that does not wait for the window either, though it may carry nothing."""
        state = self._groups[group]
        state.renewal_due = min(state.renewal_due, at)

    def next_round(self, now: float, waiting: Callable[[int], int]) -> tuple[list[Call], float]:
        """The calls to begin now, and when to ask again. `waiting` is a group's longest queue."""
        calls, ask_at, gap_ends = [], NEVER, self._gap_ends
        for state in sorted(self._groups, key=_DUE):
            if state.in_flight is not None:
                continue
            has_room = self._in_flight < WINDOW
            due = state.due if has_room and not state.failing else NEVER
            if due <= now < gap_ends and not state.hurried and waiting(state.group) < BATCH:
                due = gap_ends
            if due <= now or state.renewal_due <= now:
                renew_only = not has_room and not state.failing
                # A call that passes the gap does not prolong it, or the rest would never get in.
                if gap_ends <= now and due <= now and state.is_frequent:
                    self._gap_ends = max(self._gap_ends, now) + LEAST_GAP
                calls.append(self._begin(Call(state.group, renew_only), now, waiting(state.group)))
            else:
                ask_at = min(ask_at, due, state.renewal_due)
        return calls, ask_at

    def _begin(self, call: Call, now: float, waiting: int) -> Call:
        state = self._groups[call.group]
        state.owed_since = min(state.owed_since, state.renewal_due)
        state.renewal_due = self._next_round_time(now, self._renewal)
        # A group that does not answer must not take up the window of those that do.
        state.in_flight = 0 if call.renew_only or state.failing else min(waiting, BATCH)
        self._in_flight += state.in_flight
        if call.renew_only:
            return call
        if waiting or state.due <= now:
            state.worked_at = now
        state.owed_since, state.due = min(state.owed_since, state.due), NEVER
        state.hurried = state.is_frequent = False
        if not state.failing:
            calls = state.answered + max(1, math.ceil(waiting / BATCH))
            state.checkpoints.append(_Checkpoint(now, calls))
        return call

    def on_answer(self, group: int, now: float, *, took_batch: bool, work_left: bool) -> None:
        """`took_batch` is false if the call only renewed, opened a lease or repeated a batch."""
        state = self._end(group)
        state.failing = False
        state.answered += took_batch
        checkpoints = state.checkpoints
        if not work_left or (checkpoints and checkpoints[-1].calls <= state.answered):
            checkpoints.clear()
            state.owed_since = NEVER
        elif not checkpoints and state.due <= state.owed_since:
            state.owed_since = NEVER
        else:
            while checkpoints and checkpoints[0].calls <= state.answered:
                state.owed_since = checkpoints.popleft().at
            self.want(group, now)

    def on_failure(self, group: int, retry_at: float) -> None:
        state = self._end(group)
        state.failing, state.renewal_due = True, retry_at
        state.checkpoints.clear()

    def delay(self, group: int, now: float) -> float:
        """How long ago the oldest work was due that Redis has not confirmed."""
        state = self._groups[group]
        return max(0.0, now - min(state.owed_since, state.due, state.renewal_due))

    def longest_delay(self, now: float) -> float:
        """Of any group."""
        times = (min(map(field, self._groups)) for field in (_OWED_SINCE, _DUE, _RENEWAL_DUE))
        return max(0.0, now - float(min(times)))

    def backlog_delay(self, now: float, waiting: Callable[[int], int]) -> float:
        """The delay that a newcomer would add to: of work that waits for more than one answer.

        A group that is failing, or slow with little to do, is no better for turning anybody away.
        """
        is_full = self._in_flight >= WINDOW
        delays = (
            self.delay(group, now)
            for group, state in enumerate(self._groups)
            if not state.failing and (is_full or waiting(group) > BATCH)
        )
        return max(delays, default=0.0)

    def _end(self, group: int) -> _GroupState:
        state = self._groups[group]
        self._in_flight -= state.in_flight or 0
        state.in_flight = None
        return state
