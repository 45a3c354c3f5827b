"""Keeps autograd from holding copies of whole weights between forward and backward."""

import contextlib
from typing import Any

import torch

from shardwright.torch import _private
from shardwright.torch._engine.model import source_of
from shardwright.torch._private import never_compiled


@never_compiled
def _pack(tensor: torch.Tensor) -> Any:
    with _private.without_subclass_functions():
        is_dense = tensor.layout is torch.strided and _private.has_storage(tensor)
        source = source_of(tensor) if is_dense else None
        kept = torch.Tensor.detach(tensor)  # it shares the version
        if source is None:
            return kept, _private.version_of(kept), None
        kept.data = kept.new_empty(0)
        geometry = (tensor.shape, tensor.stride(), tensor.storage_offset())
        return kept, _private.version_of(kept), (source, geometry)


@never_compiled
def _unpack(packed: Any) -> torch.Tensor:
    kept, version, place = packed
    if _private.version_of(kept) != version:  # PyTorch leaves this check to the hooks
        raise RuntimeError(
            "a tensor that backward needs has been modified by an inplace operation since the "
            f"forward: it was at version {version}, and is at {_private.version_of(kept)}"
        )
    if place is None:
        return kept  # type: ignore[no-any-return]
    (engine, index, dtype), geometry = place
    return engine.lend(index, dtype).view(kept.dtype).as_strided(*geometry)  # type: ignore[no-any-return]


def refetching_in_backward() -> contextlib.AbstractContextManager[Any]:
    """Hooks that are there already, as those of a recomputation, decide what is saved."""
    if _private.has_saved_tensor_hooks():
        return contextlib.nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(_pack, _unpack)
