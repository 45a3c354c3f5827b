"""Who runs in the benchmarks, and with what command."""

import ctypes.util
import itertools
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.measure import Contender, Process
from bench.workloads import Job

OURS = "shardwright"
LEARNING_RATE = "5e-5"
ENDLESS = str(10**9)  # steps: a run is killed once it is measured, and so never saves
WRAPPERS = ["ddp", "fsdp1", "fsdp2"]
ALL_PEERS = [
    wrapper + "".join(extras)
    for wrapper in WRAPPERS
    for extras in itertools.product(["", "+tcmalloc"], ["", "+hugepages"], ["", "+compile"])
]


@dataclass(frozen=True)
class Setting:
    """What all contenders of one comparison have in common."""

    command: Path
    precision: str
    ranks: int
    device: str = "cpu"


def run_flags(job: Job, setting: Setting) -> list[str]:
    """The flags that `train` and `plan` share."""
    return [
        *("--model", str(job.folder), "--precision", setting.precision),
        *("--batch-size", str(job.samples * setting.ranks)),
        *("--micro-batch-size", str(job.samples), "--seq-len", str(job.length)),
        *("-n", str(setting.ranks), "--threads", "1", "--reduce", "exact"),
    ]


def native(job: Job, setting: Setting, *flags: str, env: dict[str, str] | None = None) -> Contender:
    """Later flags win."""
    argv = [
        *(str(setting.command), "train", "--device", setting.device, *run_flags(job, setting)),
        *("--data", str(job.data), "--no-shuffle", "--steps", ENDLESS),
        *("--cache-dir", str(job.data.with_name("cache"))),
        *("--lr", LEARNING_RATE, "--schedule", "constant", "--max-grad-norm", "0", *flags),
    ]
    return lambda out: [Process([*argv, "--out", str(out)], env or {})]


def script_environment(command: Path, extras: list[str]) -> dict[str, str]:
    """For a PyTorch script, which may import the binding."""
    env = {
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(Path(__file__).resolve().parents[1] / "python"),
        "SHARDWRIGHT_BUILD": str(command.parent.resolve()),
    }
    if "tcmalloc" in extras:
        env["LD_PRELOAD"] = find_tcmalloc()
    if "hugepages" in extras:  # which the engine asks for too
        env["THP_MEM_ALLOC_ENABLE"] = "1"
    return env


def peer(name: str, job: Job, setting: Setting) -> Contender:
    """The ranks are started directly, so that torchrun's memory does not count against them."""
    wrapper, *extras = name.split("+")
    env = script_environment(setting.command, extras) | {"GLOO_SOCKET_IFNAME": "lo"}
    if setting.device == "cpu":
        env["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    argv = [
        *(sys.executable, str(Path(__file__).with_name("peer.py")), "--wrapper", wrapper),
        *("--model", str(job.folder), "--data", str(job.data), "--ranks", str(setting.ranks)),
        *("--precision", setting.precision, "--samples", str(job.samples), "--lr", LEARNING_RATE),
        *("--device", setting.device),
        *(f"--{name}" for name in ["compile", "compile-blocks"] if name in extras),
    ]
    return lambda out: [
        Process([*argv, "--out", str(out), "--rank", str(rank)], env)
        for rank in range(setting.ranks)
    ]


def find_tcmalloc() -> str:
    library = ctypes.util.find_library("tcmalloc_minimal")
    if not library:
        sys.exit("tcmalloc is missing. On Debian and Ubuntu, install libtcmalloc-minimal4.")
    return library
