"""The arguments of FullyShardedDataParallel that walk the module: policies and initialisation."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from shardwright.torch._tensor import ShardedTensor
from shardwright.torch._wrapping import Wrapping


def _by_function(
    module: nn.Module, policy: Callable[..., bool], ignored: set[int], chosen: list[nn.Module]
) -> int:
    """Returns how many elements below `module` the chosen units hold."""
    count = sum(param.numel() for param in module.parameters() if id(param) not in ignored)
    if not policy(module=module, recurse=True, nonwrapped_numel=count):
        return 0
    held = sum(_by_function(child, policy, ignored, chosen) for child in module.children())
    if not policy(module=module, recurse=False, nonwrapped_numel=count - held):
        return held
    chosen.append(module)
    return count


def choose_units(
    root: nn.Module, policy: Any, ignored: Iterable[torch.Tensor]
) -> dict[nn.Module, dict[str, Any]]:
    """Modules below `root`, innermost first, with the arguments that the policy sets for each."""
    chosen: dict[nn.Module, dict[str, Any]] = {}
    if hasattr(policy, "_run_policy"):
        found = policy._run_policy(root, set(), {})
        chosen = {each: found[each] for each in reversed(list(root.modules())) if each in found}
    elif callable(policy):
        modules: list[nn.Module] = []
        _by_function(root, policy, {id(param) for param in ignored}, modules)
        chosen = {module: {} for module in modules}
    elif policy is not None:
        raise TypeError(f"auto_wrap_policy must be a policy or a function, not {policy!r}")
    chosen.pop(root, None)
    return chosen


def _reset(module: nn.Module, name: str, device: torch.device) -> None:
    reset = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    if reset is None:
        raise RuntimeError(
            f"{name or 'the root'} ({type(module).__name__}) is on the meta device and has no "
            "reset_parameters(); pass param_init_fn"
        )
    module.to_empty(device=device, recurse=False)
    reset()


def _initialise(module: nn.Module, name: str, init_function: Any, device: torch.device) -> None:
    originals = dict(module._parameters)
    with torch.no_grad():
        _reset(module, name, device) if init_function is None else init_function(module)
        for key, original in originals.items():
            replacement = module._parameters.get(key)
            if original is not None and replacement is not None and replacement is not original:
                if not isinstance(original, ShardedTensor):
                    continue
                if not isinstance(replacement, ShardedTensor):
                    original._shards.cut.mesh.world.equalize(replacement.data)
                module._parameters[key] = original.copy_(replacement)  # type: ignore[assignment]
    for param in module.parameters(recurse=False):
        if isinstance(param, ShardedTensor):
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
        for key, buffer in module._buffers.items():
            if buffer is not None and buffer.is_meta:
                module._buffers[key] = torch.zeros_like(buffer, device=wrapping.engine.device)
    if any(any(row) for row in are_unset):
        wrapping.broadcast_buffers(0)
