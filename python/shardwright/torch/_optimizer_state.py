"""Optimizer state dicts with whole tensors, under the parameters' names."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from shardwright.torch._names import stored_name
from shardwright.torch._optimizer_hooks import parameters_of, shard_state
from shardwright.torch._tensor import whole_of


def parameter_names(model: nn.Module, optimizer: Optimizer) -> list[str]:
    """In the order in which the optimizer's own state dict numbers them."""
    names = {id(param): stored_name(name) for name, param in model.named_parameters()}
    if any(id(param) not in names for param in parameters_of(optimizer)):
        raise ValueError("the optimizer has a parameter that isn't in the model")
    return [names[id(param)] for param in parameters_of(optimizer)]


def renamed(state_dict: dict[str, Any], new_keys: Any) -> dict[str, Any]:
    groups = [
        {**group, "params": [new_keys[key] for key in group["params"]]}
        for group in state_dict["param_groups"]
    ]
    state = {new_keys[key]: value for key, value in state_dict["state"].items()}
    return {**state_dict, "state": state, "param_groups": groups}


def whole_state_dict(
    model: nn.Module, optimizer: Optimizer, own: dict[str, Any] | None, is_wanted: bool
) -> dict[str, Any]:
    """Collective. A rank that doesn't want it gets {}, and holds one tensor at a time."""
    shard_state(optimizer)
    named = renamed(own or optimizer.state_dict(), parameter_names(model, optimizer))

    def gathered(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        whole = whole_of(value)
        return whole.to("cpu", copy=type(value) is torch.Tensor) if is_wanted else None

    state = {
        name: {key: gathered(value) for key, value in values.items()}
        for name, values in sorted(named["state"].items())
    }
    return {**named, "state": state} if is_wanted else {}


def numbered_for(model: nn.Module, optimizer: Optimizer, named: dict[str, Any]) -> dict[str, Any]:
    """What optimizer.load_state_dict() takes. The next step cuts the tensors into shards."""
    names = parameter_names(model, optimizer)
    saved = [key for group in named["param_groups"] for key in group["params"]]
    if all(isinstance(key, int) for key in saved):
        return named
    if sorted(saved) != sorted(names):
        raise ValueError(
            "the state dict and the optimizer differ in the parameters "
            f"{sorted(set(saved) ^ set(names))[:5]}"
        )
    numbered = renamed(named, {name: number for number, name in enumerate(names)})
    for group in numbered["param_groups"]:
        group["params"].sort()  # load_state_dict() pairs them with the optimizer's by position
    return numbered
