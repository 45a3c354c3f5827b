"""Saves and loads BERT-base with AdamW's state, in turns with torch.distributed.checkpoint.

The files go into $TMPDIR, which should be on the disk that you want to measure."""

import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from bench import harness, tables, workloads

OURS, PEER = "shardwright", "torch.distributed.checkpoint"
TITLES = ["seconds", OURS, PEER, "speed-up"]
SAVE, PAUSE = "save, until durable", "pause of a background save that copies at once"
LAZY = "pause of `train`, against the peer's whole save"
COLD, WARM = "load from the disk", "load from the page cache"
RESUME, DISK = "verify, then load from the disk", "plain write and fsync of as many bytes"
BERT_BASE = {"model_type": "bert", "vocab_size": 30522, "hidden_size": 768}
BERT_BASE |= {"num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
Seconds = dict[tuple[str, str], list[float]]


class Ranks:
    """Processes that do what they are asked, and are idle in between."""

    def __init__(self, commands: list[list[str]], stack: ExitStack) -> None:
        env = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen(argv, env=env, **pipes) for argv in commands]
        for process in processes:
            stack.enter_context(process)
            stack.callback(process.kill)
        self.first = processes[0]

    def ask(self, action: str, path: Path) -> float:
        assert self.first.stdin and self.first.stdout
        print(action, path, file=self.first.stdin, flush=True)
        return float(self.first.stdout.readline() or sys.exit(f"{action} failed"))


def evict(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fill_cache(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def remove(folder: Path) -> None:
    """Also waits for the file system to finish, so that the next turn doesn't pay for it."""
    shutil.rmtree(folder)
    os.sync()


def plain_write_seconds(folder: Path, size: int) -> float:
    folder.mkdir()
    block = os.urandom(1 << 20)
    started = time.perf_counter()
    with (folder / "plain").open("wb", buffering=0) as file:
        for _ in range(0, size, len(block)):
            file.write(block)
        os.fsync(file.fileno())
    seconds = time.perf_counter() - started
    remove(folder)
    return seconds


def take_turn(name: str, ranks: Ranks, folder: Path, seconds: Seconds) -> int:
    """Returns the checkpoint's size."""
    seconds[SAVE, name].append(ranks.ask("save", folder))
    size = sum(path.stat().st_size for path in folder.iterdir())
    evict(folder)
    seconds[COLD, name].append(ranks.ask("load", folder))
    fill_cache(folder)
    seconds[WARM, name].append(ranks.ask("load", folder))
    if name == OURS:
        evict(folder)
        seconds[RESUME, name].append(ranks.ask("resume", folder))
        remove(folder)
        seconds[LAZY, name].append(ranks.ask("lazy", folder))
    remove(folder)
    seconds[PAUSE, name].append(ranks.ask("background", folder))
    remove(folder)
    return size


def rows_of(seconds: Seconds) -> list[list[str]]:
    def row(title: str, ours: list[float], theirs: list[float]) -> list[str]:
        ratio = f"{median(theirs) / median(ours):.2f}×"
        return [title, tables.spread(ours), tables.spread(theirs), ratio]

    return [
        *(row(each, seconds[each, OURS], seconds[each, PEER]) for each in [SAVE, PAUSE]),
        row(LAZY, seconds[LAZY, OURS], seconds[SAVE, PEER]),
        *(row(each, seconds[each, OURS], seconds[each, PEER]) for each in [COLD, WARM]),
        row(f"{RESUME} (the peer only loads)", seconds[RESUME, OURS], seconds[COLD, PEER]),
        [DISK, tables.spread(seconds[DISK, ""]), "", ""],
    ]


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--rounds", type=harness.positive, default=5, help="default 5")
    args = parser.parse_args()
    seconds: Seconds = defaultdict(list)
    with harness.scratch_folder() as scratch, ExitStack() as stack:
        bert = replace(workloads.WORKLOADS["bert"], hub_name=None, config=BERT_BASE)
        model, count = workloads.prepare(bert, args.tiny, scratch).folder, str(args.ranks)
        ours = [args.shardwright.parent / "bench/checkpoint_ranks", model / "config.json"]
        launcher = [str(args.shardwright), "run", "-n", count, "--"]
        peer = [sys.executable, "-m", "bench.checkpoint_peer", str(model)]
        contenders = {
            OURS: Ranks([[*launcher, *map(str, ours)]], stack),
            PEER: Ranks([[*peer, str(rank), count] for rank in range(args.ranks)], stack),
        }
        for ranks in contenders.values():
            ranks.ask("start", scratch)
        for number in range(args.rounds):
            harness.say(f"round {number + 1} of {args.rounds}")
            size = min(take_turn(*each, scratch / "saved", seconds) for each in contenders.items())
            seconds[DISK, ""].append(plain_write_seconds(scratch / "saved", size))
    rows = rows_of(seconds)
    harness.save(args, "checkpoint", "bert", rows)
    print(f"{size / 1e9:.2f} GB\n{tables.table(TITLES, rows)}")


if __name__ == "__main__":
    main()
