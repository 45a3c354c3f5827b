"""Sums, norms and extremes of whole tensors, from one number a shard. All are collective."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from shardwright.torch._engine.shards import Shards, needing_all_ranks
from shardwright.torch._tensor.operation import Call
from shardwright.torch._tensor.sharded import ShardedTensor

Reduce = Callable[[torch.Tensor], torch.Tensor]

_NORMS = {"linalg_vector_norm": "ord", "norm": "p", "_foreach_norm": "ord"}
_SIMPLE: dict[str, Reduce] = {
    **dict.fromkeys(["sum", "mean"], torch.sum),
    **dict.fromkeys(["max", "amax", "_foreach_max"], torch.max),
    **dict.fromkeys(["min", "amin"], torch.min),
    "any": torch.any,
    "all": torch.all,
}
NAMES = {*_NORMS, *_SIMPLE}
# PyTorch's fp32 norm of millions of elements is off in the third digit; blocks of this size aren't.
_NORM_BLOCK = 4096


def _blockwise_norm(values: torch.Tensor, order: float) -> torch.Tensor:
    tail = len(values) % _NORM_BLOCK
    blocks = [
        values[: len(values) - tail].view(-1, _NORM_BLOCK),
        values[len(values) - tail :][None],
    ]
    dtype = torch.promote_types(values.dtype, torch.float32)
    norms = [
        torch.linalg.vector_norm(block, order, dim=1, dtype=dtype)
        for block in blocks
        if block.numel() > 0
    ]
    return _combine_norms(torch.cat(norms).double(), order)


def _combine_norms(norms: torch.Tensor, order: float) -> torch.Tensor:
    return norms.sum() if order == 0 else torch.linalg.vector_norm(norms, order)


def _reduce_all(
    what: str, sources: Sequence[Shards], partial: Reduce, combine: Reduce
) -> list[torch.Tensor]:
    """float64 scalars on the CPU."""
    mesh = sources[0].cut.mesh
    zero = torch.zeros((), dtype=torch.float64, device=sources[0].buffer.device)
    mine = [partial(each.local()).double() if len(each.buffer) else zero for each in sources]
    others = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    with needing_all_ranks(mesh, f"the {what} of {sources[0].label}{others}"):
        everyone = mesh.world.allgather(torch.stack(mine))
    return [combine(everyone[each.cut.filled_shards(), i]) for i, each in enumerate(sources)]


def _covers_everything(call: Call, tensors: Sequence[torch.Tensor]) -> bool:
    dims = call.argument("dim")
    if isinstance(dims, int) or (dims and len(dims) < tensors[0].dim()):
        return False
    if call.argument("keepdim") or call.operation.written or call.argument("other") is not None:
        return False
    return all(
        isinstance(tensor, ShardedTensor)
        and tensor._is_flat
        and tensor.numel() > 0
        and not tensor._shards.is_summoned
        and tensor._shards.cut.mesh == tensors[0]._shards.cut.mesh  # type: ignore[attr-defined]
        for tensor in tensors
    )


def reduce(call: Call) -> Any:
    """Gives NotImplemented unless each tensor is reduced to one number."""
    name, first = call.operation.name, call.args[0]
    tensors = first if isinstance(first, list) else [first]
    if not _covers_everything(call, tensors):
        return NotImplemented
    sources = [tensor._shards for tensor in tensors]
    if name in _NORMS:
        order = call.argument(_NORMS[name])
        order = 2 if order is None else order
        values = _reduce_all(
            f"{order}-norm",
            sources,
            lambda local: _blockwise_norm(local, order),
            lambda norms: _combine_norms(norms, order),
        )
    else:
        values = _reduce_all(name, sources, _SIMPLE[name], _SIMPLE[name])
    if name == "mean":
        values = [values[0] / first.numel()]
    # PyTorch knows the type of the result.
    examples = call.run_with(lambda tensor: tensor._shards.local().new_ones((1,) * tensor.dim()))
    if isinstance(first, list):
        return [value.to(example) for value, example in zip(values, examples, strict=True)]
    return values[0].to(examples)


def agree_on_overflow(grads: Sequence[torch.Tensor], found_inf: torch.Tensor) -> None:
    meshes = [grad._shards.cut.mesh for grad in grads if isinstance(grad, ShardedTensor)]
    for mesh in dict.fromkeys(meshes):
        with needing_all_ranks(mesh, "GradScaler's check of the gradients"):
            found_inf.copy_(mesh.world.allgather(found_inf).amax(0))
