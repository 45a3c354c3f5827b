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
from torch.nn.parallel import distributed

from shardwright.torch._wrapping import Wrapping, averaged_by_pytorch, wrapping_of, wrappings_of

# These only compute the mean in cheaper ways, so the engine's mean serves in their place.
_AVERAGING_HOOKS = ("default_hooks", "powerSGD_hook")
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
    if ddp._join_config.enable:
        return "join()"
    if any(map(_is_ours, ddp._delay_all_reduce_params)):
        return "apply its delay_all_reduce_named_params"
    for hook, _ in ddp._comm_hooks:
        if not getattr(hook, "__module__", "").endswith(_AVERAGING_HOOKS):
            return "run a communication hook"
    return None


def _replace_reducer(ddp: Any) -> None:
    rows = [
        row for row in zip(*ddp._build_params_for_reducer(), strict=True) if not _is_ours(row[0])
    ]
    # A reducer needs a parameter. One that never gets a gradient keeps it idle.
    rows = rows or [(nn.Parameter(torch.zeros(1, device=ddp.device)), False)]
    ddp._remove_autograd_hooks()
    ddp._ddp_init_helper([row[0] for row in rows], [row[1] for row in rows], {}, ddp.static_graph)
    if ddp.static_graph:
        ddp.static_graph = False
        ddp._set_static_graph()
    for hook, state in ddp._comm_hooks:
        dist._register_comm_hook(ddp.reducer, state, hook)  # type: ignore[attr-defined]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _before_forward(ddp: Any) -> None:
    if not torch.is_grad_enabled():
        return
    params = ddp._module_parameters
    averaged_by_pytorch[ddp] = {id(param) for param in params if param.requires_grad}
    ours = [param for param in [*params, *ddp._delay_all_reduce_params] if _is_ours(param)]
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
        _replace_reducer(ddp)
        _left_out[ddp] = set(map(id, ours))
    for wrapping in wrappings:
        wrapping.reducer.outer_wrappers.add(ddp)
        wrapping.reducer.note_forward()


@functools.cache
def install() -> None:
    """PyTorch has no hook that replicate() would run too, so two of its functions are wrapped."""
    pytorch: Any = distributed
    pre_forward = pytorch.DistributedDataParallel._pre_forward
    send_state = pytorch._sync_module_states

    def checked_pre_forward(ddp: Any, /, *args: Any, **kwargs: Any) -> Any:
        _before_forward(ddp)
        return pre_forward(ddp, *args, **kwargs)

    def send_other_state(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        """Ours are equal already, and sending them would gather the model."""
        ours = {name for name, param in module.named_parameters() if _is_ours(param)}
        kwargs["params_and_buffers_to_ignore"] = ours.union(kwargs["params_and_buffers_to_ignore"])
        return send_state(module, *args, **kwargs)

    pytorch.DistributedDataParallel._pre_forward = checked_pre_forward
    pytorch._sync_module_states = send_other_state
