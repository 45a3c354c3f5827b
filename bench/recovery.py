"""What losing a rank costs BERT-base under --min-ranks, beside a restart from a checkpoint."""

import json
import os
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from bench import harness, tables
from bench.workloads import WORKLOADS, prepare

TITLES = [
    "way",
    "seconds from a kill to the next step",
    "to a step on all ranks",
    "cost with no failure",
    "useful time",
]
SAMPLES = 2  # a rank and step, so that several steps fit between two kills
SAVE_EVERY = 5
WAYS = {
    "`ddp`, `--min-ranks`": ["--strategy", "ddp", "--min-ranks", "1", "--no-checkpoints"],
    "`fsdp`, `--min-ranks`": ["--strategy", "fsdp", "--min-ranks", "1", "--no-checkpoints"],
    f"`fsdp`, restart, `--save-every {SAVE_EVERY}`": [
        "--save-every",
        str(SAVE_EVERY),
        "--keep",
        "1",
    ],
}


@dataclass
class Watched:
    """Every step that a run logged, also those that it later took again."""

    rank_count: int
    steps: dict[float, dict[str, float]] = field(default_factory=dict)  # by the time of their end
    kills: list[float] = field(default_factory=list)

    def read(self, path: Path) -> None:
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        ranks = self.rank_count
        for entry in map(json.loads, lines):
            if entry["event"] == "step":
                self.steps.setdefault(entry["time"], entry | {"ranks": ranks})
            elif entry["event"] == "ranks":
                ranks = entry["ranks"]

    @property
    def in_order(self) -> list[dict[str, float]]:
        return [self.steps[end] for end in sorted(self.steps)]

    def seconds_to_a_step(self, min_ranks: int) -> list[float]:
        """A step that was logged only after a loss has no messages, and not its true time."""
        starts = [
            step["time"] - step["seconds"]
            for step in self.in_order
            if step["ranks"] >= min_ranks and (step["messages"] or step["ranks"] == 1)
        ]
        later = [[start - kill for start in starts if start > kill] for kill in self.kills]
        return [each[0] for each in later if each]


def watch(
    argv: list[str], ranks: int, out: Path, seconds: float, kill_every: float | None
) -> Watched:
    """Counts from the end of the first step. The oldest process, rank 0, is the one to die."""
    seen = Watched(ranks)
    shutil.rmtree(out, ignore_errors=True)
    process = subprocess.Popen(argv, stderr=subprocess.DEVNULL, start_new_session=True)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    try:
        while not seen.steps or time.time() < min(seen.steps) + seconds:
            if process.poll() is not None:
                raise RuntimeError(f"{' '.join(argv)} ended with status {process.returncode}")
            time.sleep(0.1)
            seen.read(out / "metrics.jsonl")
            kill_at = min(seen.steps, default=time.time()) + (len(seen.kills) + 0.5) * (
                kill_every or seconds * 3
            )
            if time.time() >= kill_at:
                os.kill(int(children.read_text().split()[0]), signal.SIGKILL)
                seen.kills.append(time.time())
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return seen


def row_of(name: str, calm: Watched, broken: Watched) -> list[str]:
    """Whole steps vary by more than copies cost, so that is taken from the time between steps."""
    first, *rest = calm.in_order
    stepping = sum(step["seconds"] for step in rest)
    cost = (rest[-1]["time"] - first["time"]) / stepping - 1
    first, *_, last = broken.in_order
    gained = (last["step"] - first["step"]) * median(step["seconds"] for step in rest)
    useful = gained / (last["time"] - first["time"])
    shown_cost = f"{cost:.1%}" if "--min-ranks" in name else ""
    delays = [tables.spread(broken.seconds_to_a_step(n)) for n in [1, broken.rank_count]]
    return [name, *delays, shown_cost, f"{useful:.0%}"]


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="of each run; default 120")
    parser.add_argument("--kill-every", type=float, default=30, help="seconds; default 30")
    args = parser.parse_args()
    rows = []
    with harness.scratch_folder() as scratch:
        job, out = prepare(WORKLOADS["bert"], args.tiny, scratch), scratch / "run"
        common = [args.shardwright, "train", "-n", args.ranks, "--model", job.folder, "--out", out]
        common += ["--data", job.data, "--steps", 10**7, "--max-restarts", 1000, "--device", "cpu"]
        common += ["--micro-batch-size", SAMPLES, "--batch-size", SAMPLES * args.ranks]
        for name, flags in WAYS.items():
            argv = [str(word) for word in [*common, *flags]]
            harness.say(name)
            # Only copies come seldom enough to need a whole run.
            makes_copies = "fsdp" in flags
            calm = watch(argv, args.ranks, out, args.seconds / (1 if makes_copies else 6), None)
            broken = watch(argv, args.ranks, out, args.seconds, args.kill_every)
            rows.append(row_of(name, calm, broken))
    harness.save(args, "recovery", "rows", rows)
    print(tables.table(TITLES, rows))


if __name__ == "__main__":
    main()
