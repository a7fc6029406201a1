"""What a scenario is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import httpx

from loadtest.rig import Server


@dataclass(frozen=True)
class FeatureSetup:
    scale: float
    seconds: float
    flags: Sequence[tuple[str, str]]

    def scaled(self, number: int, least: int = 1) -> int:
        return max(least, round(number * self.scale))


@dataclass
class FeatureResult:
    title: str
    figures: dict[str, str] = field(default_factory=dict)
    checks: dict[str, bool] = field(default_factory=dict)

    def verdicts(self) -> dict[str, bool]:
        return self.checks

    def __str__(self) -> str:
        rows = (f"  {name:<34}{figure}" for name, figure in self.figures.items())
        return "\n".join((self.title, *rows))


def operator_client(node: Server) -> httpx.AsyncClient:
    return httpx.AsyncClient(
        base_url=node.url, headers=node.operator_headers, timeout=60, trust_env=False
    )
