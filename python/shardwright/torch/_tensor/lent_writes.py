"""Finds the calls that would write to lent weights, and gives them the sharded tensors instead."""

from collections.abc import Callable
from typing import Any

import torch

from shardwright.torch import _private
from shardwright.torch._tensor.lent import LentParameter, lender_of
from shardwright.torch._tensor.linked import RECEIVING, tensors_in

_ASSIGNING = ("setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow")


def _targets_of(func: Any, args: Any, kwargs: Any) -> list[Any]:
    """`func` may be a method's name, as in a graph."""
    name = (func if type(func) is str else getattr(func, "__name__", "")).partition(".")[0]
    is_in_place = (name[-1:] == "_" and name[-2:] != "__") or name.strip("_") in _ASSIGNING
    if is_in_place or func in RECEIVING or kwargs.get("inplace"):
        return [args[0]] if args else list(kwargs.values())
    return [kwargs["out"]] if "out" in kwargs else []


def _sharded(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_sharded, value))
    return value.sharded() if isinstance(value, LentParameter) else value


def _run_sharded(func: Any, args: Any, kwargs: Any) -> Any:
    return func(*_sharded(args), **{name: _sharded(value) for name, value in kwargs.items()})


def _share_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    has_memory = _private.has_storage(first) and _private.has_storage(second)
    return bool(has_memory and _private.is_alias_of(first, second))


def _lent_in(values: Any) -> list[torch.Tensor]:
    return [each for each in tensors_in(values) if type(each) is WatchedParameter]


def _gradients(outputs: Any, inputs: Any, **options: Any) -> Any:
    """Only the parameter itself gets the gradients of its views too."""
    grads = torch.autograd.grad(outputs, [lender_of(each) for each in inputs], **options)
    return tuple(
        grad.to(each.dtype) if grad is not None and type(each) is WatchedParameter else grad
        for grad, each in zip(grads, inputs, strict=True)
    )


@_private.never_compiled
def _run_watched(func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if func is torch.autograd.grad and _lent_in(args[1]):
        return _gradients(*args, **kwargs)
    has_other_subclass = not {*types} <= {WatchedParameter, torch.Tensor}  # it must get the call
    if has_other_subclass or _lent_in(_targets_of(func, args, kwargs)):
        return _run_sharded(func, args, kwargs)
    with _private.without_subclass_functions():
        result = func(*args, **kwargs)
        for made in tensors_in([result]):
            for lent in _lent_in([*args, *kwargs.values()]):
                if made is not lent and _share_memory(made, lent):  # it may be written to later
                    return _run_sharded(func, args, kwargs)
    return result


class WatchedParameter(LentParameter):
    """For a forward that isn't compiled. Its views are those of the sharded tensor."""

    @classmethod
    @_private.compiled_only_inline
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            with _private.without_subclass_functions():
                return func(*args, **(kwargs or {}))
        return _run_watched(func, types, args, kwargs or {})


def run_if_writing(graph: torch.fx.GraphModule) -> Callable[..., Any] | None:
    """What stands for a traced graph, if that writes to lent weights and so can't be compiled."""
    nodes = graph.graph.nodes
    lent = [node for node in nodes if isinstance(_private.traced_input(node), LentParameter)]
    targets: list[torch.fx.Node] = []
    for node in nodes if lent else ():
        if node.op in ("call_function", "call_method"):
            torch.fx.map_arg(_targets_of(node.target, node.args, node.kwargs), targets.append)
    for target in tensors_in(map(_private.traced_value, targets)):
        if any(_share_memory(target, _private.traced_value(each)) for each in lent):
            return lambda *args: graph(*_sharded(args))
    return None
