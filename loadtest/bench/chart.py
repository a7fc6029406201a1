"""Draw the benchmark's JSON as an SVG chart."""

from collections.abc import Iterator, Mapping
from html import escape

from loadtest.bench.report import SERVER_NAMES, Document, number
from loadtest.bench.results import LABELS, VISITS
from loadtest.bench.setup import OURS

FULL_ROOM_PANELS = ("push_us", "last_viewer_p99_ms", "memory_bytes", "redis_idle_commands")
PANELS = {
    **{name: f"{VISITS[name]}: µs a visit" for name in VISITS},
    **{name: LABELS[name] for name in FULL_ROOM_PANELS},
}
NODE_ALONE = "its node alone"
PANEL_WIDTH, NAME_WIDTH, BAR_WIDTH, ROW, MARGIN = 420, 105, 230, 24, 20
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .note { fill: #59636e } .page { fill: #fff }
.bar { fill: #afb8c1 } .ours { fill: #0969da } line { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 } .page { fill: #0d1117 }
  .bar { fill: #545d68 } .ours { fill: #4493f8 } line { stroke: #e6edf3 }
}
"""


def draw(report: Document) -> str:
    panels = {name: report["figures"][name] for name in PANELS if name in report["figures"]}
    if not panels:
        raise ValueError("it has no figures from the visits scenario")
    if alone := report["figures"].get("node_memory_bytes", {}).get(OURS):
        panels["memory_bytes"] = panels["memory_bytes"] | {NODE_ALONE: alone}
    notes = [f"A rush or a full room is {report['viewers']:,} viewers. Shorter is better."]
    if report["rounds"] > 1:
        notes[0] += f" Bars are medians of {report['rounds']} rounds, and lines their range."
    panel_height = (max(map(len, panels.values())) + 2) * ROW
    width = 2 * PANEL_WIDTH + MARGIN
    notes_top = (len(panels) + 1) // 2 * panel_height + MARGIN
    height = notes_top + len(notes) * MARGIN
    shapes = []
    for index, (name, cells) in enumerate(panels.items()):
        x, y = MARGIN + index % 2 * PANEL_WIDTH, MARGIN + index // 2 * panel_height
        shapes += [f'<g transform="translate({x} {y})">', *_panel(PANELS[name], cells), "</g>"]
    for index, note in enumerate(notes):
        y = notes_top + index * MARGIN
        shapes.append(f'<text class="note" x="{MARGIN}" y="{y}">{note}</text>')
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
            f"<title>What a visit and a viewer cost</title><style>{STYLE}</style>",
            f'<rect class="page" width="{width}" height="{height}" rx="8"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(title: str, cells: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    yield f'<text class="title" y="12">{escape(title)}</text>'
    scale = BAR_WIDTH / (max(cell["max"] for cell in cells.values()) or 1)
    ranked = sorted(cells, key=lambda server: cells[server]["median"])
    for row, server in enumerate(ranked, start=1):
        bar, low, high = (max(cells[server][key] * scale, 1) for key in ("median", "min", "max"))
        y = row * ROW
        yield f'<text y="{y + 13}">{escape(SERVER_NAMES.get(server, server))}</text>'
        style = "ours" if server in (OURS, NODE_ALONE) else "bar"
        yield (
            f'<rect class="{style}" x="{NAME_WIDTH}" y="{y}" '
            f'width="{bar:.1f}" height="17" rx="2"/>'
            f'<line x1="{NAME_WIDTH + low:.1f}" x2="{NAME_WIDTH + high:.1f}" '
            f'y1="{y + 8.5}" y2="{y + 8.5}"/>'
        )
        median = number(cells[server]["median"])
        yield f'<text x="{NAME_WIDTH + high + 6:.1f}" y="{y + 13}">{median}</text>'
