"""Times training runs and measures their memory, from outside.

Runs that are compared take turns, a step each, and are stopped in between. So a machine's moods hit
all alike, and each pays for its start and its warm-up once.
"""

import contextlib
import json
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

POLL_INTERVAL_S = 0.01
# The optimizer's state appears at the end of the first step, so the second sets the peak.
WARMUP_STEPS = 2
# Reading the proportional size walks the page tables, so it waits for this much resident growth.
GROWTH = 1.005


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Process:
    argv: Sequence[str]
    env: dict[str, str] = field(default_factory=dict)


# Gives the processes of a run that writes metrics.jsonl in a folder.
Contender = Callable[[Path], list[Process]]


@dataclass(frozen=True)
class Measurement:
    step_seconds: list[float]  # after the warm-up
    peak_bytes: int
    start_seconds: float  # from the command to the beginning of the first step
    first_loss: float
    wait_share: float  # known for shardwright when it runs alone, and otherwise 0

    @property
    def seconds(self) -> float:
        return median(self.step_seconds)


def family(pid: int) -> list[int]:
    members = [pid]
    with contextlib.suppress(OSError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            members += family(int(child))
    return members


def resident_pages(pid: int) -> int:
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return 0


def proportional_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) * 1024
    return 0


class Run:
    """Starts at once, and after that runs only within advance()."""

    def __init__(self, contender: Contender, out: Path, limit_s: float = math.inf) -> None:
        out.mkdir()
        self.out, self.limit_s = out, limit_s
        self.steps: list[dict[str, Any]] = []
        self.pauses: list[tuple[float, float]] = []
        self.paused_at = self.started_at = time.time()
        self.peak_bytes = self.peak_pages = self.read_size = 0
        with (out / "log").open("w") as log:
            self.processes = [
                subprocess.Popen(
                    process.argv,
                    env={**os.environ, **process.env},
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                for process in contender(out)
            ]

    def send(self, number: signal.Signals) -> None:
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)

    def close(self) -> None:
        self.send(signal.SIGKILL)
        for process in self.processes:
            process.wait()

    def read_steps(self) -> None:
        with (
            contextlib.suppress(FileNotFoundError),
            (self.out / "metrics.jsonl").open("rb") as file,
        ):
            file.seek(self.read_size)
            for line in file:
                if line.endswith(b"\n"):
                    self.read_size += len(line)
                    self.steps.append(json.loads(line))

    def log_tail(self) -> str:
        return "\n".join((self.out / "log").read_text().splitlines()[-15:])

    def sample_memory(self) -> None:
        pids = [pid for process in self.processes for pid in family(process.pid)]
        if sum(map(resident_pages, pids)) > GROWTH * self.peak_pages:
            self.peak_bytes = max(self.peak_bytes, sum(map(proportional_bytes, pids)))
            # Afterwards, so that a peak which had passed by then is read again when it recurs.
            self.peak_pages = max(self.peak_pages, sum(map(resident_pages, pids)))

    def advance(self, step_count: int) -> None:
        """Until it has taken `step_count` steps in all."""
        if self.steps:
            self.pauses.append((self.paused_at, time.time()))
            self.send(signal.SIGCONT)
        while True:
            has_ended = any(process.poll() is not None for process in self.processes)
            self.sample_memory()
            self.read_steps()
            if len(self.steps) >= step_count:
                break
            if has_ended:
                raise RunFailed(self.log_tail())
            if time.time() - self.started_at > self.limit_s:
                raise RunFailed(f"{self.log_tail()}\nIt was stopped after {self.limit_s:.0f} s.")
            time.sleep(POLL_INTERVAL_S)
        self.send(signal.SIGSTOP)
        self.paused_at = time.time()

    def paused_within(self, step: dict[str, Any]) -> float:
        begin, end = step["time"] - step["seconds"], step["time"]
        return float(sum(max(0, min(end, b) - max(begin, a)) for a, b in self.pauses))

    def result(self, timed_steps: int, warmup_steps: int = WARMUP_STEPS) -> Measurement:
        first, timed = self.steps[0], self.steps[warmup_steps : warmup_steps + timed_steps]
        unbroken = [step for step in timed if not self.paused_within(step)]
        shares = [step.get("wait_seconds", 0) / step["seconds"] for step in unbroken]
        return Measurement(
            step_seconds=[step["seconds"] - self.paused_within(step) for step in timed],
            peak_bytes=self.peak_bytes,
            start_seconds=first["time"] - first["seconds"] - self.started_at,
            first_loss=first["loss"],
            wait_share=median(shares or [0]),
        )


def measure_in_turns(
    contenders: Mapping[str, Contender],
    scratch: Path,
    timed_steps: int,
    each_round: Callable[[], None] = lambda: None,
    warmup_steps: int = WARMUP_STEPS,
    limit_s: float = math.inf,
) -> dict[str, Measurement]:
    """All contenders are in memory together."""
    runs: dict[str, Run] = {}
    with contextlib.ExitStack() as stack:
        for name, contender in contenders.items():
            runs[name] = Run(contender, scratch / f"run-{time.monotonic_ns()}", limit_s)
            stack.callback(runs[name].close)
            runs[name].advance(warmup_steps + (timed_steps if len(contenders) == 1 else 0))
        for step in range(1, timed_steps + 1):
            each_round()
            for run in runs.values():
                run.advance(warmup_steps + step)
    return {name: run.result(timed_steps, warmup_steps) for name, run in runs.items()}


def measure(
    contender: Contender, scratch: Path, timed_steps: int = 0, limit_s: float = math.inf
) -> Measurement:
    return measure_in_turns({"": contender}, scratch, timed_steps, limit_s=limit_s)[""]
