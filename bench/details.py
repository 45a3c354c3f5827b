"""shardwright alone: waiting, scaling, start-up, short samples, attention, and a 1 B Llama."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bench import contenders, harness, tables, workloads
from bench.contenders import Setting, native
from bench.measure import RunFailed, measure, measure_in_turns
from bench.workloads import WORKLOADS, Workload, prepare

Rows = list[tuple[str, str]]
TITLES = ["measurement", "result"]
LLAMA = {"model_type": "llama", "max_position_embeddings": 4096}
SMALL_LLAMA = LLAMA | {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 4}
SMALL_LLAMA |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 4096}
LARGE_LLAMA = LLAMA | {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 20}
LARGE_LLAMA |= {"num_attention_heads": 32, "num_key_value_heads": 4, "vocab_size": 32000}


def waiting(args: argparse.Namespace, setting: Setting, scratch: Path) -> Rows:
    job = prepare(WORKLOADS["bert"], args.tiny, scratch)
    run = measure(native(job, setting), scratch, args.steps)
    return [
        ("BERT-base: from the command to the first step", f"{run.start_seconds:.2f} s"),
        ("BERT-base: share of a step that a rank waits", f"{run.wait_share:.1%}"),
    ]


def scaling(args: argparse.Namespace, setting: Setting, scratch: Path) -> Rows:
    job, count = prepare(WORKLOADS["bert"], args.tiny, scratch), setting.ranks
    field = {
        "alone": native(job, setting, "-n", "1"),
        "ranks": native(job, setting),
        "threads": native(job, setting, "-n", "1", "--threads", str(count)),
    }
    runs = measure_in_turns(field, scratch, args.steps)
    return [
        (f"BERT-base: speed of {name} over one thread", f"{runs['alone'].seconds / seconds:.2f}×")
        for name, seconds in [
            (f"{count} ranks × 1 thread", runs["ranks"].seconds),
            (f"1 rank × {count} threads", runs["threads"].seconds),
        ]
    ]


def variants(args: argparse.Namespace, setting: Setting, scratch: Path) -> Rows:
    job = prepare(WORKLOADS["bert"], args.tiny, scratch)
    field = {
        "usual": native(job, setting),
        "short": native(workloads.with_unequal_lengths(job), setting),
    }
    runs = measure_in_turns(field, scratch, args.steps)
    usual, short = (runs[name].seconds for name in field)
    return [("BERT-base: time of batches that would be half padding", f"{short / usual:.2f}×")]


def attention(args: argparse.Namespace, setting: Setting, scratch: Path) -> Rows:
    """The tokens are as many, so memory that is linear in length stays the same."""
    rows = []
    for samples, length in [(10, 256), (1, 2560)]:
        workload = Workload("", None, samples, length, SMALL_LLAMA)
        job = prepare(workload, args.tiny, scratch)
        peak = measure(native(job, replace(setting, ranks=1)), scratch).peak_bytes
        rows.append(
            (f"4-layer Llama: peak with {samples} × {length:,} tokens", f"{peak / 1e6:.0f} MB")
        )
    return rows


def large(args: argparse.Namespace, setting: Setting, scratch: Path) -> Rows:
    job = prepare(Workload("", None, 1, 256, LARGE_LLAMA), args.tiny, scratch)
    argv = [str(setting.command), "plan", "--json", *contenders.run_flags(job, setting)]
    plan = json.loads(subprocess.check_output(argv))
    needed = setting.ranks * plan["strategies"]["fsdp"]["peak_bytes"]
    available = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024
    if needed > available:
        raise RunFailed(f"it needs {needed / 1e9:.1f} GB, and {available / 1e9:.1f} are available")
    run = measure(native(job, setting), scratch, 1)
    title = f"Llama of {plan['parameters'] / 1e9:.2f} B parameters, 256 tokens a rank"
    return [(title, f"{run.peak_bytes / 2**30:.1f} GiB, {run.seconds:.1f} s a step")]


PARTS: dict[str, Callable[[argparse.Namespace, Setting, Path], Rows]] = {
    part.__name__: part for part in [waiting, scaling, variants, attention, large]
}


def main() -> None:
    parser = harness.make_parser(__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=list(PARTS), default=list(PARTS), help="default: all")
    add("--precision", choices=["bf16", "fp32"], default=harness.precisions()[0])
    add("--steps", type=harness.positive, default=3, help="timed steps of each run; default 3")
    args = parser.parse_args()

    setting = Setting(args.shardwright, args.precision, args.ranks)
    rows: Rows = []
    has_failed = False
    for name in args.parts:
        harness.say(name)
        try:
            with harness.scratch_folder() as scratch:
                found = PARTS[name](args, setting, scratch)
        except RunFailed as failure:
            harness.say(f"{name} failed: {failure}")
            has_failed = True
            continue
        found = [(f"{title}, {args.precision}", value) for title, value in found]
        harness.save(args, "details", f"{name} {args.precision}", found)
        rows += found
    print(tables.table(TITLES, rows))
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
