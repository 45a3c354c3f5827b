"""Optimizer state dicts under the parameters' names."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from shardwright.torch import _private
from shardwright.torch._ranks.world import World
from shardwright.torch._state.distributed_checkpoint import copy_of_shard
from shardwright.torch._state.optimizer_shards import (
    OWNERS,
    cut_like,
    is_like,
    parameters_of,
    shard_state,
)
from shardwright.torch._tensor.sharded import ShardedTensor, whole_of
from shardwright.torch._units.names import stored_name, unwrapped
from shardwright.torch._units.wrapping import wrapping_of


def _names_of(model: nn.Module, params: Iterable[torch.Tensor]) -> list[str]:
    names = {id(param): stored_name(name) for name, param in unwrapped(model).named_parameters()}
    try:
        return [names[id(param)] for param in params]
    except KeyError:
        raise ValueError("the optimizer has a parameter that isn't in the model") from None


def parameter_names(model: nn.Module, optimizer: Optimizer) -> list[str]:
    """In the order in which the optimizer's own state dict numbers them."""
    return _names_of(model, parameters_of(optimizer))


def renamed(state_dict: dict[str, Any], new_keys: Any) -> dict[str, Any]:
    groups = [
        {**group, "params": [new_keys[key] for key in group["params"]]}
        for group in state_dict["param_groups"]
    ]
    state = {new_keys[key]: value for key, value in state_dict["state"].items()}
    return {**state_dict, "state": state, "param_groups": groups}


def _named_state_dict(
    model: nn.Module,
    optimizer: Optimizer,
    own: dict[str, Any] | None,
    export: Callable[[torch.Tensor], Any],
) -> dict[str, Any]:
    shard_state(optimizer)
    named = renamed(own or optimizer.state_dict(), parameter_names(model, optimizer))
    state = {
        name: {key: export(each) if torch.is_tensor(each) else each for key, each in values.items()}
        for name, values in sorted(named["state"].items())
    }
    return {**named, "state": state}


def whole_state_dict(
    model: nn.Module, optimizer: Optimizer, own: dict[str, Any] | None, is_wanted: bool
) -> dict[str, Any]:
    """Collective. A rank that doesn't want it gets {}, and holds one tensor at a time."""

    def gathered(value: torch.Tensor) -> Any:
        whole = whole_of(value)
        return whole.to("cpu", copy=type(value) is torch.Tensor) if is_wanted else None

    named = _named_state_dict(model, optimizer, own, gathered)
    return named if is_wanted else {}


def sharded_state_dict(
    model: nn.Module, optimizer: Optimizer, own: dict[str, Any] | None, is_on_cpu: bool
) -> dict[str, Any]:
    def copied(value: torch.Tensor) -> torch.Tensor:
        if isinstance(value, ShardedTensor):
            return copy_of_shard(value, is_on_cpu)
        return value.to("cpu" if is_on_cpu else value.device, copy=True)

    return _named_state_dict(model, optimizer, own, copied)


def _parameters_by_name(model: nn.Module) -> dict[str, Any]:
    return {stored_name(name): param for name, param in unwrapped(model).named_parameters()}


def scattered(model: nn.Module, named: Any, world: World, root: int | None) -> dict[str, Any]:
    """Cuts the state dict of `root`, or else each rank's own, a tensor at a time. Collective."""
    params = _parameters_by_name(model)

    def mapped(source: dict[str, Any], change: Callable[[Any, str, Any], Any]) -> dict[str, Any]:
        state = {
            name: {k: change(name, k, v) if torch.is_tensor(v) else v for k, v in values.items()}
            for name, values in source["state"].items()
        }
        return {**source, "state": state}

    def outlined(name: Any, key: str, value: torch.Tensor) -> torch.Tensor:
        is_large = is_like(params.get(name), key, value)
        return torch.empty(value.shape, dtype=value.dtype, device="meta") if is_large else value

    def received(name: Any, key: str, value: torch.Tensor) -> torch.Tensor:
        if root is not None and value.is_meta:
            is_root = world.rank == root
            value = named["state"][name][key] if is_root else torch.empty_like(value, device="cpu")
            world.broadcast(value, root)
        value = _private.gathered_if_fsdp1_s(value)
        is_cut = isinstance(value, ShardedTensor) or not is_like(params.get(name), key, value)
        return value if is_cut else cut_like(params[name], value)

    if root is None:
        return mapped(named, received)
    outline = mapped(named, outlined) if world.rank == root else None
    return mapped(world.broadcast_object(outline, root), received)


def _is_numbered(state_dict: dict[str, Any]) -> bool:
    return all(type(key) is int for each in state_dict["param_groups"] for key in each["params"])


def _outside(model: nn.Module) -> set[str]:
    return {name for name, each in _parameters_by_name(model).items() if not wrapping_of(each)}


def _numbered(model: nn.Module, named: dict[str, Any], groups: list[list[str]]) -> dict[str, Any]:
    """load_state_dict() pairs groups, and the parameters in them, by position alone. As in PyTorch,
    a new parameter outside the wrapping leaves a gap in the numbers, for the script to fill."""
    outside = _outside(model)
    saved = [group["params"] for group in named["param_groups"]]
    if len(saved) != len(groups):
        raise ValueError(
            f"the state dict has {len(saved)} parameter groups, and the optimizer {len(groups)}"
        )
    for number, (theirs, ours) in enumerate(zip(saved, groups, strict=True)):
        ours = [name for name in ours if name not in outside or name in theirs]
        if sorted(theirs) != sorted(ours):
            raise ValueError(
                "the state dict and the optimizer differ in the parameters "
                f"{sorted(set(theirs) ^ set(ours))[:5]} of group {number}"
            )
    names = [name for group in groups for name in group]
    numbered = renamed(named, {name: number for number, name in enumerate(names)})
    for group in numbered["param_groups"]:
        order = sorted(range(len(group["params"])), key=group["params"].__getitem__)
        for key in group.keys() & {"params", "param_names"}:
            group[key] = [group[key][position] for position in order]
    return numbered


def numbered_for(model: nn.Module, optimizer: Optimizer, named: dict[str, Any]) -> dict[str, Any]:
    """What optimizer.load_state_dict() takes."""
    if _is_numbered(named):
        return named
    return _numbered(
        model, named, [_names_of(model, group["params"]) for group in optimizer.param_groups]
    )


def numbered_without(model: nn.Module, optim_input: Any, named: dict[str, Any]) -> dict[str, Any]:
    """Like numbered_for(), given at most what the optimizer's constructor gets."""
    if _is_numbered(named):
        return named
    given = [] if optim_input is None else list(optim_input)
    if given:
        groups = [each["params"] for each in given] if isinstance(given[0], dict) else [given]
        listed = [[each] if isinstance(each, torch.Tensor) else list(each) for each in groups]
        if all(listed):  # else the optimizer has used up a generator
            return _numbered(model, named, [_names_of(model, params) for params in listed])
    params = _parameters_by_name(model)
    saved = [set(group["params"]) for group in named["param_groups"]]
    new = _outside(model).difference(*saved)
    guessed = [[name for name in params if name in group or name in new] for group in saved]
    numbered = _numbered(model, named, guessed)
    for group, names in zip(numbered["param_groups"], guessed, strict=True):
        group[OWNERS] = [(id(params[name]), name not in new) for name in names]
    return numbered
