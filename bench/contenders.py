"""Who runs in the benchmark, and with what command."""

import ctypes.util
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.measure import Process
from bench.workloads import Job

LEARNING_RATE = "5e-5"
WRAPPERS = ["ddp", "fsdp1", "fsdp2"]
EXTRAS = ["tcmalloc", "compile"]
ALL_PEERS = [
    wrapper + extras
    for wrapper in WRAPPERS
    for extras in ["", "+tcmalloc", "+compile", "+tcmalloc+compile"]
]


@dataclass(frozen=True)
class Setting:
    """What all contenders of one comparison have in common."""

    command: Path
    precision: str
    ranks: int
    steps: int


def run_flags(job: Job, setting: Setting) -> list[str]:
    """The flags that `train` and `plan` share."""
    return [
        *("--model", str(job.folder), "--precision", setting.precision),
        *("--batch-size", str(job.samples * setting.ranks)),
        *("--micro-batch-size", str(job.samples), "--seq-len", str(job.length)),
        *("-n", str(setting.ranks), "--threads", "1", "--reduce", "exact"),
    ]


def native(job: Job, setting: Setting, out: Path, *flags: str) -> Process:
    """Later flags win. One step more than needed, so that the run never gets to saving."""
    return Process(
        [
            *(str(setting.command), "train", *run_flags(job, setting)),
            *("--data", str(job.data), "--no-shuffle", "--out", str(out)),
            *("--lr", LEARNING_RATE, "--schedule", "constant", "--max-grad-norm", "0"),
            *("--steps", str(setting.steps + 1), *flags),
        ]
    )


def peer(name: str, job: Job, setting: Setting, out: Path) -> list[Process]:
    """The ranks are started directly, so that torchrun's memory does not count against them."""
    wrapper, *extras = name.split("+")
    env = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    if "tcmalloc" in extras:
        env["LD_PRELOAD"] = find_tcmalloc()
    argv = [
        *(sys.executable, str(Path(__file__).with_name("peer.py")), "--wrapper", wrapper),
        *("--model", str(job.folder), "--data", str(job.data), "--out", str(out)),
        *("--precision", setting.precision, "--samples", str(job.samples), "--lr", LEARNING_RATE),
        *("--steps", str(setting.steps + 1), "--ranks", str(setting.ranks)),
        *(["--compile"] if "compile" in extras else []),
    ]
    return [Process([*argv, "--rank", str(rank)], env) for rank in range(setting.ranks)]


def find_tcmalloc() -> str:
    library = ctypes.util.find_library("tcmalloc_minimal")
    if not library:
        sys.exit("tcmalloc is missing. On Debian and Ubuntu, install libtcmalloc-minimal4.")
    return library
