"""The bytes that a rank sends in a step, against the textbook figure for each strategy, and what
`--reduce exact` costs against `fast` on one host. Fails if that is over 3% of a BERT-base step."""

import argparse
import json
import os
import subprocess
import sys
from statistics import median

from bench import contenders, harness, tables, workloads
from bench.contenders import Setting
from bench.measure import measure_in_turns

TARGET = 0.03
COUNTED_RANKS = 4  # the fewest for a mesh of two dimensions
GRADIENT_BYTES, WEIGHT_BYTES = 4, 2
STRATEGIES = ["ddp", "zero1", "zero2", "fsdp", "hsdp"]
REDUCTIONS = ["exact", "fast"]
BYTE_TITLES = ["strategy", "micro-batches a rank", "textbook MB", "exact MB", "fast MB"]
COST_TITLES = ["strategy", "exact, seconds a step", "fast, seconds a step", "engine's extra time"]


def textbook_bytes(strategy: str, microbatches: int) -> float:
    """For one parameter, with ring collectives and a fetch in each pass."""
    shards = 2 if strategy == "hsdp" else COUNTED_RANKS
    scatter, gather = (size * (shards - 1) / shards for size in [GRADIENT_BYTES, WEIGHT_BYTES])
    sharded = microbatches * (scatter + 2 * gather)
    return {
        "ddp": 2 * scatter,
        "zero1": scatter + gather,
        "zero2": microbatches * scatter + gather,
        "fsdp": sharded,
        "hsdp": sharded + GRADIENT_BYTES / shards,  # an all-reduce of the shard by two replicas
    }[strategy]


def run_engine(
    args: argparse.Namespace, ranks: int, mapped: bool, *words: str | int
) -> dict[str, float]:
    program = args.shardwright.parent / "bench" / "engine_step"
    argv = [args.shardwright, "run", "-n", ranks, "--", program, 16 if args.tiny else 768, *words]
    env = {**os.environ, "SHARDWRIGHT_MAPPING": str(int(mapped))}
    figures: dict[str, float] = json.loads(subprocess.check_output(list(map(str, argv)), env=env))
    return figures


def count_bytes(args: argparse.Namespace) -> None:
    rows = []
    for microbatches in [1, 4]:
        for strategy in STRATEGIES:
            harness.say(f"bytes of {strategy} with {microbatches} micro-batches")
            runs = [
                run_engine(args, COUNTED_RANKS, False, strategy, reduction, microbatches, 1)
                for reduction in REDUCTIONS
            ]
            textbook = runs[0]["parameters"] * textbook_bytes(strategy, microbatches)
            sizes = [textbook, *(run["bytes_sent"] for run in runs)]
            rows.append([strategy, str(microbatches), *(f"{size / 1e6:,.0f}" for size in sizes)])
    print(tables.table(BYTE_TITLES, rows))


def extra_seconds(args: argparse.Namespace, strategy: str) -> float:
    """Whole steps vary by more than the difference, so it is taken from the engine alone."""

    def seconds(reduction: str) -> float:
        return run_engine(args, args.ranks, True, strategy, reduction, 1, 8)["processor_seconds"]

    return median(seconds("exact") - seconds("fast") for _ in range(3))


def measure_cost(args: argparse.Namespace) -> float:
    setting = Setting(args.shardwright, harness.precisions()[0], args.ranks)
    rows, shares = [], []
    with harness.scratch_folder() as scratch:
        job = workloads.prepare(workloads.WORKLOADS["bert"], args.tiny, scratch)
        for strategy in args.strategies:
            harness.say(f"cost under {strategy}")
            pair = {
                name: contenders.native(job, setting, "--strategy", strategy, "--reduce", name)
                for name in REDUCTIONS
            }
            runs = measure_in_turns(pair, scratch, args.steps)
            shares.append(extra_seconds(args, strategy) / runs["fast"].seconds)
            times = [tables.spread(runs[name].step_seconds) for name in REDUCTIONS]
            rows.append([strategy, *times, f"{shares[-1]:+.1%}"])
    harness.save(args, "traffic", setting.precision, rows)
    print(tables.table(COST_TITLES, rows))
    return max(shares)


def main() -> None:
    parser = harness.make_parser(__doc__)
    add = parser.add_argument
    add("--only", choices=["bytes", "cost"], help="leave out the other half")
    # Where gradients are sharded over one replica, the two reductions are the same code.
    add("--strategies", nargs="+", choices=STRATEGIES[:2], default=STRATEGIES[:2])
    add("--steps", type=harness.positive, default=5, help="timed steps of each run; default 5")
    args = parser.parse_args()
    if args.only != "cost":
        count_bytes(args)
    if args.only != "bytes" and measure_cost(args) > TARGET and not args.tiny:
        sys.exit(f"The exact reduction costs more than {TARGET:.0%} of a step.")


if __name__ == "__main__":
    main()
