"""Hooks around forward: they lend a unit its weights as plain tensors, and mix precisions.

Compiling. The hooks must run outside the compiler, which then sees an ordinary module. PyTorch
calls those of a compiled module itself that way, but traces those of the modules inside it. So each
compiled module gets hooks too, and prepares what it encloses, whose hooks are left with casts that
can be traced. The graph breaks only at a further unit inside, as it must for that to be fetched.
"""

import dataclasses
import functools
import sys
from collections.abc import Container, Iterator
from types import FrameType
from typing import Any

import torch
from torch import nn

from shardwright.torch import _private
from shardwright.torch._private import is_in_backward, is_in_pytorch_s_fsdp
from shardwright.torch._ranks.devices import moved
from shardwright.torch._tensor.lent_writes import run_if_writing
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._units.names import Wrapper
from shardwright.torch._units.visits import Visit, end_interrupted_visits, visits
from shardwright.torch._units.wrapping import watch_before_forward

_KEY = "_shardwright_scope"
_CONTAINERS = (tuple, list, dict)  # PyTorch 2.8 can't compile a union of types
# In evaluation these have a fast path that treats padding otherwise. Watched tensors would shut it.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer)


@dataclasses.dataclass
class Scope:
    """A module's settings. They go with a copy of the module."""

    param_dtypes: dict[str, torch.dtype] = dataclasses.field(default_factory=dict)
    root_input_dtype: torch.dtype | None = None
    input_dtype: torch.dtype | None = None
    output_dtype: torch.dtype | None = None
    input_device: torch.device | None = None
    has_policy: bool = False  # it is a unit, so that of a parent stops here
    param_dtype: torch.dtype | None = None  # for parameters that come later
    is_enclosed: bool = False  # a forward that is running has prepared the module

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"is_enclosed": False}


_NO_SCOPE = Scope()


def _scope_in(module: nn.Module) -> Scope:
    return vars(module).get(_KEY, _NO_SCOPE)  # type: ignore[no-any-return]


def _layers_of(module: nn.Module) -> list[nn.Module]:
    """The module, and if it only wraps another, that one's layers."""
    children = _private.children_of(module)
    for name in ("module",) if isinstance(module, Wrapper) else _private.WRAPPER_CHILDREN:
        if name in children:
            return [module, *_layers_of(children[name])]
    return [module]


def _enclosed_by(module: nn.Module, is_compiled: bool) -> Iterator[nn.Module]:
    for child in _private.children_of(module).values():
        if child is None or _scope_in(child).has_policy:
            continue
        if not is_compiled and _private.is_compiled(child):
            scope_of(child)
        elif not isinstance(child, torch.jit.ScriptModule):
            yield child
            yield from _enclosed_by(child, is_compiled)


def _release(scopes: list[Scope]) -> None:
    for scope in scopes:
        scope.is_enclosed = False


def _lend_parameters(visit: Visit, layers: list[nn.Module], is_compiled: bool) -> None:
    modules = [*layers, *_enclosed_by(layers[-1], is_compiled)]
    scopes = [vars(each)[_KEY] for each in modules[1:] if _KEY in vars(each)]
    visit.cleanup.callback(_release, [scope for scope in scopes if not scope.is_enclosed])
    for scope in scopes:
        scope.is_enclosed = True
    if _private.is_transforming() or _private.has_replicate(modules):
        return
    if not is_compiled and any(isinstance(each, _FUSED) and not each.training for each in modules):
        return
    with torch.inference_mode(False), torch.enable_grad():
        for module in modules:
            parameters = _private.own_parameters(module)
            for name, param in parameters.items():
                if type(param) is ShardedTensor:
                    dtype = _scope_in(module).param_dtypes.get(name)
                    visit.lend(parameters, name, dtype, is_compiled)


def _cast_parameters(visit: Visit) -> None:
    """All below the module, since a parent may read its child's."""
    for module in visit.module.modules():
        visit.covered.add(id(module))
        for name, dtype in _scope_in(module).param_dtypes.items():
            visit.cast(_private.own_parameters(module), name, dtype)


def _cast_floats(value: Any, dtype: torch.dtype) -> Any:
    """The compiler can trace this for all but unusual containers."""
    if isinstance(value, torch.Tensor):
        return value.to(dtype) if value.is_floating_point() else value
    if type(value) in (tuple, list):
        return type(value)([_cast_floats(item, dtype) for item in value])
    if type(value) is dict:
        return {key: _cast_floats(item, dtype) for key, item in value.items()}
    if isinstance(value, _CONTAINERS) or hasattr(value, "__dataclass_fields__"):
        return _private.apply_to_tensors(lambda tensor: _cast_floats(tensor, dtype), value)
    return value


def _cast_inputs(scope: Scope, args: Any, kwargs: Any) -> Any:
    return None if scope.input_dtype is None else _cast_floats((args, kwargs), scope.input_dtype)


def _cast_output(scope: Scope, output: Any) -> Any:
    return None if scope.output_dtype is None else _cast_floats(output, scope.output_dtype)


