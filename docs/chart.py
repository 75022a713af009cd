"""Draws the benchmark's chart from the table in the manual, so that each figure stands once."""

import re
from dataclasses import dataclass
from html import escape

_ROW = re.compile(r"^\| `([\w-]+)` \|.*\| \**([\d.]+)\** \| ([\d.]+) \|$", re.M)
# These compare gpubake with itself, or with a limit, and not with another way.
_LEFT_OUT = {
    "modules-cross",
    "noop",
    "fallback-start",
    "plan-scale",
    "pools-scale",
    "extension-time",
    "extension-memory",
}

_WIDTH = 680
_LEFT = 180
_BASELINE_WIDTH = 360
_TOP = 44
_ROW_HEIGHT = 30
_MET = "#2f7d4f"
_MISSED = "#c2570c"


@dataclass(frozen=True)
class Bar:
    name: str
    ratio: float
    target: float


def draw_chart(page: str) -> str:
    """Return an SVG with a bar for each row of the page's benchmark table."""
    bars = [Bar(name, float(ratio), float(target)) for name, ratio, target in _ROW.findall(page)]
    bars = [bar for bar in bars if bar.name not in _LEFT_OUT]
    height = _TOP + len(bars) * _ROW_HEIGHT + 10
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="sans-serif" font-size="14" fill="#222">',
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        f'<text x="{_LEFT}" y="24">Grey is the baseline. The black line is the target.</text>',
    ]
    for index, bar in enumerate(bars):
        lines += _draw_bar(bar, _TOP + index * _ROW_HEIGHT)
    return "\n".join([*lines, "</svg>", ""])


def _draw_bar(bar: Bar, top: int) -> list[str]:
    is_met = bar.ratio <= bar.target
    colour = _MET if is_met else _MISSED
    figure = f"{bar.ratio:g}" if is_met else f"{bar.ratio:g}, missed"
    width = round(bar.ratio * _BASELINE_WIDTH)
    target = _LEFT + round(bar.target * _BASELINE_WIDTH)
    return [
        f'<text x="{_LEFT - 10}" y="{top + 15}" text-anchor="end">{escape(bar.name)}</text>',
        f'<rect x="{_LEFT}" y="{top}" width="{_BASELINE_WIDTH}" height="20" fill="#e4e4e4"/>',
        f'<rect x="{_LEFT}" y="{top}" width="{width}" height="20" fill="{colour}"/>',
        f'<rect x="{target - 1}" y="{top - 3}" width="2" height="26" fill="#000"/>',
        f'<text x="{_WIDTH - 10}" y="{top + 15}" text-anchor="end">{figure}</text>',
    ]
