"""PyTorch's two kinds of mixed-precision policy."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from shardwright.torch._forward import compute_in, scope_of
from shardwright.torch._model_api import refuse


def check_mixed_precision(policy: Any) -> None:
    if getattr(policy, "keep_low_precision_grads", False):
        refuse("keep_low_precision_grads", "gradients are added and kept in fp32")


def apply_mixed_precision(unit: nn.Module, policy: Any, ignored: Iterable[torch.Tensor]) -> None:
    """`policy` is a MixedPrecision, a MixedPrecisionPolicy or None. Inner units come first."""
    dtype = getattr(policy, "param_dtype", None)
    compute_in(unit, dtype, ignored)
    scope = scope_of(unit)
    casts_inputs = getattr(policy, "cast_forward_inputs", False)
    is_first_kind = hasattr(policy, "buffer_dtype")
    casts_root_inputs = getattr(policy, "cast_root_forward_inputs", is_first_kind or casts_inputs)
    scope.input_dtype = dtype if casts_inputs else None
    scope.root_input_dtype = dtype if casts_root_inputs or casts_inputs else None
    scope.output_dtype = getattr(policy, "output_dtype", None)
    if getattr(policy, "buffer_dtype", None) is not None:
        for module in unit.modules():
            if not isinstance(module, nn.modules.batchnorm._BatchNorm):
                for buffer in module.buffers(recurse=False):
                    if buffer.is_floating_point():
                        buffer.data = buffer.to(policy.buffer_dtype)
