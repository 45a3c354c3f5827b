"""How to shard a model that a library would wrap."""

import dataclasses
import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import ShardingStrategy

from shardwright.torch import _private
from shardwright.torch._units.wrapping import Wrapping, strays, wrappings_of
from shardwright.torch._wrappers.auto_wrap import choose_units
from shardwright.torch._wrappers.fsdp import FullyShardedDataParallel

STRATEGIES = {
    "ddp": ShardingStrategy.NO_SHARD,
    "zero2": ShardingStrategy.SHARD_GRAD_OP,
    "fsdp": ShardingStrategy.FULL_SHARD,
    "hsdp": ShardingStrategy.HYBRID_SHARD,
}
HYBRID = (ShardingStrategy.HYBRID_SHARD, _private.HYBRID_SHARD_ZERO2)


@dataclasses.dataclass
class _Choice:
    """What enable() was told."""

    is_enabled: bool = False
    strategy: str | None = None
    command: tuple[str, ...] = ()  # what Python needs in front of a script, to do the same


chosen = _Choice()


def strategy_named(name: str) -> ShardingStrategy:
    if name not in STRATEGIES:
        raise ValueError(f"strategy must be one of {', '.join(STRATEGIES)}, not {name!r}")
    return STRATEGIES[name]


def warn_if_passed_over(is_sharded: bool) -> None:
    """For a model that the script wraps itself."""
    if chosen.strategy is not None and (chosen.strategy != "ddp") != is_sharded:
        warnings.warn(
            f"shardwright: the strategy {chosen.strategy} is for models that a library wraps. The "
            f"script has wrapped this one itself, so it is {'' if is_sharded else 'not '}sharded",
            stacklevel=1,
        )


def wrappings_covering(model: nn.Module) -> list[Wrapping]:
    """Empty unless they leave nothing in the model to be wrapped."""
    found = [each for each in wrappings_of(model.parameters()) if not each.is_provisional]
    ignored = {key for each in found for key in each.ignored}
    return [] if any(strays(model, ignored)) else found


def _blocks_in(module: nn.Module) -> list[nn.Module]:
    """The members of the outermost lists of layers."""
    blocks = []
    for child in module.children():
        is_listed = isinstance(module, nn.ModuleList | nn.Sequential)
        is_layer = not isinstance(child, nn.ModuleList | nn.Sequential) and any(
            True for _ in child.children()
        )
        blocks += [child] if is_listed and is_layer else _blocks_in(child)
    return blocks


def _is_among(wanted: set[nn.Module], module: nn.Module, recurse: bool, **_: Any) -> bool:
    return recurse or module in wanted


def _policy_for(model: nn.Module, policy: Any) -> Any:
    """A set holds classes, as in Lightning. None and True stand for the model's blocks."""
    if policy is None or policy is True:
        return functools.partial(_is_among, set(_blocks_in(model)))
    if isinstance(policy, set):
        wanted = {each for each in model.modules() if isinstance(each, tuple(policy))}
        return functools.partial(_is_among, wanted)
    return policy


def _ignored_by_ddp(model: nn.Module) -> list[Any]:
    """The script has said that each rank keeps its own of these."""
    names = _private.ddp_ignored_names(model)
    tensors = [*model.named_parameters(), *model.named_buffers()]
    return [tensor for name, tensor in tensors if name in names]


@dataclasses.dataclass
class Plan:
    strategy: ShardingStrategy = ShardingStrategy.NO_SHARD
    # Further arguments of FullyShardedDataParallel. A device_mesh may be given by its shape.
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    recomputed: Any = None  # a wrap policy

    def as_chosen(self) -> "Plan":
        """With the strategy that enable() was given, if any."""
        strategy = self.strategy if chosen.strategy is None else STRATEGIES[chosen.strategy]
        arguments = dict(self.arguments)
        if (strategy in HYBRID) != (self.strategy in HYBRID):  # they have the wrong shape then
            arguments.pop("device_mesh", None)
            arguments.pop("process_group", None)
        return Plan(strategy, arguments, self.recomputed)

    def apply(self, model: nn.Module, device: torch.device) -> FullyShardedDataParallel | None:
        """Works in place, so the wrapper may be dropped. There is none if the script has wrapped
        the model itself. Collective."""
        covering = wrappings_covering(model)
        if covering:
            if not vars(covering[-1].root).get("_shardwright_is_planned"):
                warn_if_passed_over(any(each.engine.mesh.shard_count > 1 for each in covering))
            self._recompute(model)
            return None
        arguments = {"device_id": device, **self.arguments, "sharding_strategy": self.strategy}
        arguments["auto_wrap_policy"] = _policy_for(model, arguments.get("auto_wrap_policy"))
        ignored = _ignored_by_ddp(model)
        if ignored:
            for name in ("ignored_modules", "ignored_states"):
                ignored += arguments.pop(name, None) or ()
            arguments["ignored_states"] = ignored
        if isinstance(arguments.get("device_mesh"), tuple) and dist.is_initialized():
            arguments["device_mesh"] = init_device_mesh(device.type, arguments["device_mesh"])
        wrapper = FullyShardedDataParallel(model, **arguments)
        vars(model)["_shardwright_is_planned"] = True
        self._recompute(model)
        return wrapper

    def _recompute(self, model: nn.Module) -> None:
        if self.recomputed is not None and not _private.has_checkpoint_wrappers(model):
            units = choose_units(model, _policy_for(model, self.recomputed), ())
            if not units:
                warnings.warn("shardwright found no block to checkpoint", stacklevel=1)
            _private.add_checkpoint_wrappers(model, check_fn=units.__contains__)
