"""Where a steady step's processor time goes, by sampling the ranks with perf."""

import argparse
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from bench import harness, tables
from bench.contenders import Setting, native
from bench.measure import WARMUP_STEPS, Run, family
from bench.workloads import WORKLOADS, prepare

SAMPLES_A_SECOND = 499
ATTACH_S = 2
SYSTEM, OTHER = "the operating system", "the rest"
# The first pattern that a function's name matches gives its row.
PARTS = {
    "products: the innermost loop, attention's too": r"multiply_patch|multiply_by_strips",
    "products: packing and storing": r"multiply|pack_[ab]",
    "attention: softmax and the rest": r"softmax_|attend_|differentiate_|dot_rows|scale_values",
    "activations": r"activation_rows",
    "norms, residuals and rotation": r"norm_|dropout_rows|rotate_rows",
    "drawing dropout's masks": r"draw_group",
    "cross-entropy": r"cross_entropy",
    "gradients of biases, norms and embeddings": r"sum_columns|scatter_add",
    "adding the ranks' gradients, and copies": r"cpu_add|__mem|copy_rows",
    "the gradient's norm and AdamW": r"step_weights|cpu_update|cpu_sum_squares|sw_exact_sum",
}


def part_of(kind: str, function: str) -> str:
    if kind == "[k]":
        return SYSTEM
    return next((part for part, pattern in PARTS.items() if re.match(pattern, function)), OTHER)


def sample(run: Run, step_count: int, samples: Path) -> Counter[str]:
    run.advance(WARMUP_STEPS)
    pids = ",".join(str(pid) for process in run.processes for pid in family(process.pid))
    record = ["perf", "record", "-q", "-e", "cpu-clock", "-F", str(SAMPLES_A_SECOND)]
    with subprocess.Popen([*record, "-p", pids, "-o", samples]) as perf:
        try:
            time.sleep(ATTACH_S)
            run.advance(WARMUP_STEPS + step_count)
        finally:
            perf.send_signal(signal.SIGINT)
    report = ["perf", "report", "-i", str(samples), "--stdio", "-q", "--fields", "sample,sym"]
    counts: Counter[str] = Counter()
    for line in subprocess.run(report, capture_output=True, text=True).stdout.splitlines():
        if len(words := line.split()) >= 3:
            counts[part_of(words[1], words[2])] += int(words[0])
    if not counts:
        sys.exit("perf took no samples; see /proc/sys/kernel/perf_event_paranoid")
    return counts


def profile(args: argparse.Namespace, name: str) -> list[str]:
    setting = Setting(args.shardwright, args.precision, args.ranks)
    with harness.scratch_folder() as scratch:
        job = prepare(WORKLOADS[name], args.tiny, scratch)
        with closing(Run(native(job, setting), scratch / "run")) as run:
            counts = sample(run, args.steps, scratch / "perf.data")
    cells = [f"{counts[part] / counts.total():.1%}" for part in [*PARTS, SYSTEM, OTHER]]
    return [*cells, f"{counts.total() / SAMPLES_A_SECOND / args.steps / args.ranks:.2f} s"]


def table_of(columns: dict[str, list[str]]) -> str:
    parts = [*PARTS, SYSTEM, OTHER, "processor time, a rank and step"]
    return tables.table(["part", *columns], list(zip(parts, *columns.values(), strict=True)))


def main() -> None:
    parser = harness.make_parser(__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    add("--precision", choices=["bf16", "fp32"], default=harness.precisions()[0])
    add("--steps", type=harness.positive, default=3, help="sampled steps; default 3")
    args = parser.parse_args()
    for name in args.models:
        harness.say(name)
        record = harness.save(args, "profile", f"{name}, {args.precision}", profile(args, name))
    print(table_of(record["figures"]))


if __name__ == "__main__":
    main()
