"""The communication hooks in whose place the engine's mean can serve."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist

# These compute the mean, or come close to it with fewer bytes.
_AVERAGING_MODULES = (
    "torch.distributed.algorithms._comm_hooks.default_hooks",
    "torch.distributed.algorithms.ddp_comm_hooks.default_hooks",
    "torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook",
)


def is_mean_over(ranks: Sequence[int], state: Any, hook: Any) -> bool:
    if not inspect.isfunction(hook) or hook.__module__ not in _AVERAGING_MODULES:
        return False
    inner = inspect.getclosurevars(hook).nonlocals.get("hook")  # of a compressing wrapper
    if inner is not None:
        return is_mean_over(ranks, state, inner)
    if not dist.is_initialized():
        return True
    group = getattr(state, "process_group", state) or dist.group.WORLD
    return set(dist.get_process_group_ranks(group)) == set(ranks)
