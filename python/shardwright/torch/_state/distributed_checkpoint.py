"""Has torch.distributed.checkpoint treat sharded tensors as it treats FSDP2's.

It writes and reads any tensor that lists its chunks. But where it gathers, broadcasts or stages, it
knows only PyTorch's own classes, so those steps are wrapped. They pass all else on unchanged.
"""

import copy
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from shardwright.torch import _private
from shardwright.torch._engine.cut import cut_of
from shardwright.torch._engine.shards import Shards
from shardwright.torch._refusal import refuse
from shardwright.torch._state.optimizer_shards import shard_state
from shardwright.torch._tensor.chunks import Staged, loading_chunks
from shardwright.torch._tensor.linked import LinkedTensor
from shardwright.torch._tensor.sharded import ShardedTensor, shard_of, whole_of


def _replaced(value: Any, replace: Callable[[Any], Any], kinds: Any = ShardedTensor) -> Any:
    """Copies only the containers that change."""
    if isinstance(value, kinds):
        return replace(value)
    if not isinstance(value, dict | list) and type(value) is not tuple:
        return value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    pairs = [(key, item, _replaced(item, replace, kinds)) for key, item in items]
    if all(new is item for _, item, new in pairs):
        return value
    if isinstance(value, tuple):
        return tuple(new for _, _, new in pairs)
    result: Any = copy.copy(value)
    for key, _, new in pairs:
        result[key] = new
    return result


def copy_of_shard(tensor: ShardedTensor, is_on_cpu: bool) -> ShardedTensor:
    """A sharded copy. Not collective."""
    source = tensor._shards
    local = source.buffer.to("cpu" if is_on_cpu else tensor.device, source.dtype, copy=True)
    shards = Shards(source.cut, local, source.dtype, f"a state dict's {source.label}")
    shards.recipe = source.current_recipe() if local.device == tensor.device else None
    return ShardedTensor(shards, tensor._geometry)


def _export(original: Any, state: dict[str, Any], options: Any) -> Any:
    is_wanted = not (options.cpu_offload and dist.is_initialized() and dist.get_rank() > 0)
    wholes: dict[Any, torch.Tensor] = {}  # the names of a tied tensor share memory

    def gathered(tensor: ShardedTensor) -> torch.Tensor | None:
        if not is_wanted:
            if tensor._shards.engine is None and not tensor._shards.can_be_read_alone():
                tensor._shards.whole()
            return None
        key = (tensor._shards, tensor.shape, tensor.stride(), tensor.storage_offset())
        if key not in wholes:
            wholes[key] = whole_of(tensor).cpu() if options.cpu_offload else whole_of(tensor)
        return wholes[key].detach()

    if options.full_state_dict:
        state = _replaced(state, gathered)
    elif options.cpu_offload:
        state = _replaced(state, lambda each: each if each.is_cpu else copy_of_shard(each, True))
    return original(state, options)


def _broadcast_all(original: Any, whole: Any, local: Any, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(each, ShardedTensor) for each in local.values()):
        kwargs.pop("cpu_offload", None)  # it would gather them, and they are in their place
    return original(whole, local, *args, **kwargs)


def _broadcast_some(original: Any, whole: Any, local: Any, keys: Any, *args: Any, **kw: Any) -> Any:
    """Keeps a rank's part of each tensor before the next one comes."""
    targets = {key: local[key] for key in keys if isinstance(local.get(key), ShardedTensor)}
    original(whole, local, keys, *args, **kw)
    for key, target in targets.items():
        if local[key].shape == target.shape:  # else load_state_dict() reports it
            local[key] = target.copy_(local[key])


def _set_optimizers(original: Any, model: Any, optimizers: Any, *args: Any, **kwargs: Any) -> None:
    original(model, optimizers, *args, **kwargs)
    for optimizer in optimizers:
        shard_state(optimizer)


def _load(original: Any, *args: Any, **kwargs: Any) -> Any:
    with loading_chunks():
        return original(*args, **kwargs)


def _cut_between_rows(tensor: ShardedTensor | Staged) -> torch.Tensor:
    """Collective."""
    if isinstance(tensor, Staged) or threading.current_thread() is not threading.main_thread():
        refuse("async_save() of sharded tensors to safetensors files", "use save()")
    mesh, row_count = tensor._shards.cut.mesh, tensor.shape[0] if tensor.dim() else 1
    row_elems = tensor.numel() // max(row_count, 1)
    rows = (row_count * shard // mesh.shard_count for shard in range(mesh.shard_count + 1))
    cut = cut_of(mesh, tuple(row * row_elems for row in rows))
    shards = Shards(cut, shard_of(tensor, cut).clone(), tensor.dtype, tensor._shards.label)
    return ShardedTensor.of(shards, tensor.shape)


def _save(original: Any, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(original).bind(*args, **kwargs)
    kind = getattr(call.arguments["storage_writer"], "serialization_format", None)
    if getattr(kind, "name", "") == "SAFETENSORS":  # a file can hold only one chunk of a name
        state = _replaced(call.arguments["state_dict"], _cut_between_rows, ShardedTensor | Staged)
        call.arguments["state_dict"] = state
    return original(*call.args, **call.kwargs)


def _collect(original: Any, *args: Any, **kwargs: Any) -> Any:
    """The last step that is sure to run on the script's thread."""
    state = original(*args, **kwargs)
    state = _replaced(state, LinkedTensor.full_tensor, LinkedTensor)  # brings them up to date
    if not _private.is_saving_alone():
        return state

    def whole_if_weights(tensor: ShardedTensor) -> torch.Tensor:
        """PyTorch doesn't notice that one rank's chunks leave holes."""
        is_readable = tensor._shards.can_be_read_alone() and not tensor._shards.is_blank
        return whole_of(tensor) if is_readable else tensor

    return _replaced(state, whole_if_weights)


class _ToBeStaged:
    """Stagers make deep copies of what they don't know."""

    def __init__(self, tensor: ShardedTensor) -> None:
        self._tensor = tensor

    def __deepcopy__(self, _memo: dict[int, Any]) -> Staged:
        return Staged.of(self._tensor)


def _stage(original: Any, *args: Any, **kwargs: Any) -> Any:
    return original(*_replaced(args, _ToBeStaged), **_replaced(kwargs, _ToBeStaged))


@functools.cache
def install() -> bool:
    """False if this PyTorch lacks a step. Its helpers then get whole copies of the weights."""
    return _private.wrap_checkpoint_steps(
        {
            "export": _export,
            "broadcast all": _broadcast_all,
            "broadcast some": _broadcast_some,
            "set optimizers": _set_optimizers,
            "load": _load,
            "collect": _collect,
            "save": _save,
            "stage": _stage,
        }
    )
