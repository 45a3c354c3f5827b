"""torch.distributed.fsdp.FullyShardedDataParallel on the engine."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import nn
from torch.distributed.fsdp import BackwardPrefetch, CPUOffload, MixedPrecision, ShardingStrategy

from shardwright.torch import _private
from shardwright.torch._engine.model import SumGroup
from shardwright.torch._ranks.devices import choose_device, parameters_in
from shardwright.torch._ranks.mesh import Mesh, flat_mesh, hybrid_mesh
from shardwright.torch._state.fsdp_methods import FSDPStateDicts
from shardwright.torch._state.materialise import materialise
from shardwright.torch._training.wrap import wrap
from shardwright.torch._units.forward import take_inputs_to
from shardwright.torch._units.precision import apply_mixed_precision, check_mixed_precision
from shardwright.torch._wrappers.auto_wrap import choose_units
from shardwright.torch._wrappers.model_api import ModuleWrapper
from shardwright.torch._wrappers.resemblance import Groups, LikeFSDP, share_static_methods
from shardwright.torch._wrappers.summon import summoning

_HYBRID = (ShardingStrategy.HYBRID_SHARD, _private.HYBRID_SHARD_ZERO2)
_KEEPING_WHOLE = (ShardingStrategy.SHARD_GRAD_OP, _private.HYBRID_SHARD_ZERO2)


def _mesh_for(
    strategy: ShardingStrategy, process_group: Any, device_mesh: Any, device: torch.device
) -> Mesh:
    if not isinstance(strategy, ShardingStrategy):
        raise TypeError(f"sharding_strategy must be a ShardingStrategy, not {strategy!r}")
    if strategy in _HYBRID:
        return hybrid_mesh(process_group, device_mesh, device)
    is_sharded = strategy is not ShardingStrategy.NO_SHARD
    return flat_mesh(process_group, device_mesh, device, is_sharded=is_sharded)


def _shard_group(process_group: Any, device_mesh: Any) -> Any:
    if device_mesh is not None:
        return device_mesh.get_group(device_mesh.ndim - 1)
    return process_group[0] if isinstance(process_group, tuple) else process_group


def _ignored_tensors(modules: Any, states: Any) -> list[torch.Tensor]:
    if modules is not None and states is not None:
        raise ValueError("pass ignored_modules or ignored_states, not both")
    return [
        tensor
        for each in (modules or states or ())
        for tensor in (
            [*each.parameters(), *each.buffers()] if isinstance(each, nn.Module) else [each]
        )
    ]


def _placement_of_unit(settings: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """A unit is on the root's ranks, unless it names others or needs another kind of mesh."""
    strategy = settings.get("sharding_strategy") or root["sharding_strategy"]
    is_alike = (strategy in _HYBRID) == (root["sharding_strategy"] in _HYBRID)
    if is_alike and not settings.keys() & {"process_group", "device_mesh"}:
        return root | {"sharding_strategy": strategy}
    return {"sharding_strategy": strategy}


