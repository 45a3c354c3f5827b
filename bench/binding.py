"""One PyTorch script under shardwright's fully_shard, PyTorch's fully_shard and PyTorch's DDP.

All use PyTorch's fused AdamW, and take their steps in turns. All run on tcmalloc, which leaves
the binding no heap to trim, and have huge pages, as the engine does."""

import argparse

from bench import contenders, harness, tables
from bench.measure import Measurement, measure_in_turns
from bench.workloads import WORKLOADS, Workload, prepare

OURS, PEERS = "shardwright-fsdp2", ["fsdp2", "ddp"]
EXTRAS = ["tcmalloc", "hugepages"]
NAMES = {OURS: "shardwright", "fsdp2": "FSDP2", "ddp": "DDP"}
TITLES = ["work", "wrapper", "seconds a step", "peak GB", "our speed-up", "our share of its memory"]
SMALL_LAYERS = {"model_type": "small-layers", "vocab_size": 512, "hidden_size": 64}
MODELS = {
    "bert": WORKLOADS["bert"],
    "gpt2": WORKLOADS["gpt2"],
    "layers": Workload("100 small layers", None, 2, 16, SMALL_LAYERS | {"num_hidden_layers": 100}),
}


def rows_for(title: str, runs: dict[str, Measurement]) -> list[list[str]]:
    rows, ours = [], runs[OURS]
    for name, run in runs.items():
        ratios = [f"{run.seconds / ours.seconds:.2f}×", f"{ours.peak_bytes / run.peak_bytes:.2f}"]
        figures = [tables.spread(run.step_seconds), f"{run.peak_bytes / 1e9:.2f}"]
        is_ours = name == OURS
        rows.append([title * is_ours, NAMES[name], *figures, *(["", ""] if is_ours else ratios)])
    return rows


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--precision", choices=["bf16", "fp32"], default=harness.precisions()[0])
    parser.add_argument("--steps", type=harness.positive, default=3, help="timed; default 3")
    for name in EXTRAS:
        switch = argparse.BooleanOptionalAction
        parser.add_argument(f"--{name}", action=switch, default=True, help="for every contender")
    args = parser.parse_args()
    setting = contenders.Setting(args.shardwright, args.precision, args.ranks)
    extra = "".join(f"+{name}" for name in EXTRAS if getattr(args, name))
    lacking = "".join(f", no {name}" for name in EXTRAS if not getattr(args, name))
    for model in args.models:
        title = f"{MODELS[model].title}, {args.precision}{lacking}"
        harness.say(title)
        with harness.scratch_folder() as scratch:
            job = prepare(MODELS[model], args.tiny, scratch)
            everyone = {
                name: contenders.peer(name + extra, job, setting) for name in [OURS, *PEERS]
            }
            step_count = args.steps * (5 if model == "layers" else 1)
            rows = rows_for(title, measure_in_turns(everyone, scratch, step_count))
        harness.save(args, "binding", title, rows)
        print(tables.table(TITLES, rows))


if __name__ == "__main__":
    main()
