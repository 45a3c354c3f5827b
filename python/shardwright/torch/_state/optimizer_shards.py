"""Keeps an optimizer's state cut as its parameters are."""

from collections.abc import Iterator

import torch
from torch.optim import Optimizer

from shardwright.torch._engine.shards import Shards
from shardwright.torch._tensor.sharded import ShardedTensor, shard_of

_SCALAR_STATE = {"step", "mu_product", "eta", "mu"}
# In a group that was numbered with no optimizer at hand: the ids of its parameters, in that order,
# each with whether the optimizer must have it.
OWNERS = "shardwright_owners"


def parameters_of(optimizer: Optimizer) -> Iterator[torch.Tensor]:
    return (param for group in optimizer.param_groups for param in group["params"])


def give_state_to_owners(optimizer: Optimizer) -> None:
    for group in optimizer.param_groups:
        listed = group.pop(OWNERS, [])
        params = {id(param): param for param in group["params"]} if listed else {}
        owners = [owner for owner, is_required in listed if is_required or owner in params]
        if not owners or owners == list(params):
            continue
        if set(owners) != set(params):
            raise ValueError(
                "the optimizer has loaded state that was prepared for other parameters; pass it "
                "to shard_full_optim_state_dict() as `optim`"
            )
        states = [optimizer.state.pop(param, {}) for param in group["params"]]
        optimizer.state.update({params[i]: s for i, s in zip(owners, states, strict=True) if s})


def cut_like(param: ShardedTensor, value: torch.Tensor) -> ShardedTensor:
    """A copy of this rank's part of `value`."""
    cut = param._shards.cut
    local = shard_of(value, cut).to(param.device, copy=True)
    return ShardedTensor.of(Shards(cut, local, value.dtype, ""), param.shape)


def is_like(param: torch.Tensor | None, key: str, value: torch.Tensor) -> bool:
    """Whether this state is cut as its parameter is."""
    is_sharded = isinstance(param, ShardedTensor) and value.shape == param.shape
    return is_sharded and key not in _SCALAR_STATE and value.layout == torch.strided


def shard_state(optimizer: Optimizer) -> None:
    """Cuts state that was loaded whole as its parameter is cut, and names it for messages."""
    give_state_to_owners(optimizer)
    for param, state in optimizer.state.items():
        if not isinstance(param, ShardedTensor):
            continue
        cut = param._shards.cut
        for key, value in state.items():
            if not isinstance(value, torch.Tensor) or key in _SCALAR_STATE:
                continue
            is_cut = isinstance(value, ShardedTensor) and value._shards.cut is cut
            is_cut = is_cut and value.device == param.device
            if not is_cut and is_like(param, key, value):
                state[key] = value = cut_like(param, value)
            if isinstance(value, ShardedTensor) and value._shards.engine is None:
                value._shards.label = f"the optimizer's {key} of {param._shards.label}"
                value._shards.recipe = None
                value._shards.buffer = cut.mesh.place(value._shards.buffer)