def _root_s_inputs(module: nn.Module, inputs: Any) -> Any:
    scope = _scope_in(module)
    if scope.root_input_dtype is not None:
        inputs = _cast_floats(inputs, scope.root_input_dtype)
    device = scope.input_device
    # A copy of the module may have been moved since.
    if device is not None and any(param.device == device for param in module.parameters()):
        return moved(inputs, device)
    return inputs


def _begin_visit(
    module: nn.Module, args: Any, kwargs: Any, caller: FrameType | None, is_compiled: bool
) -> Any:
    end_interrupted_visits()
    scope: Scope = vars(module)[_KEY]
    if scope.is_enclosed and not (is_in_backward() or _private.is_transforming()):
        return _cast_inputs(scope, args, kwargs)
    layers = _layers_of(module)
    is_root = not any(id(module) in visit.covered for visit in visits)
    if torch.is_grad_enabled() and not is_in_backward():
        for layer in layers:
            if isinstance(layer, Wrapper):
                layer._before_forward()
            watch_before_forward(layer)
    visit = Visit(module, caller)
    _lend_parameters(visit, layers, is_compiled or _private.is_compiled(module))
    if not is_root:
        return _cast_inputs(scope, args, kwargs)
    _cast_parameters(visit)
    for layer in layers:
        args, kwargs = _root_s_inputs(layer, (args, kwargs))
    return args, kwargs


def _end_visit(module: nn.Module, output: Any) -> Any:
    visit = next((each for each in reversed(visits) if each.module is module), None)
    if visit is not None:  # an earlier hook may have failed before ours ran
        visit.end()
        visit.check_writes()
    return _cast_output(vars(module)[_KEY], output)


_begin_visit_uncompiled = torch.compiler.disable(_begin_visit)  # type: ignore[no-untyped-call]
_end_visit_uncompiled = torch.compiler.disable(_end_visit)  # type: ignore[no-untyped-call]


@_private.compiled_only_inline
def _enter(module: nn.Module, args: Any, kwargs: Any) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        is_compiled = _private.compiler_callback() not in (None, False)
        return _begin_visit_uncompiled(module, args, kwargs, sys._getframe(1), is_compiled)
    scope = getattr(module, _KEY)
    if scope.is_enclosed:
        return _cast_inputs(scope, args, kwargs)
    return _begin_visit_uncompiled(module, args, kwargs, None, True)


@_private.compiled_only_inline
def _leave(module: nn.Module, _args: Any, output: Any) -> Any:
    scope = getattr(module, _KEY)
    if torch.compiler.is_dynamo_compiling() and scope.is_enclosed:
        return _cast_output(scope, output)
    return _end_visit_uncompiled(module, output)


def scope_of(module: nn.Module) -> Scope:
    """Installs the hooks if the module has none yet."""
    if _KEY not in vars(module):
        _watch_compiling()
        vars(module)[_KEY] = Scope()
        _private.surround_forward(module, _enter, _leave)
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


def own_parameters_of(unit: nn.Module) -> list[nn.Parameter]:
    """Those that no unit inside it has."""
    inner = (each for each in unit.modules() if each is not unit and _scope_in(each).has_policy)
    taken = {id(param) for each in inner for param in each.parameters()}
    return [param for param in unit.parameters() if id(param) not in taken]


def claim_modules(unit: nn.Module) -> list[nn.Module]:
    """Those that a policy for `unit` holds for: all in it that no inner policy has claimed."""
    inner = [each for each in unit.modules() if each is not unit and _scope_in(each).has_policy]
    taken = {id(module) for each in inner for module in each.modules()}
    scope_of(unit).has_policy = True
    return [module for module in unit.modules() if id(module) not in taken]


def compute_in(module: nn.Module, dtype: torch.dtype | None, ignored: Container[int]) -> None:
    """Has forward see the module's own parameters as `dtype`. Any module may be where a
    recomputation enters, so each gets the hooks."""
    if dtype is not None:
        scope_of(module).param_dtype = dtype
        scope_of(module).param_dtypes = {
            name: dtype
            for name, param in _private.own_parameters(module).items()
            if param is not None and param.is_floating_point() and id(param) not in ignored
            if not is_in_pytorch_s_fsdp(param)
        }
    elif _KEY in vars(module):
        scope_of(module).param_dtype, scope_of(module).param_dtypes = None, {}


def extend_policies(module: nn.Module, ignored: Container[int]) -> None:
    """To the modules that have been added since."""
    for child in module.children():
        if _KEY not in vars(child) and not isinstance(child, _private.BatchNorm):
            compute_in(child, _scope_in(module).param_dtype, ignored)
        extend_policies(child, ignored)


def _hook_if_wrapped(compiled: nn.Module) -> None:
    if any(_KEY in vars(layer) for layer in _layers_of(compiled)):
        scope_of(compiled)


@functools.cache
def _watch_compiling() -> None:
    """A unit that is compiled later may have no parent to give it hooks."""
    _private.after_compiling_module(_hook_if_wrapped)
    _private.before_compiling_graph(run_if_writing)
