"""Training on several hosts, which are network namespaces on this machine with limited links.

  speed     seconds and bytes a step, beside FSDP2 on Gloo
  messages  a rank's control messages in a step, as the ranks grow
  packets   what a host sends in a step when the model is next to nothing
  late      many ranks, of which one is stopped for a while
  schedule  what 7 B and 70 B parameters would send on up to 4,096 ranks

For one figure, try: --parts speed --works fsdp --contenders trainer"""

import argparse
import contextlib
import json
import math
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any

from bench import contenders, harness, network, tables
from bench import schedule as large_models
from bench.measure import Contender, Process, RunFailed
from bench.network import Cluster, NetworkRun, Traffic

WIDE, NARROW = 512, 16
VOCABULARY, TOKENS = 256, 8
WARMUP_STEPS = 1  # which makes the connections, and shows the engine the order of the units
CROWDED_HOST = 8  # ranks

TRAINER_FLAGS = {
    "trainer": [],
    "auto": ["--sum-group", "auto"],
    "exact": ["--reduce", "exact"],
}
PEER_MODULES = {
    "fsdp2": "torch.distributed.fsdp",
    "fsdp2-kept": "torch.distributed.fsdp",
    "binding": "shardwright.torch",
}
PEERS = ["fsdp2", "fsdp2-kept"]
NAMES = {
    "fsdp2": "FSDP2 on Gloo",
    "fsdp2-kept": "FSDP2, blocks kept",
    "trainer": "trainer",
    "auto": "trainer, `--sum-group auto`",
    "exact": "trainer, `--reduce exact`",
    "binding": "binding",
}
WORKS = ["fsdp", "hsdp", "fsdp-single"]
TITLES = {
    "speed": [
        *("work", "contender", "seconds a step", "speed over FSDP2", "over FSDP2, blocks kept"),
        *("MB on the busiest link", "`plan`'s MB", "link busy"),
    ],
    "messages": ["ranks", "hosts", "messages a rank and step", "over log₂ of the ranks"],
    "packets": ["hosts", "packets a step from the busiest host", "kB on the busiest link"],
    "late": [
        *("ranks", "seconds that one is stopped", "seconds a step", "with the stop"),
        *("messages a rank and step", "with the stop"),
    ],
    "schedule": large_models.TITLES,
}

Rows = list[list[str]]
Step = dict[str, Any]


@dataclass(frozen=True)
class Work:
    """A GPT-2 of 4 blocks in fp32 under SGD, with one sample in a micro-batch."""

    cluster: Cluster
    width: int
    strategy: str = "fsdp"
    microbatches: int = 1  # a rank and step

    @property
    def batch_size(self) -> int:
        return self.cluster.ranks * self.microbatches

    @property
    def title(self) -> str:
        shape = f"{self.cluster.hosts} hosts × {self.cluster.ranks_per_host}"
        return f"`{self.strategy}`, {shape}, {self.microbatches} a rank, {self.cluster.mbit} Mbit/s"


