"""Holds the peak that `shardwright plan` predicts against the measured one, under each strategy,
with memory mapped as on one host and with messages as between hosts. Fails past 15%."""

import json
import subprocess
import sys
from pathlib import Path

from bench import contenders, harness, tables, workloads
from bench.contenders import Setting
from bench.measure import measure

TOLERANCE = 0.15
STRATEGIES = ["ddp", "zero1", "zero2", "fsdp"]
TITLES = ["work", "strategy", "memory", "planned GB", "measured GB", "error"]


def planned_and_measured(
    job: workloads.Job, setting: Setting, flags: list[str], mapped: bool, scratch: Path
) -> tuple[int, int]:
    argv = [str(setting.command), "plan", "--json", *contenders.run_flags(job, setting), *flags]
    plan = json.loads(subprocess.check_output(argv + ([] if mapped else ["--ranks-per-host", "1"])))
    (figures,) = plan["strategies"].values()
    run = contenders.native(job, setting, *flags, env={"SHARDWRIGHT_MAPPING": str(int(mapped))})
    return setting.ranks * figures["peak_bytes"], measure(run, scratch).peak_bytes


def main() -> None:
    parser = harness.make_parser(__doc__)
    add = parser.add_argument
    add("--model", choices=list(workloads.WORKLOADS), default="bert")
    add("--precision", choices=["bf16", "fp32"], default=harness.precisions()[0])
    add("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    add("flags", nargs="*", help="after --, more flags for both plan and train")
    args = parser.parse_args()

    setting = Setting(args.shardwright, args.precision, args.ranks)
    workload = workloads.WORKLOADS[args.model]
    work = " ".join([f"{workload.title}, {args.precision}", *args.flags])
    rows, errors = [], []
    with harness.scratch_folder() as scratch:
        job = workloads.prepare(workload, args.tiny, scratch)
        for memory in ["mapped", "messages"]:
            for strategy in args.strategies:
                harness.say(f"{strategy}, {memory}")
                flags = ["--strategy", strategy, *args.flags]
                peaks = planned_and_measured(job, setting, flags, memory == "mapped", scratch)
                errors.append(peaks[0] / peaks[1] - 1)
                sizes = [f"{peak / 1e9:.2f}" for peak in peaks]
                rows.append([work, strategy, memory, *sizes, f"{errors[-1]:+.1%}"])
    harness.save(args, "plan", work, rows)
    print(tables.table(TITLES, rows))
    sys.exit(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    main()
