"""What torchrun, mpirun or srun says about this process."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.distributed as dist


class _Names(NamedTuple):
    rank: str
    size: str
    local_rank: str
    local_size: str


# The innermost launcher comes first. A Slurm batch script has SLURM_PROCID and SLURM_NTASKS too,
# but only a task of srun has the step's variables.
_LAUNCHERS = (
    _Names("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    _Names(*(f"OMPI_COMM_WORLD_{x}" for x in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    _Names("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    _Names("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)
_WAYS_OUT = "call torch.distributed.init_process_group() first, or set WORLD_SIZE=1 to train alone"


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    if not text.strip().isdecimal():
        raise ValueError(f"{name} must be a whole number, not {text!r}")
    return int(text)


def _started() -> list[_Names]:
    return [names for names in _LAUNCHERS if os.environ.get(names.size)]


def started_rank_count() -> int:
    if dist.is_initialized():
        return dist.get_world_size()
    return next((_number(names.size) for names in _started()), 1)


def start_process_group() -> None:
    """Unless there is one, or this is the only process: ranks must never each train alone."""
    if dist.is_initialized():
        return
    for names in _started()[:1]:
        size = _number(names.size)
        if size <= 1:
            return
        if not (os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")):
            raise RuntimeError(
                f"{names.size} is {size}, but the ranks have no place to meet: set MASTER_ADDR "
                f"and MASTER_PORT, {_WAYS_OUT}"
            )
        # A job script may export WORLD_SIZE, and leave the rank to srun.
        ranks = [n.rank for n in _started() if _number(n.size) == size and n.rank in os.environ]
        # Lightning goes by the backend's name, to avoid the reductions that Gloo lacks.
        backend = None if torch.accelerator.is_available() else "gloo"
        dist.init_process_group(backend, rank=_number([*ranks, names.rank][0]), world_size=size)
        return
    if os.environ.get("PMIX_RANK", "0") != "0":
        raise RuntimeError(
            f"PMIX_RANK is {os.environ['PMIX_RANK']}, but nothing says how many ranks there are: "
            f"set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, {_WAYS_OUT}"
        )


def _describing_this_process() -> Iterator[_Names]:
    """A launcher that started fewer tasks than there are ranks only started their parents."""
    yield _LAUNCHERS[0]
    for names in _started():
        if not dist.is_initialized() or dist.get_world_size() == _number(names.size):
            yield names


def local_rank() -> int | None:
    found = [n.local_rank for n in _describing_this_process() if os.environ.get(n.local_rank)]
    return _number(found[0]) if found else None


def ranks_per_host() -> int | None:
    found = [n.local_size for n in _describing_this_process() if os.environ.get(n.local_size)]
    if not found:
        return None
    text = os.environ[found[0]]
    counts = set(re.sub(r"\(x\d+\)", "", text).split(","))  # Slurm writes 2(x3),1
    count = counts.pop()
    if counts or not count.isdecimal() or int(count) == 0:
        raise ValueError(
            f"{found[0]} is {text!r}, but hybrid sharding needs the same number of ranks on "
            "every host; pass a device mesh"
        )
    return int(count)
