"""When nodes were running, as they told a shard after its outages (silence.lua)."""

from collections.abc import Iterable
from time import monotonic
from typing import NamedTuple

from presence_ws.presence.outage_report import OutageReporter, Periods
from presence_ws.presence.registry import Registry
from presence_ws.presence.store import RENEWALS_PER_LEASE, Store


def outage_reporter_for(store: Store, registry: Registry, shard: int) -> OutageReporter:
    seconds = (store.renewal * RENEWALS_PER_LEASE, store.renewal, store.grace)
    periods = Periods(*(round(each * 1000) for each in seconds))
    return OutageReporter(registry.outboxes, shard, periods, store.now, monotonic)


class Uptime(NamedTuple):
    runs: Iterable[tuple[int, int]]  # starts and ends, in order
    resumed_at: int  # when the shard's latest silence ended
    report_within: int  # nodes that outlived a silence report within this long of its end

    def stopped_at(self, since: int, until: int, longest: int) -> int | None:
        """The start of the first stretch, longer than `longest`, in which no node says it ran."""
        for start, end in self.runs:
            if min(start, until) - since > longest:
                break
            since = max(since, end)
        return since if until - since > longest else None

    def may_grow(self, silent_until: int, now: int) -> bool:
        """Whether nodes may still be about to report on a silence that had ended by then."""
        return 0 <= now - min(silent_until, self.resumed_at or silent_until) < self.report_within