class FullyShardedDataParallel(FSDPStateDicts, ModuleWrapper, metaclass=LikeFSDP):
    """Takes PyTorch's arguments; docs/pytorch.md gives the state of each. Collective."""

    _ignored: Sequence[torch.Tensor] = ()
    _is_root = True
    _sync_gradients = True  # PyTorch's no_sync() sets this in the wrappers inside its own

    def __init__(
        self,
        module: nn.Module,
        process_group: Any = None,
        sharding_strategy: ShardingStrategy | None = None,
        cpu_offload: Any = None,
        auto_wrap_policy: Any = None,
        backward_prefetch: Any = None,
        mixed_precision: Any = None,
        ignored_modules: Iterable[nn.Module] | None = None,
        param_init_fn: Callable[[nn.Module], Any] | None = None,
        device_id: Any = None,
        sync_module_states: bool = False,
        forward_prefetch: bool = False,
        limit_all_gathers: bool = True,
        use_orig_params: bool = False,
        ignored_states: Iterable[Any] | None = None,
        device_mesh: Any = None,
        *,
        sum_group: SumGroup = None,
    ) -> None:
        super().__init__(module)
        strategy = sharding_strategy or ShardingStrategy.FULL_SHARD
        ignored = _ignored_tensors(ignored_modules, ignored_states)
        for inner in self.fsdp_modules(module):
            ignored += inner._ignored
        device = choose_device(parameters_in(module, ignored), device_id, device_mesh)
        mesh = _mesh_for(strategy, process_group, device_mesh, device)
        mesh = mesh.offloading(getattr(cpu_offload, "offload_params", False))
        units = choose_units(module, auto_wrap_policy, ignored)
        for settings in [*units.values(), {}]:
            check_mixed_precision(settings.get("mixed_precision", mixed_precision))
        placement = {"process_group": process_group, "device_mesh": device_mesh}
        placement |= {"sharding_strategy": strategy}
        for unit, settings in units.items():
            if settings:
                own = dict(settings)
                ignored += _ignored_tensors(
                    own.pop("ignored_modules", None), own.pop("ignored_states", None)
                )
                inherited = {"mixed_precision": mixed_precision, "param_init_fn": param_init_fn}
                inherited |= {"ignored_states": ignored, "device_id": device}
                inherited |= {"sum_group": sum_group, "cpu_offload": cpu_offload}
                FullyShardedDataParallel(
                    unit, **(inherited | own | _placement_of_unit(own, placement))
                )
        wrapping = wrap(
            module,
            mesh,
            unit_modules=units,
            ignored=ignored,
            keeps_whole=strategy in _KEEPING_WHOLE,
            param_dtype=getattr(mixed_precision, "param_dtype", None),
            sum_group=sum_group,
        )
        materialise(wrapping, param_init_fn)
        for unit, settings in [*units.items(), (module, {})]:
            apply_mixed_precision(unit, settings.get("mixed_precision", mixed_precision), ignored)
        take_inputs_to(module, device)
        vars(self).update(
            _ignored=ignored,
            compute_device=device,
            sharding_strategy=strategy,
            mixed_precision=mixed_precision or MixedPrecision(),
            rank=mesh.shard_index,
            world_size=mesh.shard_count,
            _groups=Groups(process_group=_shard_group(process_group, device_mesh)),
            _settings={
                "cpu_offload": cpu_offload or CPUOffload(),
                "backward_prefetch": backward_prefetch or BackwardPrefetch.BACKWARD_PRE,
                "forward_prefetch": forward_prefetch,
                "limit_all_gathers": limit_all_gathers,
            },
        )
        for inner in self.fsdp_modules(module):
            inner._is_root = False
        share_static_methods(FullyShardedDataParallel)

    @property
    def _fsdp_wrapped_module(self) -> nn.Module:
        """PyTorch's `.module` and its helpers read this."""
        return nn.Module.__getattr__(self, "module")  # type: ignore[return-value]

    def check_is_root(self) -> bool:
        return self._is_root

    @staticmethod
    def fsdp_modules(module: nn.Module, root_only: bool = False) -> list[Any]:
        """The wrappers that the script made: a wrap policy adds none."""
        found = [each for each in module.modules() if isinstance(each, FullyShardedDataParallel)]
        inner = {id(each) for outer in found for each in outer.module.modules()}
        return [each for each in found if not root_only or id(each) not in inner]

    @staticmethod
    def summon_full_params(
        module: nn.Module,
        recurse: bool = True,
        writeback: bool = True,
        rank0_only: bool = False,
        offload_to_cpu: bool = False,
        with_grads: bool = False,
    ) -> contextlib.AbstractContextManager[None]:
        """Inside, parameters are whole and this rank's own. One rank may enter alone, unless it
        gathers gradients or has changes to write back."""
        return summoning(list(module.parameters()), writeback, with_grads)
