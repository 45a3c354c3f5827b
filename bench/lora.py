"""LoRA on SmolLM2-135M with chats of uneven length, beside TRL with PEFT. It takes six minutes.

A trial finds each side's fastest and leanest settings. Settings are named as in 2x1+tcmalloc: ranks
x chats in a forward pass, and then any of +recompute and, for TRL, +tcmalloc, +hugepages, +flat
(padding-free), +unchunked (transformers' loss) and +compile. The ranks share the cores.
"""

import argparse
import json
import random
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from bench import contenders, harness, tables, workloads
from bench.contenders import OURS, Setting
from bench.measure import Contender, Measurement, Process, RunFailed, measure_in_turns
from bench.workloads import NO_LABEL, Job

PEER = "TRL"
LORA_RANK = 16
# Tokens in the turns of a step's chats: the system's, and then the user's and the assistant's in
# turn. Each chat comes twice, so that grouping by length does as well as it would on many chats.
TURNS = [[21, 14, 21], [21, 27, 56], [21, 19, 62, 16, 42], [21, 45, 104, 22, 128]]
BATCH_SIZE = 2 * len(TURNS)
STEP_COUNT = 32
Trial = dict[str, Measurement]


def with_chats(job: Job) -> Job:
    """Every step has the same lengths, in an order of its own, and random tokens."""
    rng = random.Random(0)
    path = job.data.with_stem("chats")
    with path.open("w") as file:
        for _ in range(STEP_COUNT):
            for turns in rng.sample(2 * TURNS, BATCH_SIZE):
                ids, labels = [], []
                for index, length in enumerate(turns):
                    tokens = [rng.randrange(5, job.config["vocab_size"]) for _ in range(length)]
                    ids += tokens
                    labels += tokens if index > 0 and index % 2 == 0 else [NO_LABEL] * length
                print(json.dumps({"input_ids": ids, "labels": labels}), file=file)
    return replace(job, data=path, length=max(map(sum, TURNS)))


def with_weights(job: Job, setting: Setting, scratch: Path) -> Job:
    """Adapters need a base that both sides load, so a stand-in is saved after one step."""
    train = contenders.native(job, setting, "--steps", "1", "--no-checkpoints")
    subprocess.run(train(scratch / "base")[0].argv, check=True, capture_output=True)
    return replace(job, folder=scratch / "base" / "model")


