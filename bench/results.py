"""The figures of the training benchmark, as text and as a chart."""

from dataclasses import dataclass, field
from html import escape
from statistics import median

from bench.measure import Measurement

OURS = "shardwright"


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @staticmethod
    def of(values: list[float]) -> "Spread":
        return Spread(median(values), min(values), max(values))


@dataclass(frozen=True)
class Entry:
    name: str
    seconds: Spread
    peak_bytes: Spread
    start_seconds: float
    first_loss: float
    all_seconds: list[float]

    @staticmethod
    def of(name: str, runs: list[Measurement]) -> "Entry":
        seconds = [each for run in runs for each in run.step_seconds]
        peaks = Spread.of([run.peak_bytes for run in runs])
        start = median(run.start_seconds for run in runs)
        return Entry(name, Spread.of(seconds), peaks, start, runs[0].first_loss, seconds)


@dataclass
class Comparison:
    model: str
    precision: str
    limit_seconds: Spread
    entries: list[Entry]  # ours first
    failures: dict[str, str]
    ratios: dict[str, float] = field(init=False)

    def __post_init__(self) -> None:
        ours = self.entries[0]
        self.ratios = {"share of the limit": self.limit_seconds.median / ours.seconds.median}
        if peers := [entry for entry in self.entries if not entry.name.startswith(OURS)]:
            best = min(peer.seconds.median for peer in peers)
            leanest = min(peer.peak_bytes.median for peer in peers)
            self.ratios["speed over the best peer"] = best / ours.seconds.median
            self.ratios["memory against the leanest peer"] = ours.peak_bytes.median / max(
                leanest, 1
            )
            for entry in self.entries:
                if entry.name == f"{OURS}+all-labelled":
                    self.ratios["speed with no position skipped"] = best / entry.seconds.median


def table(comparison: Comparison) -> str:
    def timing(seconds: Spread) -> str:
        return f"{seconds.median:8.3f}  {f'{seconds.low:.3f}-{seconds.high:.3f}':>15}"

    title = f"{comparison.model}, {comparison.precision}"
    lines = [f"{title:28}{'s a step':>8}  {'range':>15}  peak GB  start s  first loss"]
    for entry in comparison.entries:
        lines.append(
            f"{entry.name:28}{timing(entry.seconds)}  {entry.peak_bytes.median / 1e9:7.2f}"
            f"  {entry.start_seconds:7.1f}  {entry.first_loss:10.3f}"
        )
    lines.append(f"{'oneDNN limit':28}{timing(comparison.limit_seconds)}")
    lines += [f"{name:28}  failed" for name in comparison.failures]
    lines += [f"  {name}: {ratio:.2f}" for name, ratio in comparison.ratios.items()]
    return "\n".join(lines)


ROW, LABEL_WIDTH, BAR_WIDTH, COLUMN_WIDTH = 20, 200, 230, 310


def text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 14:.0f}" {extra}>{escape(words)}</text>'


def bar(column: int, y: int, value: Spread, longest: float, label: str, colour: str) -> str:
    x, scale = LABEL_WIDTH + column * COLUMN_WIDTH, BAR_WIDTH / (longest or 1)
    return (
        f'<rect x="{x}" y="{y + 3}" width="{value.median * scale:.1f}" height="14" '
        f'fill="{colour}"/><path stroke="#222" '
        f'd="M{x + value.low * scale:.1f} {y + 10}H{x + value.high * scale:.1f}"/>'
        + text(x + value.high * scale + 6, y, label)
    )


def chart(comparisons: list[Comparison]) -> str:
    """Bars are medians, and the line across each is its range."""
    parts, y = [], 8
    for comparison in comparisons:
        bold = 'font-weight="bold"'
        parts.append(text(10, y, f"{comparison.model}, {comparison.precision}", bold))
        parts.append(text(LABEL_WIDTH, y, "Time a step", bold))
        parts.append(text(LABEL_WIDTH + COLUMN_WIDTH, y, "Peak memory", bold))
        limit = comparison.limit_seconds
        slowest = max(limit.high, *(entry.seconds.high for entry in comparison.entries))
        largest = max(entry.peak_bytes.high for entry in comparison.entries)
        y += ROW
        parts.append(text(10, y, "oneDNN limit"))
        parts.append(bar(0, y, limit, slowest, f"{limit.median:.3g} s", "#8fcab2"))
        for entry in comparison.entries:
            y += ROW
            colour = "#2878d0" if entry.name.startswith(OURS) else "#b4b4b4"
            seconds, peak = entry.seconds, entry.peak_bytes
            parts.append(text(10, y, entry.name))
            parts.append(bar(0, y, seconds, slowest, f"{seconds.median:.3g} s", colour))
            parts.append(bar(1, y, peak, largest, f"{peak.median / 1e9:.2f} GB", colour))
        y += 2 * ROW
    size = f'width="{LABEL_WIDTH + 2 * COLUMN_WIDTH}" height="{y - ROW // 2}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" '
    opening += f'font-size="12"><rect {size} fill="#fff"/>'
    return "\n".join([opening, *parts, "</svg>\n"])
