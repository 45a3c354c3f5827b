"""The units that FullyShardedDataParallel's auto_wrap_policy chooses."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from shardwright.torch import _private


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
    found = _private.run_wrap_policy(policy, root)
    if found is not None:
        chosen = {each: found[each] for each in reversed(list(root.modules())) if each in found}
    elif callable(policy):
        modules: list[nn.Module] = []
        _by_function(root, policy, {id(param) for param in ignored}, modules)
        chosen = {module: {} for module in modules}
    elif policy is not None:
        raise TypeError(f"auto_wrap_policy must be a policy or a function, not {policy!r}")
    chosen.pop(root, None)
    return chosen