def contender(name: str, job: Job, setting: Setting) -> Contender:
    side, words = name.split()
    shape, *extras = words.split("+")
    ranks, samples = map(int, shape.split("x"))
    threads = str(max(setting.ranks // ranks, 1))
    flags = ["--lora-rank", str(LORA_RANK), "--batch-size", str(BATCH_SIZE)]
    if side == OURS:
        flags += ["--threads", threads, *(f"--{extra}" for extra in extras)]
        return contenders.native(
            replace(job, samples=samples), replace(setting, ranks=ranks), *flags
        )
    env = contenders.script_environment(setting.command, extras)
    env |= {"OMP_NUM_THREADS": threads, "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    env["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    argv = [
        *(sys.executable, "-m", "bench.lora_peer", *flags, "--extras", *extras),
        *("--model", str(job.folder), "--data", str(job.data), "--precision", setting.precision),
        *("--ranks", str(ranks), "--samples", str(samples), "--lr", contenders.LEARNING_RATE),
    ]
    return lambda out: [
        Process([*argv, "--out", str(out), "--rank", str(rank)], env) for rank in range(ranks)
    ]


def fastest(runs: Trial, side: str) -> str:
    return min((name for name in runs if name.startswith(side)), key=lambda n: runs[n].seconds)


def leanest(runs: Trial, side: str) -> str:
    return min((name for name in runs if name.startswith(side)), key=lambda n: runs[n].peak_bytes)


def try_ours(enter: Callable[[str], None], ranks: int) -> None:
    for settings in [f"{ranks}x1", "1x2", "1x4", "1x1+recompute"]:
        enter(f"{OURS} {settings}")


def try_peers(enter: Callable[[str], None], ranks: int, trial: Trial) -> None:
    """Neither of the first two pads."""
    for shape in [f"{ranks}x1", "1x2"]:
        enter(f"{PEER} {shape}+tcmalloc+hugepages")
    chunked = fastest(trial, PEER)
    enter(f"{chunked}+unchunked")
    shape, extras = fastest(trial, PEER).split()[1].split("+", 1)
    enter(f"{PEER} {shape.split('x')[0]}x4+{extras}+flat")
    loss = min(["", "+unchunked"], key=lambda each: trial[chunked + each].peak_bytes)
    for allocator in ["+tcmalloc", ""]:
        enter(f"{PEER} 1x1+recompute{allocator}{loss}")


def compare(args: argparse.Namespace, setting: Setting, scratch: Path) -> dict[str, Trial]:
    job = with_chats(workloads.prepare(workloads.WORKLOADS["smollm2"], args.tiny, scratch))
    if args.tiny:
        job = with_weights(job, setting, scratch)

    def in_turns(names: list[str], steps: int) -> Trial:
        field = {name: contender(name, job, setting) for name in names}
        return measure_in_turns(field, scratch, steps, warmup_steps=1)

    trial: Trial = {}

    def enter(name: str) -> None:
        trial.update(in_turns([name], 1))
        harness.say(f"{name}: {trial[name].seconds:.2f} s, {trial[name].peak_bytes / 1e9:.2f} GB")

    try_ours(enter, args.ranks)
    for settings in args.peers or []:
        enter(f"{PEER} {settings}")
    if not args.peers:
        try_peers(enter, args.ranks, trial)
    peer = fastest(trial, PEER)
    names = [fastest(trial, OURS), peer, peer.replace("+unchunked", "") + "+skipping"]
    harness.say(f"in turns: {', '.join(names)}")
    return {"timed": in_turns(names, args.steps), "trial": trial}


def tables_of(figures: dict[str, Any]) -> list[str]:
    """`figures` has what compare() gave for each precision."""
    ratios, rows = [], []
    for precision, runs in figures.items():
        timed, trial = (
            {name: Measurement(**run) for name, run in runs[kind].items()}
            for kind in ["timed", "trial"]
        )
        ours, peer, skipping = timed.values()
        least = [trial[leanest(trial, side)].peak_bytes for side in [OURS, PEER]]
        shares = [peer.seconds / ours.seconds, skipping.seconds / ours.seconds]
        shares += [ours.peak_bytes / peer.peak_bytes, least[0] / least[1]]
        ratios.append([precision, *(f"{share:.2f}×" for share in shares)])
        alone = {f"{name}, alone": run for name, run in trial.items() if name not in timed}
        for name, run in (timed | alone).items():
            memory, loss = f"{run.peak_bytes / 1e9:.2f}", f"{run.first_loss:.3f}"
            rows.append([precision, name, tables.spread(run.step_seconds), memory, loss])
    titles = ["speed over TRL", "if TRL skips positions", "memory of the fastest", "of the leanest"]
    return [
        tables.table(["precision", *titles], ratios),
        tables.table(["precision", "contender", "seconds a step", "peak GB", "first loss"], rows),
    ]


def main() -> None:
    parser = harness.make_parser(__doc__)
    add = parser.add_argument
    default = harness.precisions()[0]
    add("--precision", choices=["bf16", "fp32"], default=default, help=f"default {default}")
    add("--peers", nargs="+", metavar="SETTINGS", help="try these for TRL, and no others")
    add("--steps", type=harness.positive, default=3, help="timed steps of each run; default 3")
    args = parser.parse_args()
    if BATCH_SIZE % (4 * args.ranks):
        parser.error(f"a step has {BATCH_SIZE} chats, which is too few for more than 2 ranks")
    with harness.scratch_folder() as scratch:
        try:
            runs = compare(args, Setting(args.shardwright, args.precision, args.ranks), scratch)
        except RunFailed as failure:
            sys.exit(f"a run failed:\n{failure}")
    figures = {kind: {name: asdict(run) for name, run in runs[kind].items()} for kind in runs}
    print(*tables_of(harness.save(args, "lora", args.precision, figures)["figures"]), sep="\n")


if __name__ == "__main__":
    main()
