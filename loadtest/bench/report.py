"""Results as a JSON document, and that document as tables."""

import platform
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from loadtest.bench.results import LABELS, Results
from loadtest.bench.setup import OURS
from loadtest.bench.targets import TARGETS
from loadtest.swarm import CROWD_LIMIT

Document = dict[str, Any]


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
        "targets": [asdict(target.judge(results)) for target in TARGETS],
        "notes": [*_crowd_limits(results), *_refusals(results)],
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
    figures = report["figures"]
    shared = {name: cells for name, cells in figures.items() if list(cells) != [OURS]}
    servers = list(dict.fromkeys(server for cells in shared.values() for server in cells))
    compared = [
        [LABELS[name], *(_cell(cells.get(server), server) for server in servers)]
        for name, cells in shared.items()
    ]
    alone = [
        [LABELS[name], _cell(cells[OURS], OURS)]
        for name, cells in figures.items()
        if name not in shared
    ]
    judged = [
        [each["target"], number(each["limit"]), number(each["value"]), each["verdict"]]
        for each in report["targets"]
    ]
    versions = "; ".join(f"{name} {version}" for name, version in report["versions"].items())
    parts = [
        f"{report['viewers']:,} viewers, {report['rounds']} round(s), {report['hardware']}",
        versions,
        _table(["median (range), ours ÷ theirs", *servers], compared),
        _table(["median (range)", OURS], alone),
        _table(["target", "at most", "measured", ""], judged),
        "\n".join([*report["notes"], *report["problems"]]),
    ]
    return "\n\n".join(filter(None, parts))


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _ratio(ours: float | None, theirs: float) -> float | None:
    return round(ours / theirs, 3) if ours is not None and theirs else None


def _crowd_limits(results: Results) -> Iterator[str]:
    for server in results.servers("push_us"):
        if (results.median("crowd_fill_share", server) or 0) > CROWD_LIMIT:
            yield f"{server}: the crowd, not the server, limited joins a second."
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
