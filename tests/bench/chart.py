"""The README's chart. It has no background, and its colours read on white and on black."""

from collections.abc import Iterator, Mapping
from xml.sax.saxutils import escape

from hits import HOT, RIVALS
from memory import TURNS
from report import Cell, Table

_INK, _OURS, _OTHERS = "#768390", "#1f9d55", "#8c959f"
_WIDTH, _PANEL, _LABELS, _BARS, _STEP = 840, 420, 150, 205, 24
_NAMES = {
    "attached": "gpucache",
    "ipc": "gpucache",
    "paged": "gpucache, paged",
    "expandable": "PyTorch, expandable",
}


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def _panel(
    left: int, top: int, heading: tuple[str, str], row: Mapping[str, Cell], form: str
) -> Iterator[str]:
    bars = {
        name: value
        for name, value in row.items()
        if isinstance(value, float) and (name in _NAMES or name in RIVALS)
    }
    yield _text(left, top + 16, heading[0], 'font-size="15" font-weight="600"')
    yield _text(left, top + 34, heading[1], 'font-size="12"')
    for index, (name, value) in enumerate(sorted(bars.items(), key=lambda bar: bar[1])):
        x, y = left + _LABELS, top + 46 + index * _STEP
        length = _BARS * value / max(bars.values())
        colour = _OTHERS if name in RIVALS else _OURS
        style = "" if name in RIVALS else f'fill="{_OURS}" font-weight="600"'
        yield _text(x - 8, y + 13, _NAMES.get(name, name), f'text-anchor="end" {style}')
        yield f'<rect x="{x}" y="{y}" width="{length:.1f}" height="17" rx="2" fill="{colour}"/>'
        yield _text(x + length + 6, y + 13, form.format(value), style)


def _mean_over_traces(times: Table, sizes: Table) -> dict[str, Cell]:
    rows = [times.rows[name] for name in sizes.rows if name != TURNS]
    return {
        name: sum(float(row[name] or 0) for row in rows) / len(rows)
        for name in times.rows[HOT]
    }


def draw(times: Table, sizes: Table) -> str:
    speed = ("Time per allocation or free", "Host time, mean of the PyTorch traces")
    room = ("Memory for the traces to take turns", "Smallest device, over the peak use")
    height = 52 + _STEP * len(sizes.rows[TURNS])
    box = f'viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}"'
    font = f'font-family="sans-serif" font-size="13" fill="{_INK}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {box} {font} role="img">',
        "<title>Time and memory of gpucache and other allocators; shorter is better</title>",
        *_panel(4, 0, speed, _mean_over_traces(times, sizes), "{:.0f} ns"),
        *_panel(4 + _PANEL, 0, room, sizes.rows[TURNS], "{:.2f}×"),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
