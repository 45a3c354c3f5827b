"""Initialises a large sharded tensor without holding all of it."""

import torch

from shardwright.torch._engine.model import one_edit
from shardwright.torch._tensor.operation import Call
from shardwright.torch._tensor.sharded import ShardedTensor

# On the CPU these draw the same numbers in blocks as at once, if blocks start at multiples of 16
# and none is shorter than that.
_RANDOM = ("normal_", "uniform_")
_CONSTANT = ("zero_", "fill_")
BLOCK_ELEMS = 1 << 16


def can_fill(call: Call) -> bool:
    """Whether it overwrites consecutive elements of some weights, with values of no tensor."""
    if call.operation.name not in _RANDOM + _CONSTANT:
        return False
    target, *others = call.values()
    if type(target) is not ShardedTensor or any(map(torch.is_tensor, others)):
        return False
    shards = target._shards
    is_consecutive = target.is_contiguous() and target.dtype is shards.dtype
    is_weights = shards.engine is not None and not shards.is_summoned
    return is_consecutive and is_weights and (target.is_cpu or not call.operation.is_random)


def fill(call: Call) -> ShardedTensor:
    """Every rank draws all of rank 0's numbers, and keeps its own. Collective."""
    target, *others = call.values()
    shards, first = target._shards, target.storage_offset()
    cut, last = shards.cut, first + target.numel()
    starts = range(first, max(last - BLOCK_ELEMS + 1, first + 1), BLOCK_ELEMS)
    memory = torch.empty(
        min(target.numel(), 2 * BLOCK_ELEMS), dtype=target.dtype, device=target.device
    )
    with one_edit():
        shards.begin_write()
        for start, stop in zip(starts, [*starts[1:], last], strict=True):
            block = call.run_on([memory[: stop - start], *others])
            if call.operation.is_random:
                cut.mesh.world.equalize(block)
            low, high = max(start, cut.start), min(stop, cut.stop)
            if low < high:
                shards.buffer[low - cut.start : high - cut.start] = block[
                    low - start : high - start
                ]
    return target  # type: ignore[no-any-return]
