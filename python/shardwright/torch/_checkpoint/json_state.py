"""Python state as JSON and a list of tensors, so that loading a checkpoint runs no code."""

import collections
import math
from collections.abc import Callable
from typing import Any

import torch

_CONTAINERS: dict[str, Any] = {
    "tuple": tuple,
    "dict": dict,
    "Counter": lambda pairs: collections.Counter(dict(pairs)),
}


def encode(value: Any, where: str, store: Callable[[torch.Tensor, str], Any]) -> Any:
    """What JSON lacks becomes {"$": kind, "value": ...}. `store` gives a tensor's stand-in."""
    if isinstance(value, torch.Tensor):
        return {"$": "tensor", "value": store(value, where)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": "float", "value": repr(float(value))}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [encode(item, f"{where}.{i}", store) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"$": "tuple", "value": items}
    if not isinstance(value, dict):
        raise TypeError(
            f"{where} is a {type(value).__name__}; a checkpoint holds tensors, numbers, strings, "
            "None, and lists, tuples and dicts of those"
        )
    kind = "Counter" if isinstance(value, collections.Counter) else "dict"
    pairs = [
        [encode(key, where, store), encode(item, f"{where}.{key}", store)]
        for key, item in value.items()
    ]
    if kind == "dict" and all(isinstance(key, str) and key != "$" for key in value):
        return dict(pairs)
    return {"$": kind, "value": pairs}


def decode(value: Any, fetch: Callable[[Any], torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [decode(item, fetch) for item in value]
    if not isinstance(value, dict):
        return value
    if "$" not in value:
        return {key: decode(item, fetch) for key, item in value.items()}
    if value["$"] == "tensor":
        return fetch(value["value"])
    if value["$"] == "float":
        return float(value["value"])
    return _CONTAINERS[value["$"]](decode(value["value"], fetch))
