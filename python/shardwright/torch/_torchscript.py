"""Keeps TorchScript from saving sharded tensors.

A traced or scripted module computes with them correctly. But its writer reads their memory from
C++, where there is none, and has no hook, so its entry points are wrapped.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from shardwright.torch._tensor import ShardedTensor

_C: Any = torch._C
_WRITERS = (
    (_C.ScriptModule, "save save_to_buffer _save_for_mobile _save_to_buffer_for_mobile"),
    (_C.ScriptFunction, "save save_to_buffer"),
    (_C.ScriptModuleSerializer, "serialize"),  # torch.package
    (_C, "_jit_pass_onnx_unpack_quantized_weights"),  # the first to get an ONNX model's weights
    (_C, "_save_jit_module _save_jit_module_to_bytes"),
)


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, _C.ScriptModule):
        for listing in (_C.ParameterDict, _C.BufferDict, _C.ModuleDict):
            yield from _tensors_in([item for _, item in listing(value).items()])
        yield from _tensors_in([value._get_method(name).graph for name in value._method_names()])
    elif isinstance(value, _C.ScriptFunction):
        yield from _tensors_in(value.inlined_graph)
    elif isinstance(value, _C.Graph):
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
    for owner, names in _WRITERS:
        for name in names.split():
            if hasattr(owner, name):
                setattr(owner, name, _checking(getattr(owner, name)))
