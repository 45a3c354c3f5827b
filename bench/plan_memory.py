"""Holds the peak that `shardwright plan` predicts against the measured one, under each strategy,
with memory mapped as on one host and with messages as between hosts. Fails past 15%."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from bench import contenders, workloads
from bench.measure import measure

TOLERANCE = 0.15
STEPS = 2  # the optimizer's state is in use from the end of the first
STRATEGIES = ["ddp", "zero1", "zero2", "fsdp"]


def error_of(job: workloads.Job, setting: contenders.Setting, strategy: str, mapped: bool) -> float:
    flags = [*contenders.run_flags(job, setting), "--strategy", strategy]
    flags += [] if mapped else ["--ranks-per-host", "1"]
    plan = json.loads(subprocess.check_output([setting.command, "plan", "--json", *flags]))
    planned = setting.ranks * int(plan["strategies"][strategy]["peak_bytes"])

    out = job.data.with_name("run")
    process = contenders.native(job, setting, out, "--strategy", strategy)
    process = replace(process, env={"SHARDWRIGHT_MAPPING": str(int(mapped))})
    measured = measure([process], out, warmup=STEPS, steps=0).peak_bytes
    shutil.rmtree(out)
    error = planned / measured - 1
    print(
        f"{strategy:6} {'mapped' if mapped else 'messages':9}"
        f"{planned / 1e9:8.3f} {measured / 1e9:9.3f} {error:+7.1%}",
        flush=True,
    )
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shardwright", type=Path, default=Path("build/shardwright"))
    parser.add_argument("--model", choices=list(workloads.WORKLOADS), default="bert")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    parser.add_argument("--ranks", type=int, default=2)
    args = parser.parse_args()

    setting = contenders.Setting(args.shardwright, args.precision, args.ranks, STEPS)
    sample_count = (STEPS + 1) * args.ranks * workloads.WORKLOADS[args.model].samples
    print(f"{'GB, all ranks':16}{'planned':>8} {'measured':>9} {'error':>7}")
    with tempfile.TemporaryDirectory(prefix="shardwright-bench-") as scratch:
        job = workloads.prepare(args.model, False, Path(scratch), sample_count)
        errors = [
            error_of(job, setting, strategy, mapped)
            for strategy in args.strategies
            for mapped in [True, False]
        ]
    sys.exit(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    main()
