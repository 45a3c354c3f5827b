"""Time and memory of whole training steps, beside PyTorch's DDP, FSDP1 and FSDP2.

Each round starts every contender afresh, in turn, so that a machine's moods hit all alike. With no
flags it takes hours on two cores. A run of a few minutes:

    make bench BENCH_FLAGS="--models bert --peers ddp fsdp2 --variants --rounds 1"
"""

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from bench import contenders, results, workloads
from bench.measure import Measurement, Process, RunFailed, measure
from bench.results import OURS, Comparison, Entry, Spread

# More runs of shardwright. The first two show the scaling, and the third what skipping is worth.
VARIANTS = {
    "one-thread": ["-n", "1"],
    "one-rank": ["-n", "1", "--threads", "{ranks}"],
    "all-labelled": [],
    "fast": ["--reduce", "fast"],
    "ddp": ["--strategy", "ddp"],
    "zero2": ["--strategy", "zero2"],
}


def processor_field(name: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith(name)), "")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    models = list(workloads.WORKLOADS)
    has_bf16 = "avx512_bf16" in processor_field("flags").split()
    add("--shardwright", type=Path, default=Path("build/shardwright"), help="the command")
    add("--models", nargs="+", choices=models, default=models, help="default: all")
    add(
        "--precisions",
        nargs="+",
        choices=["fp32", "bf16"],
        default=["fp32", "bf16"] if has_bf16 else ["fp32"],
        help="default: fp32, and bf16 where the processor has it",
    )
    add(
        "--peers",
        nargs="*",
        choices=contenders.ALL_PEERS,
        default=contenders.ALL_PEERS,
        metavar="PEER",
        help="ddp, fsdp1 or fsdp2, then +tcmalloc, +compile or both; default: all twelve",
    )
    add(
        "--variants",
        nargs="*",
        choices=list(VARIANTS),
        default=["all-labelled"],
        help="more runs of shardwright; default: all-labelled, which applies to bert alone",
    )
    add("--ranks", type=int, default=2, help="with one thread each; default 2")
    add("--rounds", type=int, default=3, help="default 3")
    add("--warmup", type=int, default=2, help="untimed steps, which measure memory; default 2")
    add("--steps", type=int, default=3, help="timed steps a round; default 3")
    add("--tiny", action="store_true", help="stand-in models, to check the benchmark itself")
    add("--out", type=Path, help="for training.json and training.svg; default: build/bench")
    args = parser.parse_args()
    if min(args.ranks, args.rounds, args.warmup, args.steps) < 1:
        parser.error("--ranks, --rounds, --warmup and --steps must be at least 1")
    args.out = args.out or args.shardwright.parent / "bench"
    return args


def product_rate(args: argparse.Namespace, precision: str) -> float:
    """FLOP/s of one core, while as many as there are ranks are busy."""
    program = args.shardwright.parent / "bench" / "product_rate"
    argv = [str(program), precision, "0.05" if args.tiny else "2"]
    env = {**os.environ, "OMP_NUM_THREADS": "1"}
    running = [subprocess.Popen(argv, env=env, stdout=subprocess.PIPE) for _ in range(args.ranks)]
    outputs = [each.communicate()[0] for each in running]
    if any(each.returncode for each in running):
        sys.exit(f"oneDNN has no {precision} product on this processor")
    return sum(map(float, outputs)) / len(outputs)


def compare(args: argparse.Namespace, model: str, precision: str, scratch: Path) -> Comparison:
    setting = contenders.Setting(args.shardwright, precision, args.ranks, args.warmup + args.steps)
    sample_count = (setting.steps + 1) * args.ranks * workloads.WORKLOADS[model].samples
    job = workloads.prepare(model, args.tiny, scratch, sample_count)
    out = scratch / "run"

    field: dict[str, list[Process]] = {OURS: [contenders.native(job, setting, out)]}
    for variant in args.variants:
        if variant == "all-labelled" and not job.is_masked:
            continue
        own = workloads.with_all_labels(job, sample_count) if variant == "all-labelled" else job
        flags = [flag.format(ranks=args.ranks) for flag in VARIANTS[variant]]
        field[f"{OURS}+{variant}"] = [contenders.native(own, setting, out, *flags)]
    for name in args.peers:
        field[name] = contenders.peer(name, job, setting, out)

    runs: dict[str, list[Measurement]] = {name: [] for name in field}
    failures: dict[str, str] = {}
    limits = []
    for number in range(1, args.rounds + 1):
        limits.append(workloads.product_flops(job) / product_rate(args, precision))
        for name in list(runs):
            print(f"{model}, {precision}, round {number}: {name}", file=sys.stderr)
            try:
                runs[name].append(measure(field[name], out, args.warmup, args.steps))
            except RunFailed as failure:
                if name == OURS:
                    sys.exit(f"shardwright failed:\n{failure}")
                print(f"{name} failed:\n{failure}", file=sys.stderr)
                failures[name] = str(failure)
                del runs[name]
            shutil.rmtree(out)
    entries = [Entry.of(name, measured) for name, measured in runs.items()]
    return Comparison(model, precision, Spread.of(limits), entries, failures)


def save(args: argparse.Namespace, comparisons: list[Comparison]) -> None:
    record = {
        "processor": processor_field("model name"),
        "cores": len(os.sched_getaffinity(0)),
        "torch": version("torch"),
        "transformers": version("transformers"),
        "settings": {k: getattr(args, k) for k in ["ranks", "rounds", "warmup", "steps", "tiny"]},
        "comparisons": [dataclasses.asdict(comparison) for comparison in comparisons],
    }
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "training.json").write_text(json.dumps(record, indent=1) + "\n")
    (args.out / "training.svg").write_text(results.chart(comparisons))


def main() -> None:
    args = parse_arguments()
    comparisons = []
    for model in args.models:
        for precision in args.precisions:
            with tempfile.TemporaryDirectory(prefix="shardwright-bench-") as scratch:
                comparisons.append(compare(args, model, precision, Path(scratch)))
            print(results.table(comparisons[-1]), end="\n\n", flush=True)
            save(args, comparisons)
    print(f"Wrote training.json and training.svg in {args.out}", file=sys.stderr)
    sys.exit(any(comparison.failures for comparison in comparisons))


if __name__ == "__main__":
    main()
