"""What one load did to the node and its pages, and whether that is allowed."""

from dataclasses import dataclass

from loadtest.crowd.band import BandVerdict
from loadtest.overload.loads import CLOSED_WITHIN, LoadOutcome
from loadtest.overload.page import DEFAULTS

LONGEST_SILENCE = DEFAULTS.ping_interval + 2
EXACT_WITHIN = 15


@dataclass(frozen=True)
class OverloadResult:
    name: str
    pages: int
    connections: int
    load: LoadOutcome
    watchdogs: int
    longest_silence: float
    # Sockets of pages that were inside, apart from those that the load has to close.
    drops: dict[str, int]
    counts: BandVerdict
    full_megabytes: float
    peak_megabytes: float
    most_megabytes: float
    # None if they never were.
    exact_after: float | None
    inexact: list[str]
    refusals: dict[str, int]
    first_count_timeouts: int
    fallbacks: int
    longest_crowd_lag: float
    node_failed: bool

    def checks(self) -> list[tuple[str, bool, str]]:
        """What must hold, whether it did, and what was seen."""
        exact = "; ".join(self.inexact) or f"after {self.exact_after} s"
        checks = [
            ("no watchdog fires", not self.watchdogs, f"{self.watchdogs:,} fired"),
            (
                f"no page is silent for over {LONGEST_SILENCE:g} s",
                self.longest_silence <= LONGEST_SILENCE,
                f"at most {self.longest_silence} s",
            ),
            ("no page inside is dropped", not self.drops, _listed(self.drops)),
            ("no count is wrong and unmarked", not self.counts.wrong, str(self.counts)),
            (
                f"memory stays under {self.most_megabytes:,.0f} MB",
                self.peak_megabytes <= self.most_megabytes,
                f"{self.full_megabytes:,.0f} MB when full, at most {self.peak_megabytes:,.0f} MB",
            ),
            (
                f"counts are exact within {EXACT_WITHIN} s of the end",
                self.exact_after is not None and self.exact_after <= EXACT_WITHIN,
                exact,
            ),
            ("the node runs, with no traceback", not self.node_failed, ""),
        ]
        if (left_open := self.load.non_readers_left_open) is not None:
            aim = f"clients that do not read are closed within {CLOSED_WITHIN} s"
            checks.append((aim, not left_open, f"{left_open:,} still open"))
        return checks

    @property
    def failed(self) -> list[str]:
        return [aim for aim, holds, _ in self.checks() if not holds]

    def __str__(self) -> str:
        title = f"{self.name}: {self.pages:,} pages"
        if self.connections:
            title += f", {self.connections:,} HTTP connections"
        if self.load.churn_per_second is not None:
            title += f", {self.load.churn_per_second:,} replaced a second"
        rows = [
            ("ok" if holds else "FAILED", f"{aim}: {seen}" if seen else aim)
            for aim, holds, seen in self.checks()
        ]
        rows += [
            ("refusals", _listed(self.refusals)),
            (
                "pages",
                f"{self.first_count_timeouts:,} waits for a first count timed out, "
                f"{self.fallbacks:,} fell back to heartbeats; "
                f"the crowd lagged by at most {self.longest_crowd_lag} s",
            ),
        ]
        if self.load.http_answers:
            rows.append(("HTTP", _listed(self.load.http_answers)))
        return "\n".join([title, *(f"  {label:<10}{text}" for label, text in rows)])


def _listed(causes: dict[str, int]) -> str:
    return ", ".join(f"{times:,} × {cause}" for cause, times in sorted(causes.items())) or "none"
