"""Figures as Markdown tables, lined up so that they also read well on a terminal."""

from collections.abc import Sequence
from statistics import median

from bench.results import ALL_LABELLED, BF16_STATE, INT8, Comparison
from bench.workloads import WORKLOADS


def table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(titles, *rows, strict=True)]
    lines = [titles, ["-" * width for width in widths], *rows]
    return "".join(f"| {' | '.join(map(str.ljust, cells, widths))} |\n" for cells in lines)


def spread(seconds: Sequence[float]) -> str:
    if len(seconds) < 2:
        return f"{seconds[0]:#.3g}" if seconds else ""
    return f"{median(seconds):#.3g} ({min(seconds):#.3g} to {max(seconds):#.3g})"


def runs(comparisons: Sequence[Comparison]) -> str:
    rows = []
    for each in comparisons:
        rows.append([each.title, "the limit", spread(each.limit_seconds), "", ""])
        alone = {f"{name}, alone": run for name, run in each.others.items()}
        for name, run in (each.timed | alone).items():
            memory, loss = f"{run.peak_bytes / 1e9:.2f}", f"{run.first_loss:.2f}"
            rows.append(["", name, spread(run.step_seconds), memory, loss])
    return table(["work", "contender", "seconds a step", "peak GB", "first loss"], rows)


def ratios(comparisons: Sequence[Comparison]) -> str:
    rows = []
    for each in comparisons:
        speed = unskipped = memory = halved = ""
        if each.fastest_peer:
            name, peer = each.fastest_peer
            speed = f"{peer.seconds / each.ours.seconds:.2f}× {name}"
            if ALL_LABELLED in each.timed:
                unskipped = f"{peer.seconds / each.timed[ALL_LABELLED].seconds:.2f}×"
        if each.leanest_peer:
            name, peer = each.leanest_peer
            memory = f"{each.ours.peak_bytes / peer.peak_bytes:.2f}× {name}"
            if BF16_STATE in each.others:
                halved = f"{each.others[BF16_STATE].peak_bytes / peer.peak_bytes:.2f}×"
        rows.append([each.title, speed, unskipped, f"{each.limit_share:.0%}", memory, halved])
    titles = ["work", "speed over the best peer", "with no position skipped", "share of the limit"]
    text = table([*titles, "memory against the leanest peer", "with bf16 optimizer state"], rows)
    with_int8 = [each for each in comparisons if INT8 in each.timed]
    return f"{text}\n{int8_ratios(with_int8)}" if with_int8 else text


def int8_ratios(comparisons: Sequence[Comparison]) -> str:
    """Apart from the others, since these compare two precisions."""
    rows = []
    for each in comparisons:
        seconds, over_peer = each.timed[INT8].seconds, ""
        if each.fastest_peer:
            name, peer = each.fastest_peer
            over_peer = f"{peer.seconds / seconds:.2f}× {name} in {each.precision}"
        over_ours = f"{each.ours.seconds / seconds:.2f}× {each.precision}"
        rows.append([WORKLOADS[each.model].title, over_ours, over_peer])
    titles = ["work", "speed of int8", "over the best peer, which has another precision"]
    return table(titles, rows)
