"""Moves parameters' values into an engine, and leaves the same objects to the script."""

from collections.abc import Sequence

import torch
from torch import nn

from shardwright.torch import _private
from shardwright.torch._engine.context import context
from shardwright.torch._engine.model import Engine, one_edit
from shardwright.torch._engine.shards import Weights
from shardwright.torch._ranks.devices import move_in_place
from shardwright.torch._ranks.memory import Loan
from shardwright.torch._ranks.world import World
from shardwright.torch._tensor.sharded import ShardedTensor, shard_of, whole_of


def become(param: torch.Tensor, replacement: torch.Tensor, name: str) -> None:
    """Keeps the object, which optimizers and other modules may hold, and what is set on it."""
    attributes = {key: value for key, value in vars(param).items() if key != "_is_param"}
    grad, hooks = param.grad, _private.gradient_hooks(param)
    replacement.requires_grad_(param.requires_grad)
    # As torch.utils.swap_tensors does, which refuses an LSTM's weights for their weak references.
    try:
        _private.swap_bodies(param, replacement)
    except RuntimeError as error:
        raise RuntimeError(f"{name} is in use, and can't be sharded: {error}") from None
    param.__class__, replacement.__class__ = type(replacement), type(param)
    param.__dict__, replacement.__dict__ = attributes | vars(replacement), {}
    if grad is not None:
        param.grad = grad
    _private.set_gradient_hooks(param, hooks)


def _is_blank(param: torch.Tensor) -> bool:
    return param._shards.is_blank if isinstance(param, ShardedTensor) else param.is_meta


def _agreed_values(param: torch.Tensor, world: World) -> torch.Tensor:
    context.operation += 1
    values = torch.zeros_like(param, device="cpu") if param.is_meta else whole_of(param)
    world.equalize(values)
    return values


def _install(param: torch.Tensor, weights: Weights, loan: Loan | None) -> None:
    if type(param) is not ShardedTensor and param.grad is not None:
        move_in_place([param.grad], weights.engine.device)
    if isinstance(param, ShardedTensor):
        param._shards = weights
    elif loan is None:
        become(param, ShardedTensor.of(weights, param.shape), weights.label)
        param._is_param = True
    elif param.is_meta:
        become(param, nn.Parameter(loan.lend().view(param.shape).detach()), weights.label)
    else:
        param.data = loan.lend_like(param)


def place_parameters(engine: Engine, params: Sequence[torch.Tensor], loans: Sequence[Loan]) -> None:
    """All ranks get rank 0's values. Each tensor is freed as soon as its shard is stored. With
    `loans`, the parameters stay plain. Collective."""
    world = engine.mesh.world
    are_blank = world.numbers(*map(_is_blank, params))[0]
    with torch.no_grad(), one_edit():
        for index, param in enumerate(params):
            cut = engine.cuts[index]
            weights = Weights(engine, index, cut, engine.stored(index), param.dtype)
            weights.is_blank = True
            if not are_blank[index]:
                weights.write_local(shard_of(_agreed_values(param, world), cut))
            weights.is_placeholder = type(param) is ShardedTensor and param._shards.is_placeholder
            _install(param, weights, loans[index] if loans else None)
