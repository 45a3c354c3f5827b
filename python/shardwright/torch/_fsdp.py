"""torch.distributed.fsdp.FullyShardedDataParallel on the engine."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.distributed.fsdp import (
    FullOptimStateDictConfig,
    FullStateDictConfig,
    ShardedOptimStateDictConfig,
    ShardedStateDictConfig,
    ShardingStrategy,
    StateDictSettings,
    StateDictType,
)
from torch.distributed.fsdp import FullyShardedDataParallel as _PyTorchFSDP
from torch.optim import Optimizer

from shardwright.torch._devices import choose_device, parameters_in
from shardwright.torch._engine import SumGroup
from shardwright.torch._forward import take_inputs_to
from shardwright.torch._mesh import Mesh, flat_mesh, hybrid_mesh
from shardwright.torch._model_api import ModuleWrapper, check_offload, refuse
from shardwright.torch._optimizer_state import (
    numbered_for,
    numbered_without,
    parameter_names,
    renamed,
    whole_state_dict,
)
from shardwright.torch._precision import apply_mixed_precision, check_mixed_precision
from shardwright.torch._state_dict import state_dict_mode
from shardwright.torch._summon import summoning
from shardwright.torch._units import choose_units, materialise
from shardwright.torch._wrap import wrap
from shardwright.torch._wrapping import wrappings_of

_HYBRID = (ShardingStrategy.HYBRID_SHARD, ShardingStrategy._HYBRID_SHARD_ZERO2)
_KEEPING_WHOLE = (ShardingStrategy.SHARD_GRAD_OP, ShardingStrategy._HYBRID_SHARD_ZERO2)
_SETTINGS = "_shardwright_state_dict_settings"


def _mesh_for(
    strategy: ShardingStrategy, process_group: Any, device_mesh: Any, device: torch.device
) -> Mesh:
    if not isinstance(strategy, ShardingStrategy):
        raise TypeError(f"sharding_strategy must be a ShardingStrategy, not {strategy!r}")
    if strategy in _HYBRID:
        return hybrid_mesh(process_group, device_mesh, device)
    is_sharded = strategy is not ShardingStrategy.NO_SHARD
    return flat_mesh(process_group, device_mesh, device, is_sharded=is_sharded)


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


def _is_plain(value: Any) -> bool:
    return type(value) is torch.Tensor


def _is_first_rank(module: nn.Module) -> bool:
    return all(wrapping.world.rank == 0 for wrapping in wrappings_of(module.parameters())[-1:])


def _has_settings(model: nn.Module) -> bool:
    return any(vars(each).get(_SETTINGS) is not None for each in model.modules())


def _from_first_rank(module: nn.Module, value: Any, is_first_only: bool = False) -> Any:
    """For a state dict that not all ranks have loaded, or of which only one counts. Collective."""
    for wrapping in wrappings_of(module.parameters())[-1:]:
        have = [has for [has] in wrapping.world.numbers(bool(value))]
        if not any(have):
            raise ValueError("no rank has passed an optimizer state dict")
        if is_first_only or not all(have):
            return wrapping.world.broadcast_object(value, have.index(True))
    return value


class FullyShardedDataParallel(ModuleWrapper):
    """Takes PyTorch's arguments; docs/pytorch.md gives the state of each. Collective."""

    _ignored: Sequence[torch.Tensor] = ()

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
        check_offload(getattr(cpu_offload, "offload_params", False), device)
        mesh = _mesh_for(strategy, process_group, device_mesh, device)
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
                inherited |= {"sum_group": sum_group}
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
            mixed_precision=mixed_precision,
            rank=mesh.shard_index,
            world_size=mesh.shard_count,
        )

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        settings = vars(self).get(_SETTINGS)
        if settings is None:
            return self.module.state_dict(*args, **kwargs)
        config = settings.state_dict_config
        is_wanted = not getattr(config, "rank0_only", False) or _is_first_rank(self)
        is_on_cpu = getattr(config, "offload_to_cpu", False)
        with state_dict_mode(is_skipped=not is_wanted, is_on_cpu=is_on_cpu):
            state = self.module.state_dict(*args, **kwargs)
        if not is_wanted:
            state.clear()
        if is_on_cpu:  # sharded parameters are there already, and went one at a time
            state.update({key: value.cpu() for key, value in state.items() if _is_plain(value)})
        return state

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

    @staticmethod
    def get_state_dict_type(module: nn.Module) -> StateDictSettings:
        for each in FullyShardedDataParallel.fsdp_modules(module):
            if vars(each).get(_SETTINGS) is not None:
                return vars(each)[_SETTINGS]  # type: ignore[no-any-return]
        return StateDictSettings(
            StateDictType.FULL_STATE_DICT, FullStateDictConfig(), FullOptimStateDictConfig()
        )

    @staticmethod
    def set_state_dict_type(
        module: nn.Module,
        state_dict_type: StateDictType,
        state_dict_config: Any = None,
        optim_state_dict_config: Any = None,
    ) -> StateDictSettings:
        if state_dict_type is StateDictType.LOCAL_STATE_DICT:
            refuse("LOCAL_STATE_DICT", "use save_checkpoint(), in which each rank writes its share")
        is_full = state_dict_type is StateDictType.FULL_STATE_DICT
        settings = StateDictSettings(
            state_dict_type,
            state_dict_config or (FullStateDictConfig if is_full else ShardedStateDictConfig)(),
            optim_state_dict_config
            or (FullOptimStateDictConfig if is_full else ShardedOptimStateDictConfig)(),
        )
        earlier = FullyShardedDataParallel.get_state_dict_type(module)
        for each in FullyShardedDataParallel.fsdp_modules(module):
            vars(each)[_SETTINGS] = settings
        return earlier

    @staticmethod
    @contextlib.contextmanager
    def state_dict_type(
        module: nn.Module,
        state_dict_type: StateDictType,
        state_dict_config: Any = None,
        optim_state_dict_config: Any = None,
    ) -> Iterator[None]:
        wrappers = FullyShardedDataParallel.fsdp_modules(module)
        earlier = [vars(each).get(_SETTINGS) for each in wrappers]
        FullyShardedDataParallel.set_state_dict_type(
            module, state_dict_type, state_dict_config, optim_state_dict_config
        )
        try:
            yield
        finally:
            for each, settings in zip(wrappers, earlier, strict=True):
                vars(each)[_SETTINGS] = settings

    @staticmethod
    def optim_state_dict(
        model: nn.Module,
        optim: Optimizer,
        optim_state_dict: dict[str, Any] | None = None,
        group: Any = None,
    ) -> dict[str, Any]:
        """Whole tensors under the parameters' names. Collective."""
        config = FullyShardedDataParallel.get_state_dict_type(model).optim_state_dict_config
        is_wanted = not getattr(config, "rank0_only", False) or _is_first_rank(model)
        return whole_state_dict(model, optim, optim_state_dict, is_wanted)

    @staticmethod
    def full_optim_state_dict(
        model: nn.Module,
        optim: Optimizer,
        optim_input: Any = None,
        rank0_only: bool = True,
        group: Any = None,
    ) -> dict[str, Any]:
        return whole_state_dict(model, optim, None, not rank0_only or _is_first_rank(model))

    @staticmethod
    def sharded_optim_state_dict(model: nn.Module, optim: Optimizer, group: Any = None) -> Any:
        return whole_state_dict(model, optim, None, True)

    @staticmethod
    def optim_state_dict_to_load(
        model: nn.Module,
        optim: Optimizer,
        optim_state_dict: dict[str, Any] | None,
        is_named_optimizer: bool = False,
        load_directly: bool = False,
        group: Any = None,
    ) -> dict[str, Any]:
        """It is enough that rank 0 has the state dict. Collective."""
        config = FullyShardedDataParallel.get_state_dict_type(model).optim_state_dict_config
        is_first_only = _has_settings(model) and getattr(config, "rank0_only", False)
        result = numbered_for(
            model, optim, _from_first_rank(model, optim_state_dict, is_first_only)
        )
        if is_named_optimizer:
            result = renamed(result, parameter_names(model, optim))
        if load_directly:
            optim.load_state_dict(result)
        return result

    @staticmethod
    def shard_full_optim_state_dict(
        full_optim_state_dict: dict[str, Any] | None,
        model: nn.Module,
        optim_input: Any = None,
        optim: Optimizer | None = None,
        group: Any = None,
    ) -> dict[str, Any]:
        named = _from_first_rank(model, full_optim_state_dict)
        if optim is not None:
            return numbered_for(model, optim, named)
        return numbered_without(model, optim_input, named)

    @staticmethod
    def scatter_full_optim_state_dict(
        full_optim_state_dict: dict[str, Any] | None,
        model: nn.Module,
        optim_input: Any = None,
        optim: Optimizer | None = None,
        group: Any = None,
    ) -> dict[str, Any]:
        named = _from_first_rank(model, full_optim_state_dict, is_first_only=True)
        return FullyShardedDataParallel.shard_full_optim_state_dict(
            named, model, optim_input, optim
        )

    @staticmethod
    def flatten_sharded_optim_state_dict(
        sharded_optim_state_dict: dict[str, Any], model: nn.Module, optim: Optimizer
    ) -> dict[str, Any]:
        return numbered_for(model, optim, sharded_optim_state_dict)

    rekey_optim_state_dict = staticmethod(_PyTorchFSDP.rekey_optim_state_dict)
