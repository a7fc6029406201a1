"""A run's sizes, and a figure beside its target."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from loadtest.crowd.findings import FindingsSummary
from loadtest.swarm import SwarmReport

SETTLE_SECONDS = 30


@dataclass(frozen=True)
class PagesSetup:
    scale: float
    seconds: float
    rounds: int
    flags: Sequence[tuple[str, str]]

    def scaled(self, number: int, least: int = 1) -> int:
        return max(least, round(number * self.scale))


@dataclass(frozen=True)
class Measured:
    what: str
    value: float | None  # None if nothing could be timed
    most: float  # the target
    unit: str

    @property
    def is_met(self) -> bool:
        return self.value is not None and self.value <= self.most

    def __str__(self) -> str:
        value = "nothing" if self.value is None else f"{round(self.value, 2):g} {self.unit}"
        target = f"at most {self.most:g} {self.unit}"
        return f"{self.what:<46}{value:<12}{target:<20}{'met' if self.is_met else 'NOT MET'}"


@dataclass
class PagesResult:
    title: str
    measured: list[Measured] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)

    def add_findings(self, name: str, found: FindingsSummary) -> None:
        (self.wrong if found.wrong else self.notes).append(f"{name}: {found}")

    def add_report(self, report: SwarmReport) -> None:
        if not report.exact:
            self.wrong.append(f"last counts: {'; '.join(report.wrong_examples) or 'nobody came'}")
        if report.failures:
            self.wrong.append(f"viewers failed: {report.failures}")
        if report.crowd_was_the_limit:
            self.notes.append("the crowd, not the server, was the limit")
        for name, found in report.subscriptions.items():
            self.add_findings(name, found)

    def __str__(self) -> str:
        lines = [*map(str, self.measured), *self.notes, *(f"WRONG {each}" for each in self.wrong)]
        return "\n  ".join((self.title, *lines))


def in_seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000