def write_inputs(work: Work, folder: Path) -> None:
    config = {"model_type": "gpt2", "n_layer": 4, "n_embd": work.width, "n_positions": TOKENS}
    config |= {"n_head": max(1, work.width // 64), "vocab_size": VOCABULARY}
    config |= {"bos_token_id": 0, "eos_token_id": 0}
    (folder / "model").mkdir()
    (folder / "model" / "config.json").write_text(json.dumps(config))
    rng = random.Random(0)
    with (folder / "data.jsonl").open("w") as file:
        for _ in range(16 * work.batch_size):
            ids = rng.choices(range(1, VOCABULARY), k=TOKENS)
            print(json.dumps({"input_ids": ids, "labels": ids}), file=file)


def planned_flags(work: Work, name: str, folder: Path) -> list[str]:
    """The flags that `train` and `plan` share."""
    return [
        *("--model", str(folder / "model"), "--device", "cpu", "--precision", "fp32"),
        *("--optimizer", "sgd", "--strategy", work.strategy, "--threads", "1"),
        *("--batch-size", str(work.batch_size), "--micro-batch-size", "1"),
        *("--seq-len", str(TOKENS), *TRAINER_FLAGS[name]),
    ]


def trainer(args: argparse.Namespace, work: Work, name: str, folder: Path) -> Contender:
    argv = [
        *(*work.cluster.mpirun(), str(args.shardwright.resolve()), "train"),
        *planned_flags(work, name, folder),
        *("--data", str(folder / "data.jsonl"), "--cache-dir", str(folder / "cache")),
        *("--no-shuffle", "--steps", contenders.ENDLESS, "--no-checkpoints"),
        *("--lr", contenders.LEARNING_RATE, "--schedule", "constant", "--max-grad-norm", "0"),
    ]
    return lambda out: [Process([*argv, "--out", str(out)])]


def script(args: argparse.Namespace, work: Work, name: str, folder: Path) -> Contender:
    argv = [
        *(sys.executable, "-m", "bench.hosts_peer", "--module", PEER_MODULES[name]),
        *("--model", str(folder / "model"), "--data", str(folder / "data.jsonl")),
        *("--hosts", str(work.cluster.hosts), "--ranks-per-host", str(work.cluster.ranks_per_host)),
        *("--strategy", work.strategy, "--microbatches", str(work.microbatches)),
        *("--lr", contenders.LEARNING_RATE, *(["--keep-blocks"] if name == "fsdp2-kept" else [])),
    ]
    extras = [] if args.tiny else ["tcmalloc", "hugepages"]
    env = contenders.script_environment(args.shardwright, extras)
    return lambda out: [Process([*argv, "--out", str(out)], env)]


@contextlib.contextmanager
def running(args: argparse.Namespace, work: Work, name: str = "trainer") -> Iterator[NetworkRun]:
    harness.say(f"{work.title}, {work.width} wide: {NAMES[name]}")
    with harness.scratch_folder() as folder:
        write_inputs(work, folder)
        contender = (script if name in PEER_MODULES else trainer)(args, work, name, folder)
        run = NetworkRun(contender, work.cluster, folder / "run", args.limit)
        with contextlib.closing(run):
            yield run


@contextlib.contextmanager
def going_on(args: argparse.Namespace) -> Iterator[None]:
    """A run that fails costs only its own row, and the exit status."""
    try:
        yield
    except RunFailed as failure:
        harness.say(f"That run failed:\n{failure}")
        args.failure_count += 1


def measure(
    args: argparse.Namespace, work: Work, step_count: int, name: str = "trainer"
) -> tuple[list[Step], Traffic]:
    with running(args, work, name) as run:
        before = run.reach(WARMUP_STEPS)
        after = run.reach(before.step_count + step_count)
    return run.steps[before.step_count :], network.traffic_between(before, after)


def planned_link_bytes(args: argparse.Namespace, work: Work, name: str) -> float | None:
    if name in PEER_MODULES:
        return None
    with harness.scratch_folder() as folder:
        write_inputs(work, folder)
        argv = [args.shardwright, "plan", "--json", *planned_flags(work, name, folder)]
        argv += ["-n", work.cluster.ranks, "--ranks-per-host", work.cluster.ranks_per_host]
        plan = json.loads(subprocess.check_output(list(map(str, argv))))
    size: float = plan["strategies"][work.strategy]["link_bytes"]
    return size


def megabytes(size: float | None) -> str:
    return "" if size is None else f"{size / 1e6:.1f}"


def compare(args: argparse.Namespace, work: Work) -> Rows:
    rows: Rows = []
    peer_seconds: dict[str, float] = {}
    for name in [name for name in NAMES if name in args.contenders]:
        with going_on(args):
            steps, traffic = measure(args, work, args.steps, name)
            seconds = [step["seconds"] for step in steps]
            speeds = [
                f"{peer_seconds[peer] / median(seconds):.2f}×" if peer in peer_seconds else ""
                for peer in PEERS
            ]
            if name in PEERS:
                peer_seconds[name] = median(seconds)
            sizes = map(megabytes, [traffic.link_bytes, planned_link_bytes(args, work, name)])
            busy = 8 * traffic.link_bytes / (work.cluster.mbit * 1e6) / mean(seconds)
            title = "" if rows else work.title
            figures = [tables.spread(seconds), *speeds, *sizes, f"{busy:.0%}"]
            rows.append([title, NAMES[name], *figures])
    return rows


def speed(args: argparse.Namespace) -> Iterator[tuple[str, Rows]]:
    hosts, width = (2, 64) if args.tiny else (4, WIDE)
    shared = Cluster(hosts, args.ranks, args.mbit)
    works = {
        "fsdp": Work(shared, width),
        "hsdp": Work(shared, width, "hsdp", microbatches=4),
        "fsdp-single": Work(Cluster(shared.ranks, 1, args.mbit), width),
    }
    for name in args.works:
        yield str(WORKS.index(name)), compare(args, works[name])


def crowd(args: argparse.Namespace, ranks: int) -> Work:
    ranks_per_host = math.gcd(ranks, 2 if args.tiny else CROWDED_HOST)
    return Work(Cluster(ranks // ranks_per_host, ranks_per_host, args.mbit), NARROW)


def most_messages(steps: list[Step]) -> float:
    return float(max(step["messages"] for step in steps))


def messages(args: argparse.Namespace) -> Iterator[tuple[str, Rows]]:
    for ranks in args.rank_counts or ([4] if args.tiny else [16, 32, 64, 128, 256]):
        work = crowd(args, ranks)
        with going_on(args):
            count = most_messages(measure(args, work, args.steps)[0])
            figures = [f"{count:,.0f}", f"{count / max(1, math.log2(ranks)):.1f}"]
            yield f"{ranks:06}", [[str(ranks), str(work.cluster.hosts), *figures]]


def packets(args: argparse.Namespace) -> Iterator[tuple[str, Rows]]:
    hosts = args.packet_hosts or (3 if args.tiny else 32)
    with going_on(args):
        # The counters are read a little after a step's end, which many steps make up for.
        _, traffic = measure(args, Work(Cluster(hosts, 1, args.mbit), NARROW), 5 * args.steps)
        yield "", [[str(hosts), f"{traffic.sent_packets:,.0f}", f"{traffic.link_bytes / 1e3:,.0f}"]]


def late(args: argparse.Namespace) -> Iterator[tuple[str, Rows]]:
    ranks = args.late_ranks or (4 if args.tiny else 128)
    with going_on(args), running(args, crowd(args, ranks)) as run:
        usual_count = run.reach(WARMUP_STEPS + args.steps).step_count
        pid = run.pid_of(ranks // 2)
        os.kill(pid, signal.SIGSTOP)
        time.sleep(args.late_seconds)
        run.read_steps()
        os.kill(pid, signal.SIGCONT)
        run.reach(len(run.steps) + 2)
        usual, later = run.steps[WARMUP_STEPS:usual_count], run.steps[usual_count:]
        seconds = [median(s["seconds"] for s in usual), max(s["seconds"] for s in later)]
        figures = [f"{each:#.3g}" for each in seconds]
        figures += [f"{most_messages(steps):,.0f}" for steps in [usual, later]]
        yield "", [[str(ranks), f"{args.late_seconds:g}", *figures]]


def schedule(args: argparse.Namespace) -> Iterator[tuple[str, Rows]]:
    yield "", list(large_models.rows(args.shardwright))


PARTS: dict[str, Callable[[argparse.Namespace], Iterator[tuple[str, Rows]]]] = {
    part.__name__: part for part in [speed, messages, packets, late, schedule]
}


def tables_of(figures: dict[str, Rows]) -> list[str]:
    """`figures` has rows under the name of their part, followed by their place in its table."""
    rows = {
        part: [row for key in sorted(figures) if key.startswith(part) for row in figures[key]]
        for part in PARTS
    }
    return [tables.table(TITLES[part], rows[part]) for part in PARTS if rows[part]]


def parse_arguments() -> argparse.Namespace:
    parser = harness.make_parser(__doc__)
    add, positive = parser.add_argument, harness.positive
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add("--works", nargs="+", choices=WORKS, default=WORKS, help="the last has one rank a host")
    add("--contenders", nargs="+", choices=NAMES, default=list(NAMES))
    add("--steps", type=positive, default=3, help="timed steps of each run; default 3")
    add("--mbit", type=positive, default=400, help="of each link, each way; default 400")
    add("--limit", type=positive, default=120, help="seconds to wait for a step; default 120")
    add("--rank-counts", nargs="+", type=positive, help="of `messages`; default 16 to 256")
    add("--packet-hosts", type=positive, help="default 32")
    add("--late-ranks", type=positive, help="default 128")
    add("--late-seconds", type=float, default=5, help="default 5")
    parser.set_defaults(failure_count=0)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    if reason := network.why_unavailable():
        sys.exit(reason)
    for part in args.parts:
        figures = {}
        for place, rows in PARTS[part](args):
            figures[f"{part} {place}"] = rows
            harness.save(args, "hosts", f"{part} {place}", rows)
        print(*tables_of(figures), flush=True)
    if args.failure_count:
        sys.exit(f"{args.failure_count} of the runs failed.")


if __name__ == "__main__":
    main()
