"""PyTorch's two kinds of mixed-precision policy."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from shardwright.torch import _private
from shardwright.torch._refusal import refuse
from shardwright.torch._units.forward import claim_modules, compute_in, scope_of


def check_mixed_precision(policy: Any) -> None:
    if getattr(policy, "keep_low_precision_grads", False):
        refuse("keep_low_precision_grads", "gradients are added and kept in fp32")


def _cast_buffers(module: nn.Module, dtype: torch.dtype | None, ignored: set[int]) -> None:
    for buffer in module.buffers(recurse=False):
        if dtype is not None and buffer.is_floating_point() and id(buffer) not in ignored:
            buffer.data = buffer.to(dtype)


def apply_mixed_precision(unit: nn.Module, policy: Any, ignored: Iterable[torch.Tensor]) -> None:
    """`policy` is a MixedPrecision, a MixedPrecisionPolicy or None. Inner units come first."""
    dtype = getattr(policy, "param_dtype", None)
    ignored_ids = {id(tensor) for tensor in ignored}
    modules = claim_modules(unit)
    exempt_classes = _private.full_precision_classes(policy)
    exempt = [m for m in modules if m is not unit and isinstance(m, exempt_classes)]
    in_full = {id(inner) for module in exempt for inner in module.modules()}
    for module in modules:
        # BatchNorm's statistics are fp32, and it takes inputs of any type.
        is_full = id(module) in in_full or isinstance(module, _private.BatchNorm)
        compute_in(module, None if is_full else dtype, ignored_ids)
        if not is_full:
            _cast_buffers(module, getattr(policy, "buffer_dtype", None), ignored_ids)
    for module in exempt:
        if dtype is not None and not isinstance(module, _private.BatchNorm):
            inner = scope_of(module)
            inner.input_dtype = inner.root_input_dtype = torch.float32
            inner.output_dtype = dtype
    scope = scope_of(unit)
    casts_inputs = getattr(policy, "cast_forward_inputs", False)
    is_first_kind = hasattr(policy, "buffer_dtype")
    casts_root_inputs = getattr(policy, "cast_root_forward_inputs", is_first_kind or casts_inputs)
    scope.input_dtype = dtype if casts_inputs else None
    scope.root_input_dtype = dtype if casts_root_inputs or casts_inputs else None
    scope.output_dtype = getattr(policy, "output_dtype", None)
