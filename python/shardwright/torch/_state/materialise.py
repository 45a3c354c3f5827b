"""Gives values to a model that was built on the meta device."""

from typing import Any

import torch
from torch import nn

from shardwright.torch import _private
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._units.wrapping import Wrapping


def _reset(module: nn.Module, name: str, device: torch.device) -> None:
    reset = _private.reset_method(module)
    if reset is None:
        raise RuntimeError(
            f"{name or 'the root'} ({type(module).__name__}) is on the meta device and has no "
            "reset_parameters(); pass param_init_fn"
        )
    module.to_empty(device=device, recurse=False)
    reset()


def _initialise(module: nn.Module, name: str, init_function: Any, device: torch.device) -> None:
    originals = dict(_private.own_parameters(module))
    with torch.no_grad():
        _reset(module, name, device) if init_function is None else init_function(module)
        for key, original in originals.items():
            replacement = _private.own_parameters(module).get(key)
            if original is not None and replacement is not None and replacement is not original:
                if not isinstance(original, ShardedTensor):
                    continue
                if not isinstance(replacement, ShardedTensor):
                    original._shards.cut.mesh.world.equalize(replacement.data)
                _private.own_parameters(module)[key] = original.copy_(replacement)
    for param in module.parameters(recurse=False):
        if isinstance(param, ShardedTensor):
            param._shards.is_placeholder = param._shards.is_blank or init_function is None
            param._shards.is_blank = False


def materialise(wrapping: Wrapping, init_function: Any) -> None:
    """Initialises what rank 0 has on the meta device, a tensor at a time. Collective."""
    modules = list(wrapping.root.named_modules())

    def is_unset(module: nn.Module) -> bool:
        tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        return any(t._shards.is_blank if type(t) is ShardedTensor else t.is_meta for t in tensors)

    are_unset = wrapping.world.numbers(*(is_unset(module) for _, module in modules))
    for (name, module), needs_values in zip(modules, are_unset[0], strict=True):
        if needs_values:
            _initialise(module, name, init_function, wrapping.engine.device)
        for key, buffer in _private.own_buffers(module).items():
            if buffer is not None and buffer.is_meta:
                _private.own_buffers(module)[key] = torch.zeros_like(
                    buffer, device=wrapping.engine.device
                )
    if any(any(row) for row in are_unset):
        wrapping.broadcast_buffers(0)
