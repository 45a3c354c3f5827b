"""Times a training run and measures its memory, both from outside."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SAMPLE_INTERVAL_S = 0.02
IDLE_INTERVAL_S = 0.25


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Process:
    argv: Sequence[str]
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Measurement:
    step_seconds: list[float]  # after the warm-up
    peak_bytes: int
    start_seconds: float  # from the command to the beginning of the first step
    first_loss: float


def family(pid: int) -> list[int]:
    members = [pid]
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                members += family(int(child))
    return members


def proportional_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) * 1024
    return 0


def read_steps(metrics: Path) -> list[dict[str, Any]]:
    whole_lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return [entry for entry in map(json.loads, whole_lines) if entry["event"] == "step"]


def measure(processes: Sequence[Process], out: Path, warmup: int, steps: int) -> Measurement:
    """Runs the processes until out/metrics.jsonl has `warmup + steps` steps, then kills them.
    Reading a process's memory slows it down, so that is done until the warm-up ends and no more."""
    out.mkdir()
    log = out / "log"
    running: list[subprocess.Popen[bytes]] = []
    peak_bytes, started = 0, time.time()
    try:
        with log.open("w") as file:
            for process in processes:
                env = {**os.environ, **process.env}
                running.append(
                    subprocess.Popen(
                        process.argv, env=env, stdout=file, stderr=file, start_new_session=True
                    )
                )
        while True:
            has_ended = any(each.poll() is not None for each in running)
            done = read_steps(out / "metrics.jsonl")
            if len(done) >= warmup + steps:
                break
            if has_ended:
                raise RunFailed("\n".join(log.read_text().splitlines()[-15:]))
            if len(done) < warmup:
                pids = [pid for each in running for pid in family(each.pid)]
                peak_bytes = max(peak_bytes, sum(map(proportional_bytes, pids)))
            time.sleep(SAMPLE_INTERVAL_S if len(done) < warmup else IDLE_INTERVAL_S)
    finally:
        for each in running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(each.pid, signal.SIGKILL)
            each.wait()
    return Measurement(
        step_seconds=[step["seconds"] for step in done[warmup : warmup + steps]],
        peak_bytes=peak_bytes,
        start_seconds=done[0]["time"] - done[0]["seconds"] - started,
        first_loss=done[0]["loss"],
    )
