"""Time and memory of whole training steps, beside the best of PyTorch's DDP, FSDP1 and FSDP2.

A short trial on the first model and precision finds the fastest peer and the leanest one.
Figures are saved as they come, and join those of earlier runs. A run of about two minutes:

    make bench BENCH_FLAGS="--models bert --precisions bf16 --peers ddp+tcmalloc fsdp2"
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from bench import contenders, harness, tables, workloads
from bench.chart import chart
from bench.contenders import OURS, Setting
from bench.measure import Measurement, RunFailed, measure, measure_in_turns
from bench.results import ALL_LABELLED, BF16_STATE, INT8, Comparison, comparisons_in

Trial = dict[str, Measurement]


def parse_arguments() -> argparse.Namespace:
    parser = harness.make_parser(__doc__)
    add = parser.add_argument
    models = list(workloads.WORKLOADS)
    add("--models", nargs="+", choices=models, default=models, help="default: all")
    add(
        "--precisions",
        nargs="+",
        choices=["bf16", "fp32"],
        help="default: bf16 where the processor has it, and fp32",
    )
    add(
        "--peers",
        nargs="*",
        choices=contenders.ALL_PEERS,
        metavar="PEER",
        help="time these, with no trial: ddp, fsdp1 or fsdp2, then any of "
        "+tcmalloc, +hugepages and +compile",
    )
    add("--int8", action="store_true", help="also time --precision int8, which no peer has")
    add("--no-compile", action="store_true", help="leave torch.compile out of the trial")
    add("--thorough", action="store_true", help="try all 24 peers on every model; takes hours")
    add("--steps", type=harness.positive, default=3, help="timed steps of each run; default 3")
    add(
        "--add-memory",
        choices=contenders.ALL_PEERS,
        metavar="PEER",
        help="only add this peer's memory to the saved figures; the machine needn't be idle",
    )
    add("--avx2", action="store_true", help="hold both sides and the limit to AVX2")
    return parser.parse_args()


def product_rate(setting: Setting, seconds: float) -> float:
    """FLOP/s of one core, while as many as there are ranks are busy."""
    argv = [str(setting.command.parent / "bench" / "product_rate"), setting.precision, str(seconds)]
    env = {**os.environ, "OMP_NUM_THREADS": "1"}
    cores = [subprocess.Popen(argv, env=env, stdout=subprocess.PIPE) for _ in range(setting.ranks)]
    outputs = [each.communicate()[0] for each in cores]
    if any(each.returncode for each in cores):
        sys.exit(f"oneDNN has no {setting.precision} product on this processor")
    return sum(map(float, outputs)) / len(outputs)


def fastest(trial: Trial) -> str:
    return min(trial, key=lambda name: trial[name].seconds)


def leanest(trial: Trial) -> str:
    return min(trial, key=lambda name: trial[name].peak_bytes)


def hold_trial(try_peer: Callable[[str], Measurement], thorough: bool, compiles: bool) -> Trial:
    """Tries the wrappers with tcmalloc, the leanest without it, and the fastest with more."""
    trial: Trial = {}

    def enter(name: str) -> None:
        try:
            trial[name] = run = try_peer(name)
            harness.say(f"trial of {name}: {run.seconds:.2f} s, {run.peak_bytes / 1e9:.2f} GB")
        except RunFailed as failure:
            harness.say(f"{name} failed, and is left out:\n{failure}")

    for name in contenders.ALL_PEERS if thorough else contenders.WRAPPERS:
        enter(name if thorough else f"{name}+tcmalloc")
    if not trial:
        sys.exit("no peer runs here")
    if not thorough:
        enter(leanest(trial).removesuffix("+tcmalloc"))
        enter(f"{fastest(trial)}+hugepages")
        if compiles:
            enter(f"{fastest(trial)}+compile")
    return trial


def compare(
    args: argparse.Namespace, model: str, setting: Setting, trial: Trial, scratch: Path
) -> Comparison:
    """Holds a trial if `trial` is empty, and leaves its outcome there."""
    job = workloads.prepare(workloads.WORKLOADS[model], args.tiny, scratch)

    def run_alone(name: str, timed_steps: int = 1) -> Measurement:
        return measure(contenders.peer(name, job, setting), scratch, timed_steps)

    alone: Trial = {}
    peers = args.peers
    if peers is None:
        if not trial:
            alone = hold_trial(run_alone, args.thorough, not args.no_compile)
            trial |= alone
        peers, lean = [fastest(trial)], leanest(trial)
        if lean not in [*peers, *alone]:
            harness.say(f"memory of {lean}")
            alone[lean] = run_alone(lean, timed_steps=0)

    harness.say(f"memory of {BF16_STATE}")
    alone[BF16_STATE] = measure(
        contenders.native(job, setting, "--optimizer-state", "bf16"), scratch
    )

    field = {OURS: contenders.native(job, setting)}
    if job.is_masked:
        field[ALL_LABELLED] = contenders.native(workloads.with_all_labels(job), setting)
    if args.int8:
        field[INT8] = contenders.native(job, setting, "--precision", "int8")
    field |= {name: contenders.peer(name, job, setting) for name in peers}
    limits: list[float] = []

    def measure_limit() -> None:
        rate = product_rate(setting, 0.01 if args.tiny else 0.7)
        limits.append(workloads.product_flops(job) / rate)

    harness.say(f"in turns: {', '.join(field)}")
    timed = measure_in_turns(field, scratch, args.steps, measure_limit)
    return Comparison(model, setting.precision, limits, timed, alone)


def add_memory(
    args: argparse.Namespace, model: str, setting: Setting, saved: list[Comparison], scratch: Path
) -> Comparison:
    for each in saved:
        if (each.model, each.precision) == (model, setting.precision):
            job = workloads.prepare(workloads.WORKLOADS[model], args.tiny, scratch)
            peer = contenders.peer(args.add_memory, job, setting)
            each.others[args.add_memory] = measure(peer, scratch)
            return each
    sys.exit(f"{model} has no figures in {setting.precision} yet: run without --add-memory first")


def main() -> None:
    args = parse_arguments()
    if args.avx2:
        harness.cap_at_avx2()
    name = "training-avx2" if harness.is_capped() else "training"
    trial: Trial = {}
    for precision in args.precisions or harness.precisions():
        setting = Setting(args.shardwright, precision, args.ranks)
        for model in args.models:
            harness.say(f"{model}, {precision}")
            with harness.scratch_folder() as scratch:
                try:
                    if args.add_memory:
                        saved = comparisons_in(harness.load(args, name))
                        comparison = add_memory(args, model, setting, saved, scratch)
                    else:
                        comparison = compare(
                            args, model, setting, {} if args.thorough else trial, scratch
                        )
                except RunFailed as failure:
                    sys.exit(f"a run failed:\n{failure}")
            record = harness.save(args, name, f"{precision} {model}", asdict(comparison))
            (args.out / f"{name}.svg").write_text(chart(comparisons_in(record)))
            print(tables.runs([comparison]), flush=True)
    print(tables.ratios(comparisons_in(record)))
    harness.say(f"wrote {name}.json and {name}.svg in {args.out}")


if __name__ == "__main__":
    main()
