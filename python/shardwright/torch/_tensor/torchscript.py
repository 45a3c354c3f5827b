"""Keeps TorchScript from saving sharded tensors.

A traced or scripted module computes with them correctly. But its writer reads their memory from
C++, where there is none, and has no hook, so its entry points are wrapped.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from shardwright.torch import _private
from shardwright.torch._tensor.sharded import ShardedTensor


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, _private.script.ScriptModule):
        for listing in (
            _private.script.ParameterDict,
            _private.script.BufferDict,
            _private.script.ModuleDict,
        ):
            yield from _tensors_in([item for _, item in listing(value).items()])
        yield from _tensors_in(_private.graphs_of(value))
    elif isinstance(value, _private.script.ScriptFunction):
        yield from _tensors_in(value.inlined_graph)
    elif isinstance(value, _private.script.Graph):
        for node in value.findAllNodes("prim::Constant"):
            if node.hasAttribute("value") and node.kindOf("value") == "t":
                yield node.t("value")
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)
    elif isinstance(value, torch.Tensor):
        yield value


def _checking(write: Any) -> Any:
    def checked(*args: Any, **kwargs: Any) -> Any:
        for tensor in _tensors_in([args, kwargs]):
            if isinstance(tensor, ShardedTensor):
                raise NotImplementedError(
                    f"TorchScript can't save {tensor._shards.label}, which is sharded. Trace or "
                    "export copy.deepcopy(model), which has whole weights"
                )
        return write(*args, **kwargs)

    return checked


@functools.cache
def install() -> None:
    _private.wrap_torchscript_writers(_checking)
