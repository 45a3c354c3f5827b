"""Puts the binding's wrappers in the place of PyTorch's."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.distributed import fsdp

from shardwright.torch import _private
from shardwright.torch._integrations.patching import rebind
from shardwright.torch._integrations.plan import warn_if_passed_over, wrappings_covering
from shardwright.torch._ranks.mesh import Mesh
from shardwright.torch._training import outer_ddp
from shardwright.torch._units.wrapping import Wrapping
from shardwright.torch._wrappers import ddp
from shardwright.torch._wrappers.fsdp import FullyShardedDataParallel
from shardwright.torch._wrappers.fully_shard import fully_shard, register_fsdp_forward_method

_PYTORCH_S_DDP = torch.nn.parallel.DistributedDataParallel


class _AnyDDP(type(_PYTORCH_S_DDP)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        """Libraries unwrap whatever is an instance of the class that has PyTorch's name."""
        if cls is DistributedDataParallel:
            return isinstance(instance, ddp.DistributedDataParallel | _PYTORCH_S_DDP)
        return bool(super().__instancecheck__(instance))


class DistributedDataParallel(ddp.DistributedDataParallel, metaclass=_AnyDDP):
    """As with PyTorch's, names start with `module.`, and a sharded model stays sharded."""

    def _wrap(self, module: nn.Module, mesh: Mesh, **options: Any) -> Wrapping:
        covering = wrappings_covering(module)
        if covering and set(covering[-1].world.ranks) == set(mesh.world.ranks):
            return covering[-1]
        warn_if_passed_over(is_sharded=False)
        return super()._wrap(module, mesh, **options)

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Module]]:
        yield from nn.Module.named_modules(self, *args, **kwargs)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        return nn.Module.load_state_dict(self, state_dict, strict, assign)

    def _fqn_modifiers(self) -> dict[str, str]:
        return {}

    state_dict = nn.Module.state_dict
    _load_from_state_dict = nn.Module._load_from_state_dict
    register_state_dict_pre_hook = nn.Module.register_state_dict_pre_hook
    register_state_dict_post_hook = nn.Module.register_state_dict_post_hook
    register_load_state_dict_pre_hook = nn.Module.register_load_state_dict_pre_hook
    register_load_state_dict_post_hook = nn.Module.register_load_state_dict_post_hook


def replace_wrappers() -> None:
    """In every module that has imported one, but not where PyTorch itself builds on them."""
    outer_ddp.install()
    for name in _private.USERS_OF_WRAPPERS:
        importlib.import_module(name)
    _private.lend_private_statics(_PYTORCH_S_DDP, DistributedDataParallel)
    _private.lend_private_statics(fsdp.FullyShardedDataParallel, FullyShardedDataParallel)
    replacements = {
        id(_PYTORCH_S_DDP): DistributedDataParallel,
        id(fsdp.FullyShardedDataParallel): FullyShardedDataParallel,
        id(fsdp.fully_shard): fully_shard,
        id(fsdp.register_fsdp_forward_method): register_fsdp_forward_method,
    }
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name in _private.HOMES_OF_WRAPPERS
        or name.partition(".")[0] not in ("torch", "shardwright")
    ]
    rebind(replacements, modules)
