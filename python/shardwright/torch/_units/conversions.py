"""Gives a sharded parameter another type, or another number of rows, as `p.data = x` asks."""

import torch
from torch import nn

from shardwright.torch._engine.model import DTYPES
from shardwright.torch._tensor.lent import end_loans
from shardwright.torch._tensor.sharded import ShardedTensor, shard_of, whole_of
from shardwright.torch._units.placing import become
from shardwright.torch._units.wrapping import Wrapping, wrapping_of


def _change_type(wrapping: Wrapping, param: ShardedTensor, value: torch.Tensor) -> None:
    """The engine keeps its compute type, and reads of another are converted."""
    index = wrapping.index_of[id(param)]
    local = shard_of(value, param._shards.cut)
    is_blank, is_placeholder = param._shards.is_blank, param._shards.is_placeholder
    if wrapping.engine.specs[index].is_masterless:
        wrapping.keep_masters()
    weights = param._shards.hand_over(None)  # type: ignore[attr-defined]
    weights.dtype = value.dtype
    param.stand_for(weights)
    weights.write_local(local)
    weights.is_blank, weights.is_placeholder = is_blank, is_placeholder
    wrapping.reducer.hook(index, param)  # autograd starts afresh with it


def _resize(param: ShardedTensor, value: torch.Tensor) -> None:
    """It is whole and plain until the first forward wraps the model again."""
    param.__dict__ = param.script_attributes()
    become(param, nn.Parameter(whole_of(value)), "a resized parameter")


def convert(param: ShardedTensor, value: torch.Tensor) -> bool:
    """Says whether it could. Collective."""
    wrapping = wrapping_of(param)
    if wrapping is None or value.device != param.device or value.dtype not in DTYPES:
        return False
    end_loans()
    if value.shape == param.shape:
        _change_type(wrapping, param, value)
        return True
    differs_in_rows = value.dim() == param.dim() and value.shape[1:] == param.shape[1:]
    if differs_in_rows and wrapping.can_be_redone():
        _resize(param, value)
        return True
    return False
