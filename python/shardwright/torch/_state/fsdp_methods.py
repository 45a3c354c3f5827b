"""FullyShardedDataParallel's methods for the state dicts of models and optimizers."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.distributed.fsdp import (
    FullOptimStateDictConfig,
    FullStateDictConfig,
    ShardedOptimStateDictConfig,
    ShardedStateDictConfig,
    StateDictSettings,
    StateDictType,
)
from torch.distributed.fsdp import FullyShardedDataParallel as _PyTorchFSDP
from torch.optim import Optimizer

from shardwright.torch._refusal import refuse
from shardwright.torch._state.distributed_checkpoint import copy_of_shard
from shardwright.torch._state.optimizer_state import (
    numbered_for,
    numbered_without,
    parameter_names,
    renamed,
    scattered,
    sharded_state_dict,
    whole_state_dict,
)
from shardwright.torch._state.state_dict import exporting, is_for_a_checkpoint
from shardwright.torch._state.wrapper_methods import StateOfInner
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._units.wrapping import wrappings_of

_SETTINGS = "_shardwright_state_dict_settings"


def _is_plain(value: Any) -> bool:
    return type(value) is torch.Tensor


def _is_sharded(settings: StateDictSettings) -> bool:
    return settings.state_dict_type is StateDictType.SHARDED_STATE_DICT


def _is_first_rank(module: nn.Module) -> bool:
    return all(wrapping.world.rank == 0 for wrapping in wrappings_of(module.parameters())[-1:])


def _has_settings(model: nn.Module) -> bool:
    return any(vars(each).get(_SETTINGS) is not None for each in model.modules())


def _from_first_rank(module: nn.Module, value: Any, is_first_only: bool = False) -> Any:
    """Not all ranks need have loaded the state dict, and only one's may count. Collective."""
    for wrapping in wrappings_of(module.parameters())[-1:]:
        have = [has for [has] in wrapping.world.numbers(bool(value))]
        if not any(have):
            raise ValueError("no rank has passed an optimizer state dict")
        root = have.index(True) if is_first_only or not all(have) else None
        return scattered(module, value, wrapping.world, root)
    return value


def _wrappers_in(module: nn.Module) -> list[nn.Module]:
    return [each for each in module.modules() if isinstance(each, FSDPStateDicts)]


class FSDPStateDicts(StateOfInner):
    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        settings = vars(self).get(_SETTINGS)
        if settings is None or is_for_a_checkpoint():
            return self.module.state_dict(*args, **kwargs)
        config = settings.state_dict_config
        is_wanted = not getattr(config, "rank0_only", False) or _is_first_rank(self)
        is_on_cpu = getattr(config, "offload_to_cpu", False)

        def export(param: ShardedTensor) -> torch.Tensor:
            if not is_wanted:
                return param
            if _is_sharded(settings) and not param._shards.is_summoned:
                return copy_of_shard(param, is_on_cpu)
            return param.full_tensor().cpu() if is_on_cpu else param.full_tensor()

        with exporting(export):
            state = self.module.state_dict(*args, **kwargs)
        if not is_wanted:
            state.clear()
        if is_on_cpu:  # sharded parameters are there already, and went one at a time
            state.update({key: value.cpu() for key, value in state.items() if _is_plain(value)})
        return state

    @staticmethod
    def get_state_dict_type(module: nn.Module) -> StateDictSettings:
        for each in _wrappers_in(module):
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
        earlier = FSDPStateDicts.get_state_dict_type(module)
        for each in _wrappers_in(module):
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
        wrappers = _wrappers_in(module)
        earlier = [vars(each).get(_SETTINGS) for each in wrappers]
        FSDPStateDicts.set_state_dict_type(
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
        """Under the parameters' names, and whole or sharded as the settings say. Collective."""
        settings = FSDPStateDicts.get_state_dict_type(model)
        config = settings.optim_state_dict_config
        if _is_sharded(settings):
            return sharded_state_dict(model, optim, optim_state_dict, config.offload_to_cpu)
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
        return sharded_state_dict(model, optim, None, False)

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
        config = FSDPStateDicts.get_state_dict_type(model).optim_state_dict_config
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
        return FSDPStateDicts.shard_full_optim_state_dict(named, model, optim_input, optim)

    @staticmethod
    def flatten_sharded_optim_state_dict(
        sharded_optim_state_dict: dict[str, Any], model: nn.Module, optim: Optimizer
    ) -> dict[str, Any]:
        return numbered_for(model, optim, _from_first_rank(model, sharded_optim_state_dict))

    rekey_optim_state_dict = staticmethod(_PyTorchFSDP.rekey_optim_state_dict)
