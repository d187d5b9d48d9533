"""Small bar charts, two abreast, each on its own linear scale from zero."""

from dataclasses import dataclass
from html import escape

PANEL_WIDTH, LABEL_WIDTH, BAR_MAX, ROW_HEIGHT, MARGIN = 420, 105, 230, 22, 16


@dataclass
class Bar:
    label: str
    value: float
    shown: str
    is_ours: bool


@dataclass
class Panel:
    title: str
    bars: list[Bar]


def draw(panel: Panel, left: int, top: int) -> list[str]:
    parts = [f'<text x="{left}" y="{top + 14}" font-weight="bold">{escape(panel.title)}</text>']
    longest, axis = max(bar.value for bar in panel.bars), left + LABEL_WIDTH
    for row, bar in enumerate(panel.bars, 1):
        y, length = top + 4 + row * ROW_HEIGHT, max(1, BAR_MAX * bar.value / longest)
        colour = "#2e7d32" if bar.is_ours else "#a0a7ad"
        parts += [
            f'<text x="{axis - 8}" y="{y + 12}" text-anchor="end">{escape(bar.label)}</text>',
            f'<rect x="{axis}" y="{y}" width="{length:.1f}" height="16" fill="{colour}"/>',
            f'<text x="{axis + length + 6:.1f}" y="{y + 12}">{bar.shown}</text>',
        ]
    return parts


def svg(panels: list[Panel]) -> str:
    parts, top = [], MARGIN
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, panel in enumerate(pair):
            parts += draw(panel, MARGIN + column * PANEL_WIDTH, top)
        top += (max(len(panel.bars) for panel in pair) + 2) * ROW_HEIGHT
    width = 2 * PANEL_WIDTH + MARGIN
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" viewBox="0 0 {width} {top}"',
        ' font-family="sans-serif" font-size="13" fill="#1f2328" role="img">',
        "<title>sapwood beside its peers</title>",
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*head, *parts, "</svg>\n"])
