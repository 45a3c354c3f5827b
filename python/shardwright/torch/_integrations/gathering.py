"""Libraries save from one rank, but optimizer state can only be read by all ranks together."""

import contextlib
import copy
from typing import Any

import torch

from shardwright.torch._engine.shards import Weights
from shardwright.torch._state.state_dict import exporting
from shardwright.torch._tensor.sharded import ShardedTensor


def copying_weights(is_wanted: bool) -> contextlib.AbstractContextManager[None]:
    """Unless it is wanted, a state dict that is taken inside holds views and costs no memory."""
    return contextlib.nullcontext() if is_wanted else exporting(ShardedTensor.detach)


def gathered(value: Any, is_wanted: bool) -> Any:
    """Nested containers in a form that one rank can save. Collective if they hold sharded state,
    of which a rank that doesn't want it has one tensor at a time."""
    if isinstance(value, ShardedTensor) and not isinstance(value._shards, Weights):
        with torch.no_grad():
            whole = value.full_tensor()
        return whole.cpu() if is_wanted else None
    if not isinstance(value, dict | list) and type(value) is not tuple:
        return value
    items = dict(value.items() if isinstance(value, dict) else enumerate(value))
    new = {key: gathered(item, is_wanted) for key, item in items.items()}
    if all(new[key] is item for key, item in items.items()):
        return value
    if isinstance(value, tuple):
        return tuple(new.values())
    result = copy.copy(value)
    for key, item in new.items():
        result[key] = item
    return result
