"""Results as a JSON document, and that document as tables."""

import platform
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from loadtest.bench.results import LABELS, TABLES, Results
from loadtest.bench.setup import OURS
from loadtest.swarm import CROWD_LIMIT

Document = dict[str, Any]

FULL_CORE = 0.95
SERVER_NAMES = {
    "release": "last release",
    "centrifuge": "Centrifuge",
    "bun-redis": "Bun with Redis",
    "c": "C send() loop",
    "bun": "Bun",
    "socket.io": "Socket.IO",
}


def document(results: Results, setup: Mapping[str, Any], problems: Sequence[str]) -> Document:
    figures = {
        figure: {
            server: {
                "median": statistics.median(values),
                "min": min(values),
                "max": max(values),
                "rounds": values,
                "ours_over_this": _ratio(results.median(figure, OURS), statistics.median(values)),
            }
            for server, values in results.samples[figure].items()
        }
        for figure in LABELS
        if figure in results.samples
    }
    return {
        **setup,
        "figures": figures,
        "notes": [*_limits(results), *_refusals(results)],
        "problems": list(problems),
    }


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return (
        f"{psutil.cpu_count()} cores of {models[0] if models else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    )


def text(report: Document) -> str:
    """Markdown."""
    versions = "; ".join(f"{name} {version}" for name, version in report["versions"].items())
    parts = [
        f"{report['viewers']:,} viewers, {report['rounds']} round(s), {report['hardware']}",
        versions,
        "Each cell is a median, its range, and after × the median of presence-ws divided by it.",
        *(_figures(heading, labels, report) for heading, labels in TABLES.items()),
        "\n".join([*report["notes"], *report["problems"]]),
    ]
    return "\n\n".join(filter(None, parts))


def _figures(heading: str, labels: Mapping[str, str], report: Document) -> str:
    figures = {name: report["figures"][name] for name in labels if name in report["figures"]}
    servers = list(dict.fromkeys(server for cells in figures.values() for server in cells))
    rows = [
        [labels[name], *(_cell(cells.get(server), server) for server in servers)]
        for name, cells in figures.items()
    ]
    return _table([heading, *(SERVER_NAMES.get(server, server) for server in servers)], rows)


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _ratio(ours: float | None, theirs: float) -> float | None:
    return round(ours / theirs, 3) if ours is not None and theirs else None


def _limits(results: Results) -> Iterator[str]:
    for server in results.servers("push_us"):
        if (results.median("steady_share", server) or 0) > FULL_CORE:
            yield f"{server}: a steady flow filled the core, so work may be missing from its cost."
        share = _ratio(
            results.median("crowd_frame_us", server), results.median("push_us", server) or 0
        )
        if share and share > CROWD_LIMIT:
            yield f"{server}: the crowd was about as slow as the server, so it may limit delay."


def _refusals(results: Results) -> Iterator[str]:
    """A median of 0 would hide those of one round."""
    for figure, servers in results.samples.items():
        for server, rounds in servers.items():
            if figure.endswith("_shed") and any(rounds):
                each = ", ".join(map(number, rounds))
                yield f"{server}: {LABELS[figure]}: {each}. The figures include their cost."


def _cell(cell: Mapping[str, Any] | None, server: str) -> str:
    if cell is None:
        return ""
    parts = [number(cell["median"])]
    if len(cell["rounds"]) > 1:
        parts.append(f"({number(cell['min'])} to {number(cell['max'])})")
    if server != OURS and cell["ours_over_this"] is not None:
        parts.append(f"×{number(cell['ours_over_this'])}")
    return " ".join(parts)


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Valid Markdown that also lines up in a terminal."""
    if not rows:
        return ""
    widths = [max(3, *map(len, column)) for column in zip(head, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (head, rule, *rows)
    )
