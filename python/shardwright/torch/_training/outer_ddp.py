"""Keeps PyTorch's own DDP off the parameters that the engine averages.

Trainer, Accelerate and replicate() put one around whatever they are given. Its reducer would read
each `.grad` before the engine has filled it, and write that back over the average. So it gets a
new reducer, for the other parameters only, and goes on with the rest of its work.
"""

import functools
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from shardwright.torch import _private
from shardwright.torch._training.comm_hooks import is_mean_over
from shardwright.torch._units.wrapping import (
    Wrapping,
    averaged_by_pytorch,
    wrapping_of,
    wrappings_of,
)

_left_out: "weakref.WeakKeyDictionary[nn.Module, set[int]]" = weakref.WeakKeyDictionary()


def _is_ours(param: torch.Tensor) -> bool:
    wrapping = wrapping_of(param)
    return wrapping is not None and not wrapping.is_provisional


def _conflict(ddp: Any, wrappings: list[Wrapping]) -> str | None:
    """What the script has asked of PyTorch's DDP that the engine's average would pass over."""
    ranks = dist.get_process_group_ranks(ddp.process_group)
    for wrapping in wrappings:
        if not set(ranks) <= set(wrapping.world.ranks):
            return f"average over ranks {ranks} and not {list(wrapping.world.ranks)}"
    if ddp.mixed_precision is not None:
        return "apply its mixed_precision"
    if _private.ddp_is_joining(ddp):
        return "join()"
    if any(map(_is_ours, _private.ddp_delayed_parameters(ddp))):
        return "apply its delay_all_reduce_named_params"
    for hook, state in _private.ddp_comm_hooks(ddp):
        if not is_mean_over(ranks, state, hook):
            return "run a communication hook"
    return None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _before_forward(ddp: Any) -> None:
    if not torch.is_grad_enabled():
        return
    params = _private.ddp_parameters(ddp)
    averaged_by_pytorch[ddp] = {id(param) for param in params if param.requires_grad}
    ours = [param for param in [*params, *_private.ddp_delayed_parameters(ddp)] if _is_ours(param)]
    if not any(param.requires_grad for param in ours):
        return
    wrappings = wrappings_of(ours)
    conflict = _conflict(ddp, wrappings)
    if conflict is not None:
        raise NotImplementedError(
            f"PyTorch's DistributedDataParallel can't {conflict} for parameters whose gradients "
            "shardwright averages. Ask that of shardwright's wrapper, or use only one of the two"
        )
    if _left_out.get(ddp) != set(map(id, ours)):
        _private.replace_ddp_reducer(ddp, _is_ours)
        _left_out[ddp] = set(map(id, ours))
    for wrapping in wrappings:
        wrapping.reducer.outer_wrappers.add(ddp)
        wrapping.reducer.note_forward()


@functools.cache
def install() -> None:
    """Ours are equal already, and sending them at the start would gather the model."""
    _private.hook_ddp(_before_forward, _is_ours)
