"""Hooks around forward: they mark where a model's own arithmetic begins, and mix precisions."""

import dataclasses
from collections.abc import Container
from typing import Any

import torch
from torch import nn

from shardwright.torch import _private
from shardwright.torch._engine.context import context
from shardwright.torch._engine.shards import CastWeights, Weights
from shardwright.torch._private import is_in_backward, is_in_pytorch_s_fsdp
from shardwright.torch._ranks.devices import moved
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._units.wrapping import watch_before_forward, wrappings_of

_KEY = "_shardwright_scope"


@dataclasses.dataclass
class Scope:
    """A module's settings. They go with a copy of the module."""

    param_dtypes: dict[str, torch.dtype] = dataclasses.field(default_factory=dict)
    root_input_dtype: torch.dtype | None = None
    input_dtype: torch.dtype | None = None
    output_dtype: torch.dtype | None = None
    input_device: torch.device | None = None
    has_policy: bool = False  # so that of a parent stops here


@dataclasses.dataclass
class _Visit:
    module: nn.Module
    covered: set[int]  # the modules whose parameters it has replaced with casts
    originals: list[tuple[dict[str, Any], str, torch.Tensor]]


_NO_SCOPE = Scope()
_visits: list[_Visit] = []


class _Cast(torch.autograd.Function):
    """Reads the engine's own low-precision copy, in forward and again in backward."""

    @staticmethod
    def forward(_ctx: Any, param: ShardedTensor, dtype: torch.dtype) -> torch.Tensor:
        assert isinstance(param._shards, Weights)
        return ShardedTensor.of(CastWeights(param._shards, dtype), param.shape)

    @staticmethod
    def backward(_ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return grad, None


def _cast_parameter(param: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    cast: Any
    if isinstance(param, ShardedTensor) and isinstance(param._shards, Weights):
        cast = _Cast.apply(param, dtype)  # type: ignore[no-untyped-call]
    else:
        cast = param.to(dtype)
    if cast.grad_fn is not None:
        # Autograd runs the oldest nodes last, so every gradient would wait for the end of backward.
        _private.run_early(cast.grad_fn)
    return cast  # type: ignore[no-any-return]


def _cast_parameters(visit: _Visit) -> None:
    """All below the module, since a parent may read its child's."""
    casts: dict[tuple[int, torch.dtype], torch.Tensor] = {}
    for module in visit.module.modules():
        visit.covered.add(id(module))
        for name, dtype in vars(module).get(_KEY, _NO_SCOPE).param_dtypes.items():
            param = _private.own_parameters(module).get(name)
            if param is not None and param.dtype is not dtype:
                if (id(param), dtype) not in casts:
                    casts[id(param), dtype] = _cast_parameter(param, dtype)
                visit.originals.append((_private.own_parameters(module), name, param))
                _private.own_parameters(module)[name] = casts[id(param), dtype]


def _cast_floats(value: Any, dtype: torch.dtype) -> Any:
    return _private.apply_to_tensors(lambda t: t.to(dtype) if t.is_floating_point() else t, value)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _enter(module: nn.Module, args: Any, kwargs: Any) -> Any:
    scope: Scope = vars(module)[_KEY]
    is_root = not any(id(module) in visit.covered for visit in _visits)
    if torch.is_grad_enabled() and not is_in_backward():
        watch_before_forward(module)
    if not _visits and torch.is_grad_enabled():
        for wrapping in wrappings_of(module.parameters()):
            wrapping.reducer.release_if_cleared()
    _visits.append(_Visit(module, set(), []))
    context.forward_depth = len(_visits)
    if is_root:
        _cast_parameters(_visits[-1])
    dtype = scope.root_input_dtype if is_root else scope.input_dtype
    inputs = None if dtype is None else _cast_floats((args, kwargs), dtype)
    device = scope.input_device if is_root else None
    # A copy of the module may have been moved since.
    if device is not None and any(param.device == device for param in module.parameters()):
        return moved(inputs or (args, kwargs), device)
    return inputs


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _leave(module: nn.Module, _args: Any, output: Any) -> Any:
    # An earlier hook may have failed before _enter ran, and a KeyboardInterrupt skips this one.
    while any(visit.module is module for visit in _visits):
        visit = _visits.pop()
        for parameters, name, original in visit.originals:
            parameters[name] = original
        if visit.module is module:
            break
    context.forward_depth = len(_visits)
    dtype = vars(module)[_KEY].output_dtype
    return None if dtype is None or output is None else _cast_floats(output, dtype)


def scope_of(module: nn.Module) -> Scope:
    """Installs the hooks if the module has none yet."""
    if _KEY not in vars(module):
        vars(module)[_KEY] = Scope()
        module.register_forward_pre_hook(_enter, prepend=True, with_kwargs=True)
        module.register_forward_hook(_leave, always_call=True)
    return vars(module)[_KEY]  # type: ignore[no-any-return]


def call_as_forward(module: nn.Module, method_name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls another method of the module's class with the casts that forward gets."""
    output = None
    try:
        args, kwargs = _enter(module, args, kwargs) or (args, kwargs)
        output = getattr(type(module), method_name)(module, *args, **kwargs)
    finally:
        cast_output = _leave(module, args, output)
    return output if cast_output is None else cast_output


def take_inputs_to(root: nn.Module, device: torch.device) -> None:
    if device.type != "cpu":
        scope_of(root).input_device = device


def claim_modules(unit: nn.Module) -> list[nn.Module]:
    """Those that a policy for `unit` holds for: all in it that no inner policy has claimed."""
    inner = [
        each
        for each in unit.modules()
        if each is not unit and vars(each).get(_KEY, _NO_SCOPE).has_policy
    ]
    taken = {id(module) for each in inner for module in each.modules()}
    scope_of(unit).has_policy = True
    return [module for module in unit.modules() if id(module) not in taken]


def compute_in(module: nn.Module, dtype: torch.dtype | None, ignored: Container[int]) -> None:
    """Has forward see the module's own parameters as `dtype`. Any module may be where a
    recomputation enters, so each gets the hooks."""
    if dtype is not None:
        scope_of(module).param_dtypes = {
            name: dtype
            for name, param in _private.own_parameters(module).items()
            if param is not None and param.is_floating_point() and id(param) not in ignored
            if not is_in_pytorch_s_fsdp(param)
        }
    elif _KEY in vars(module):
        scope_of(module).param_dtypes = {}
