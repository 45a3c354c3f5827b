"""The training benchmark as an SVG chart."""

from collections.abc import Sequence
from html import escape
from statistics import median

from bench.contenders import OURS
from bench.results import Comparison

ROW, LABEL_WIDTH, BAR_WIDTH, COLUMN_WIDTH = 20, 190, 240, 310
BOLD = 'font-weight="bold"'
BLUE, GREY, GREEN = "#2878d0", "#b4b4b4", "#8fcab2"


def text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 14:.0f}" {extra}>{escape(words)}</text>'


def bar(column: int, y: int, values: Sequence[float], longest: float, unit: str, fill: str) -> str:
    """The bar is the median, and the line across it the range."""
    if not values:
        return ""
    x, scale = LABEL_WIDTH + column * COLUMN_WIDTH, BAR_WIDTH / longest
    low, high = x + min(values) * scale, x + max(values) * scale
    return (
        f'<rect x="{x}" y="{y + 3}" width="{median(values) * scale:.1f}" height="14" '
        f'fill="{fill}"/><path stroke="#222" d="M{low:.1f} {y + 10}H{high:.1f}"/>'
        + text(high + 6, y, f"{median(values):#.3g} {unit}")
    )


def panel(comparison: Comparison, y: int) -> list[str]:
    """A row an item."""
    rows = [("the limit", comparison.limit_seconds, list[float]())]
    for name, run in comparison.timed.items():
        rows.append((name, run.step_seconds, [run.peak_bytes / 1e9]))
    if (lean := comparison.leanest_peer) and lean[0] not in comparison.timed:
        rows.append((lean[0], [], [lean[1].peak_bytes / 1e9]))
    slowest = max(each for _, seconds, _ in rows for each in seconds)
    largest = max(each for _, _, peaks in rows for each in peaks)

    parts = [
        text(10, y, comparison.title, BOLD)
        + text(LABEL_WIDTH, y, "Time a step", BOLD)
        + text(LABEL_WIDTH + COLUMN_WIDTH, y, "Peak memory", BOLD)
    ]
    for name, seconds, peaks in rows:
        y += ROW
        fill = BLUE if name.startswith(OURS) else GREY if peaks else GREEN
        bars = bar(0, y, seconds, slowest, "s", fill) + bar(1, y, peaks, largest, "GB", fill)
        parts.append(text(10, y, name) + bars)
    return parts


def chart(comparisons: Sequence[Comparison]) -> str:
    parts: list[str] = []
    y = ROW // 2
    for comparison in comparisons:
        rows = panel(comparison, y)
        parts += rows
        y += (len(rows) + 1) * ROW
    size = f'width="{LABEL_WIDTH + 2 * COLUMN_WIDTH}" height="{y - ROW // 2}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" '
    opening += f'font-size="12"><rect {size} fill="#fff"/>'
    return "\n".join([opening, *parts, "</svg>\n"])
