"""One PyTorch script under shardwright's fully_shard and under PyTorch's.

Each runs with and without tcmalloc, eagerly and with its blocks compiled, and the best of each is
compared. Both use PyTorch's fused AdamW, have huge pages, and take their steps in turns."""

import argparse
import dataclasses
import itertools

from bench import contenders, harness, tables
from bench.measure import WARMUP_STEPS, Measurement, measure_in_turns
from bench.workloads import WORKLOADS, Workload, prepare

SIDES = ["shardwright-fsdp2", "fsdp2"]
EXTRAS = {"tcmalloc": "tcmalloc", "compile-blocks": "compiled"}
TITLES = [
    *("work", "run", "our seconds a step", "FSDP2's", "our speed-up"),
    *("our peak GB", "FSDP2's", "our share"),
]
SMALL_LAYERS = {"model_type": "small-layers", "vocab_size": 512, "hidden_size": 64}
MODELS = {
    "bert": WORKLOADS["bert"],
    "gpt2": WORKLOADS["gpt2"],
    "layers": Workload("100 small layers", None, 2, 16, SMALL_LAYERS | {"num_hidden_layers": 100}),
}


def figures_of(ours: Measurement, theirs: Measurement) -> list[str]:
    return [
        *(tables.spread(run.step_seconds) for run in (ours, theirs)),
        f"{theirs.seconds / ours.seconds:.2f}×",
        *(f"{run.peak_bytes / 1e9:.2f}" for run in (ours, theirs)),
        f"{ours.peak_bytes / theirs.peak_bytes:.2f}",
    ]


def rows_for(title: str, pairs: dict[str, list[Measurement]]) -> list[list[str]]:
    sides = list(zip(*pairs.values(), strict=True))
    best = {
        "the fastest of each": [min(runs, key=lambda run: run.seconds) for runs in sides],
        "the smallest of each": [min(runs, key=lambda run: run.peak_bytes) for runs in sides],
    }
    return [
        [title * (position == 0), name, *figures_of(*pair)]
        for position, (name, pair) in enumerate((best | pairs).items())
    ]


def parse_arguments() -> argparse.Namespace:
    parser = harness.make_parser(__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--precision", choices=["bf16", "fp32"], default=harness.precisions()[0])
    add("--steps", type=harness.positive, default=3, help="timed; default 3")
    add("--warmup", type=harness.positive, default=WARMUP_STEPS, help="steps; default %(default)s")
    add("--tokens", type=harness.positive, help="at most, for a rank and step")
    switch = argparse.BooleanOptionalAction
    add("--tcmalloc", action=switch, default=True, help="also run on it")
    add("--compile", action=switch, default=True, dest="compile-blocks", help="also run compiled")
    add("--hugepages", action=switch, default=True, help="for every run")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    setting = contenders.Setting(args.shardwright, args.precision, args.ranks)
    choices = [[(), (name,)] if vars(args)[name] else [()] for name in EXTRAS]
    variants = [sum(choice, ()) for choice in itertools.product(*choices)]
    for model in args.models:
        work = MODELS[model]
        if args.tokens:
            samples = min(work.samples, max(args.tokens // work.length, 1))
            work = dataclasses.replace(work, samples=samples)
        title = f"{work.title}, {args.precision}, {work.samples} × {work.length} tokens"
        title += "" if args.hugepages else ", no huge pages"
        step_count = args.steps * (5 if model == "layers" else 1)
        pairs = {}
        with harness.scratch_folder() as scratch:
            job = prepare(work, args.tiny, scratch)
            for extras in variants:  # in pairs, since all would not fit in memory together
                name = ", ".join(EXTRAS[extra] for extra in extras) or "as it comes"
                harness.say(f"{title}: {name}")
                suffix = "".join(f"+{each}" for each in [*extras, *["hugepages"] * args.hugepages])
                both = {side: contenders.peer(side + suffix, job, setting) for side in SIDES}
                if extras == ("compile-blocks",):  # neither is to pay for filling the cache
                    measure_in_turns({"": both[SIDES[0]]}, scratch, 0, warmup_steps=1)
                runs = measure_in_turns(both, scratch, step_count, warmup_steps=args.warmup)
                pairs[name] = list(runs.values())
        rows = rows_for(title, pairs)
        harness.save(args, "binding", title, rows)
        print(tables.table(TITLES, rows))


if __name__ == "__main__":
    main()
