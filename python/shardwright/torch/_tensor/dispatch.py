"""Chooses how each PyTorch operation on sharded tensors is carried out.

Autograd sits above this layer and saves the sharded tensors themselves, so backward fetches weights
again just as forward did, and no hook on a module is needed for a result to be right.
Most of a forward avoids this layer; see lent.py.
"""

import functools
from typing import Any

import torch

from shardwright.torch._engine.context import context
from shardwright.torch._engine.model import end_failed_step
from shardwright.torch._private import is_in_backward, never_compiled
from shardwright.torch._tensor import reductions
from shardwright.torch._tensor.filling import can_fill, fill
from shardwright.torch._tensor.lent import LentParameter, end_loans
from shardwright.torch._tensor.linked import tensors_in
from shardwright.torch._tensor.local_ops import run_on_shards, run_on_stand_in
from shardwright.torch._tensor.operation import Call, Kind, Operation
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._tensor.whole_ops import check_write_in_forward, run_on_wholes

operation_of = functools.cache(Operation)


def _view(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    base = args[0]
    if torch.is_inference_mode_enabled() and not base.is_inference():
        with torch.inference_mode(False), torch.no_grad():  # a view shares its base's version
            return _view(func, args, kwargs)
    geometry = func(base._geometry, *args[1:], **kwargs)
    if type(geometry) is torch.Tensor:
        return ShardedTensor(base._shards, geometry)
    return [ShardedTensor(base._shards, each) for each in geometry]


def _without_loans(value: Any) -> Any:
    """A write may take its values from weights, which are alike on all ranks."""
    if type(value) in (list, tuple):
        return type(value)(map(_without_loans, value))
    return value.data if isinstance(value, LentParameter) else value


def _wants_whole_result(sharded: list[ShardedTensor]) -> bool:
    """A model's own arithmetic, and all that autograd follows, is done on plain tensors."""
    if not all(tensor._shards.can_be_read_alone() for tensor in sharded):
        return False
    if context.forward_depth > 0 or (is_in_backward() and not context.is_stepping):
        return True
    engines = (tensor._shards.engine for tensor in sharded)
    return any(engine is not None and engine.is_unsharded for engine in engines) or (
        torch.is_grad_enabled() and any(tensor.requires_grad for tensor in sharded)
    )


def _leaves_device(call: Call, tensor: ShardedTensor) -> bool:
    device = call.kwargs.get("device")
    memory_format = call.kwargs.get("memory_format")
    return (device is not None and torch.device(device).type != tensor.device.type) or (
        memory_format not in (None, torch.preserve_format, torch.contiguous_format)
    )


def _shaped_like(call: Call, sharded: list[ShardedTensor]) -> Any:
    operation, first = call.operation, sharded[0]
    stays_sharded = operation.name.endswith("_like") and not operation.is_random
    if stays_sharded and not _leaves_device(call, first) and not _wants_whole_result(sharded):
        result = run_on_shards(call, [])
        if result is not NotImplemented:
            return result
    return run_on_stand_in(call)


def _run_cheaply(call: Call, sharded: list[ShardedTensor], written: list[torch.Tensor]) -> Any:
    operation = call.operation
    if operation.kind is Kind.ELEMENTWISE:
        if not written and (_wants_whole_result(sharded) or _leaves_device(call, sharded[0])):
            return NotImplemented
        return run_on_shards(call, written)
    if operation.name in reductions.NAMES and not sharded[0]._shards.can_be_read_alone():
        return reductions.reduce(call)
    return NotImplemented


def run(call: Call, sharded: list[ShardedTensor]) -> Any:
    written = call.written() if call.operation.written else []
    written_sharded = [tensor for tensor in written if isinstance(tensor, ShardedTensor)]
    if written_sharded and context.forward_depth > 0:
        check_write_in_forward(call, written_sharded)
        end_loans()
    result = _run_cheaply(call, sharded, written)
    if result is NotImplemented:
        return fill(call) if can_fill(call) else run_on_wholes(call, written_sharded)
    if call.operation.name == "_amp_foreach_non_finite_check_and_unscale_":
        reductions.agree_on_overflow(call.args[0], call.args[1])
    return result


@never_compiled
def _dispatch(_cls: type, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
    operation = operation_of(func)
    kind, kwargs = operation.kind, kwargs or {}
    if kind is Kind.VIEW and type(args[0]) is ShardedTensor:
        return _view(func, args, kwargs)
    if kind is Kind.COMPOSITE:
        return func.decompose(*args, **kwargs)
    if context.is_stepping:
        end_failed_step()
    context.operation += 1
    if operation.written and context.forward_depth > 0:
        args = _without_loans(args)
    call = Call(operation, args, kwargs)
    is_plain_read = not operation.written and operation.name not in reductions.NAMES
    if kind is Kind.OTHER and is_plain_read and context.join_count == 0:  # most of a forward
        return run_on_wholes(call, [])
    sharded = [tensor for tensor in tensors_in(call.values()) if type(tensor) is ShardedTensor]
    if kind is Kind.SHAPED_LIKE:
        return _shaped_like(call, sharded)
    if kind is Kind.RESHAPING_IN_PLACE:
        if operation.name == "detach_":
            return args[0]
        raise RuntimeError(
            f"{operation.name} would change the shape or storage of {sharded[0]._shards.label}, "
            "which is sharded; use the variant that returns a new tensor"
        )
    join = sharded[0]._shards.cut.mesh.world.join
    if join is not None:
        return join.share_call(call, sharded)
    return run(call, sharded)


# Set from here, since the operations need the class.
ShardedTensor.__torch_dispatch__ = classmethod(_dispatch)  # type: ignore[assignment]
