"""Runs around the step of every optimizer that has wrapped parameters."""

import functools
import sys
import zlib
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim import optimizer as optimizer_module

from shardwright.torch._engine.context import context
from shardwright.torch._engine.model import begin_step, end_failed_step, end_step
from shardwright.torch._private import is_in_backward, never_compiled
from shardwright.torch._ranks.world import World
from shardwright.torch._state.optimizer_shards import (
    give_state_to_owners,
    parameters_of,
    shard_state,
)
from shardwright.torch._tensor.sharded import ShardedTensor, raw_grad
from shardwright.torch._training.step_checks import check_before_step
from shardwright.torch._units.wrapping import wrapping_of, wrappings_of

STEP_IN_BACKWARD = (
    "in the middle of backward would come before the gradient is averaged; step after backward, "
    "or from register_post_accumulate_grad_hook(), which waits for the average"
)


def _laid_out_as(param: torch.Tensor, value: Any) -> Any:
    """PyTorch's fused optimizers walk through memory, whatever the strides say."""
    is_like = type(value) is torch.Tensor and value.layout == torch.strided
    if not is_like or value.shape != param.shape or value.stride() == param.stride():
        return value
    if value.is_contiguous() and param.is_contiguous():
        return value
    return torch.empty_like(param, dtype=value.dtype, device=value.device).copy_(value)


def _numbers_in(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_numbers_in(item) for item in value]
    if isinstance(value, torch.Tensor):
        return value.tolist() if value.numel() == 1 else None
    return float(value) if isinstance(value, int | float) else None


def _check_same_settings(optimizer: Optimizer, world: World) -> None:
    """Ranks that differ here would each move their part of a tensor by another rule."""
    rows = []
    for group in optimizer.param_groups:
        settings = {key: _numbers_in(value) for key, value in group.items() if key != "params"}
        digest = zlib.crc32(repr(settings).encode())
        for param in group["params"]:
            wrapping = wrapping_of(param)
            if type(param) is ShardedTensor and wrapping is not None and wrapping.world is world:
                place = (wrapping.serial, wrapping.index_of[id(param)])
                rows.append((place, raw_grad(param) is not None, digest, settings.get("lr")))
    rows.sort(key=lambda row: row[0])  # ranks may list their parameters in any order
    checksum, grad_count = zlib.crc32(repr(rows).encode()), sum(row[1] for row in rows)
    summary = (
        f"lr {rows[0][3] if rows else None} and {grad_count} gradients (checksum {checksum:x})"
    )
    world.check_same(f"the step of {type(optimizer).__name__}", summary)


def _match_layouts(optimizer: Optimizer) -> None:
    """Gradients are contiguous, while weights may be channels_last."""
    for group in optimizer.param_groups:
        for param in group["params"] if group.get("fused") else ():
            if type(param) is not ShardedTensor and wrapping_of(param) is not None:
                param.grad = _laid_out_as(param, param.grad)
                state = optimizer.state.get(param, {})
                state.update({key: _laid_out_as(param, value) for key, value in state.items()})


def _make_gradients_sparse(optimizer: Optimizer) -> None:
    for param in parameters_of(optimizer) if isinstance(optimizer, torch.optim.SparseAdam) else ():
        wrapping, grad = wrapping_of(param), param.grad
        if wrapping is not None and grad is not None and not grad.is_sparse:
            index = wrapping.index_of.get(id(param), -1)
            param.grad = wrapping.reducer.sparse_rows.sparse(index, grad)


def _check_steps_every_shard(optimizer: Optimizer) -> None:
    if any(each.__name__ == "ZeroRedundancyOptimizer" for each in type(optimizer).__mro__):
        raise NotImplementedError(
            "ZeroRedundancyOptimizer gives each parameter to one rank, which holds only a shard "
            "of it here; use the plain optimizer, whose state is sharded already"
        )


@never_compiled
def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    frame = sys._getframe(1)
    end_failed_step()
    if context.is_stepping:
        return
    check_before_step(parameters_of(optimizer))
    wrappings = wrappings_of(parameters_of(optimizer))
    if not wrappings:
        return
    give_state_to_owners(optimizer)  # the ids differ between ranks, whose settings are compared
    for wrapping in wrappings:
        wrapping.reducer.complete()
        if wrapping.reducer.is_round_open and is_in_backward():
            raise NotImplementedError(f"an optimizer's step {STEP_IN_BACKWARD}")
        wrapping.engine.is_unsharded = wrapping.engine.summon_count > 0
    for world in dict.fromkeys(wrapping.world for wrapping in wrappings):
        if world.join is not None:
            if any(callable(value) for value in [*args, *kwargs.values()]):
                world.join.refuse("a step with a closure")
            world.join.share_step(optimizer)
    sharded = [wrapping for wrapping in wrappings if wrapping.engine.mesh.shard_count > 1]
    for world in dict.fromkeys(wrapping.world for wrapping in sharded):
        _check_steps_every_shard(optimizer)
        _check_same_settings(optimizer, world)
    shard_state(optimizer)
    _match_layouts(optimizer)
    _make_gradients_sparse(optimizer)
    begin_step(frame, [wrapping.engine for wrapping in sharded])


@never_compiled
def _after_step(optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
    if context.step_place is not None and context.step_place[1] is sys._getframe(1):
        end_step()
        shard_state(optimizer)


@functools.cache
def install() -> None:
    optimizer_module.register_optimizer_step_pre_hook(_before_step)
    optimizer_module.register_optimizer_step_post_hook(_after_step)
