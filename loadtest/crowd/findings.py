"""What the check of one kind of subscription found."""

from dataclasses import dataclass, field

from loadtest.crowd.band import MOST_BEHIND
from loadtest.crowd.delay import percentile_ms

MOST_EXAMPLES = 3


@dataclass
class Findings:
    checked: int = 0
    stale: int = 0
    wrong: int = 0
    examples: list[str] = field(default_factory=list)
    # Seconds from each change until a page, or the last page, showed it.
    delays: list[float] = field(default_factory=list, repr=False)

    def note_wrong(self, example: str, times: int = 1) -> None:
        self.wrong += times
        if len(self.examples) < MOST_EXAMPLES:
            self.examples.append(example)

    def note_delay(self, seconds: float, what: str, *, stale: bool) -> None:
        self.delays.append(seconds)
        if seconds > MOST_BEHIND and not stale:
            self.note_wrong(f"{what} was {seconds:.1f} s behind, and not marked stale")

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.checked + other.checked,
            self.stale + other.stale,
            self.wrong + other.wrong,
            (self.examples + other.examples)[:MOST_EXAMPLES],
            self.delays + other.delays,
        )

    def summary(self) -> "FindingsSummary":
        delays = sorted(self.delays)
        p50, p99, longest = (percentile_ms(delays, percent) for percent in (50, 99, 100))
        return FindingsSummary(
            self.checked, self.stale, self.wrong, self.examples, len(delays), p50, p99, longest
        )


@dataclass(frozen=True)
class FindingsSummary:
    checked: int
    stale: int
    wrong: int
    examples: list[str]
    timed: int
    delay_p50_ms: float | None
    delay_p99_ms: float | None
    longest_delay_ms: float | None

    def __str__(self) -> str:
        text = f"{self.checked:,} checked, {self.stale:,} stale"
        if self.timed:
            text += (
                f"; delay p50 {self.delay_p50_ms:.0f} ms, p99 {self.delay_p99_ms:.0f} ms, "
                f"longest {self.longest_delay_ms:.0f} ms"
            )
        return text + (f"; {self.wrong:,} WRONG: {'; '.join(self.examples)}" if self.wrong else "")
