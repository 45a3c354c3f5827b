"""Runs on the test hosts of scripts/hosts.sh, and what their links carry."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.measure import POLL_INTERVAL_S, Contender, Process, Run, RunFailed, family

SCRIPT = str(Path(__file__).resolve().parents[1] / "scripts" / "hosts.sh")
SUBNET = "10.78.0"


@dataclass(frozen=True)
class Cluster:
    hosts: int
    ranks_per_host: int
    mbit: int

    @property
    def ranks(self) -> int:
        return self.hosts * self.ranks_per_host

    def mpirun(self) -> list[str]:
        places = [f"{SUBNET}.{host + 1}:{self.ranks_per_host}" for host in range(self.hosts)]
        program = shutil.which("mpirun.openmpi") or "mpirun"
        return [program, "--host", ",".join(places), "-n", str(self.ranks), "--bind-to", "none"]


def why_unavailable() -> str:
    """Empty if this machine can make test hosts."""
    trial = subprocess.run([SCRIPT, "1", "1", "true"], capture_output=True, text=True)
    return f"can't make test hosts: {trial.stderr.strip()}" if trial.returncode else ""


@dataclass(frozen=True)
class Counters:
    """Since the start. Each direction of a cable is a link."""

    step_count: int
    link_bytes: list[int]
    sent_packets: list[int]  # by host


@dataclass(frozen=True)
class Traffic:
    """Of one step, on average."""

    link_bytes: float  # on the busiest link
    sent_packets: float  # by the busiest host


def traffic_between(before: Counters, after: Counters) -> Traffic:
    def most(starts: Sequence[int], ends: Sequence[int]) -> float:
        growth = max(end - start for start, end in zip(starts, ends, strict=True))
        return growth / (after.step_count - before.step_count)

    return Traffic(
        most(before.link_bytes, after.link_bytes), most(before.sent_packets, after.sent_packets)
    )


class NetworkRun(Run):
    """A contender of one process, started on the switch of hosts that are made for it. It can't
    take turns with others: the links would go on emptying their queues while it is stopped."""

    def __init__(self, contender: Contender, cluster: Cluster, out: Path, limit_s: float) -> None:
        (process,) = contender(out)
        argv = [SCRIPT, str(cluster.hosts), str(cluster.mbit), *process.argv]
        super().__init__(lambda _: [Process(argv, process.env)], out)
        self.outermost = self.processes[0]
        self.limit_s = limit_s

    def close(self) -> None:
        """The namespace's first process outlives the others, so none is left when this returns."""
        if self.outermost.poll() is None:
            for first in family(self.outermost.pid)[1:2]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(first, signal.SIGKILL)
                self.outermost.wait()
        super().close()

    def reach(self, step_count: int) -> Counters:
        """Waits until it has taken at least `step_count` steps in all."""
        deadline = time.monotonic() + self.limit_s
        while self.outermost.poll() is None:
            known_count = len(self.steps)
            self.read_steps()
            if len(self.steps) >= step_count:
                return self.read_counters()
            if len(self.steps) > known_count:
                deadline = time.monotonic() + self.limit_s
            if time.monotonic() > deadline:
                raise RunFailed(f"step {len(self.steps) + 1} took over {self.limit_s:g} s")
            time.sleep(POLL_INTERVAL_S)
        raise RunFailed(self.log_tail())

    def read_counters(self) -> Counters:
        lines = Path(f"/proc/{self.outermost.pid}/net/dev").read_text().splitlines()
        ports = [line.split(":")[1].split() for line in lines if line.lstrip().startswith("port")]
        bytes_in, packets_in, bytes_out = ([int(port[i]) for port in ports] for i in [0, 1, 8])
        return Counters(len(self.steps), bytes_in + bytes_out, packets_in)

    def pid_of(self, rank: int) -> int:
        """Under mpirun."""
        wanted = f"OMPI_COMM_WORLD_RANK={rank}".encode()
        for pid in family(self.outermost.pid):
            with contextlib.suppress(OSError):
                if wanted in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    return pid
        raise RunFailed(f"rank {rank} is not running")
