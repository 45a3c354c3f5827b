"""Runs any operation on whole tensors. This is always right; the other ways are only cheaper."""

from typing import Any

import torch
import torch.distributed as dist

from shardwright.torch._engine.context import context
from shardwright.torch._engine.model import one_edit
from shardwright.torch._engine.shards import Shards
from shardwright.torch._tensor.linked import tensors_in
from shardwright.torch._tensor.operation import Call, Kind
from shardwright.torch._tensor.sharded import ShardedTensor


def _read(tensor: ShardedTensor) -> torch.Tensor:
    shards = tensor._shards
    if shards.is_blank and context.forward_depth > 0:
        raise RuntimeError(
            f"{shards.label} was on the meta device and has been given no values: initialise it "
            "or load a state dict"
        )
    return tensor._within(shards.whole())


def _wait_for(result: Any) -> None:
    """A collective must end before the copies that it works on are let go."""
    work = result[-1] if isinstance(result, tuple) else result
    if isinstance(work, torch.ScriptObject):
        dist.Work.unbox(work).wait()


def check_write_in_forward(call: Call, written: list[ShardedTensor]) -> None:
    weights = [tensor._shards for tensor in written if tensor._shards.engine is not None]
    operands = tensors_in(call.values())
    if weights and any(type(operand) is not ShardedTensor for operand in operands):
        raise RuntimeError(
            f"{call.operation.name} changes {weights[0].label} during a forward, from a tensor "
            "that may differ between ranks. Make it a buffer, or leave it out of sharding "
            "(ignored_states or ignored_params)"
        )


def run_on_wholes(call: Call, written: list[ShardedTensor]) -> Any:
    """`written` are the sharded tensors that the call writes to."""
    if not written and call.operation.kind is not Kind.COMMUNICATING:
        return call.run_with(_read)
    copies: dict[Shards, torch.Tensor] = {}
    for tensor in written:
        shards = tensor._shards
        if shards not in copies:
            copies[shards] = shards.whole().clone() if shards.own_copy is None else shards.own_copy
    originals: dict[int, tuple[torch.Tensor, ShardedTensor]] = {}

    def stand_in(tensor: ShardedTensor) -> torch.Tensor:
        whole = copies.get(tensor._shards)
        view = _read(tensor) if whole is None else tensor._within(whole)
        originals[id(view)] = (view, tensor)
        return view

    result = call.run_with(stand_in)
    if call.operation.kind is Kind.COMMUNICATING:
        _wait_for(result)
    for shards, whole in copies.items():
        if call.operation.is_random and shards.engine is not None and not shards.is_summoned:
            shards.cut.mesh.world.equalize(whole)
    with one_edit():
        for shards, whole in copies.items():
            shards.write_whole(whole)

    def restore(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(restore(item) for item in value)
        return originals[id(value)][1] if id(value) in originals else value

    return restore(result)
