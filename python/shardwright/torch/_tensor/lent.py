"""The plain tensor that a forward sees in place of a sharded parameter."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from shardwright.torch import _private
from shardwright.torch._engine.shards import CastWeights, Weights
from shardwright.torch._tensor.sharded import ShardedTensor


class _Cast(torch.autograd.Function):
    """Reads the engine's own low-precision copy, in forward and again in backward."""

    @staticmethod
    def forward(ctx: Any, param: ShardedTensor, dtype: torch.dtype) -> torch.Tensor:
        assert isinstance(param._shards, Weights)
        return ShardedTensor.of(CastWeights(param._shards, dtype), param.shape)

    @staticmethod
    def backward(_ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return grad, None


class _Lend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, param: ShardedTensor, dtype: torch.dtype) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return _plain_twin(param, dtype)

    @staticmethod
    def backward(_ctx: Any, grad: torch.Tensor | None) -> tuple[torch.Tensor | None, None]:
        return grad, None


def _plain_twin(param: ShardedTensor, dtype: torch.dtype) -> torch.Tensor:
    """It shares the parameter's version, so autograd notices a step between the two passes."""
    weights: Any = param._shards
    with _private.without_dispatch():
        twin = param.detach()
    twin.data = weights.engine.lend(weights.index, dtype).as_strided(param.shape, param.stride())
    return twin


def _hurried(tensor: torch.Tensor) -> torch.Tensor:
    # Autograd runs the oldest nodes last, so every gradient would wait for the end of backward.
    if tensor.grad_fn is not None:
        _private.run_early(tensor.grad_fn)
    return tensor


def cast_parameter(param: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if isinstance(param, ShardedTensor) and isinstance(param._shards, Weights):
        return _hurried(_Cast.apply(param, dtype))  # type: ignore[no-untyped-call]
    return _hurried(param.to(dtype))


class LentParameter(nn.Parameter):
    """Whole weights, which PyTorch's operators and compiler take as any other tensor.

    Their memory may be the engine's, which all ranks of a host share. So each of Python's ways to
    write to a parameter, or to ask about more than its values, leads to the sharded tensor,
    except for the compiler's own calls. lent_writes.py sees to views and to PyTorch's functions.
    """

    _lender: ShardedTensor

    @classmethod
    def of(cls, param: ShardedTensor, dtype: torch.dtype) -> "LentParameter":
        """Needs gradients to be enabled, since a forward may enable them for a part of itself."""
        lent: Any = _hurried(_Lend.apply(param, dtype))  # type: ignore[no-untyped-call]
        lent._lender = param
        lent.__class__ = cls
        return lent  # type: ignore[no-any-return]

    def sharded(self) -> torch.Tensor:
        lender = self._lender
        return lender if lender.dtype is self.dtype else cast_parameter(lender, self.dtype)

    def __getattr__(self, name: str) -> Any:
        lender = self._lender
        if name.startswith("_") and name not in lender.script_attributes():  # PyTorch is probing
            raise AttributeError(f"'Parameter' object has no attribute '{name}'")
        return getattr(lender, name)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith(_private.COMPILER_S_ATTRIBUTES):
            vars(self)[name] = value
            return
        if name == "requires_grad":
            end_loans()
        setattr(self.sharded() if name == "data" else self._lender, name, value)

    def requires_grad_(self, mode: bool = True) -> torch.Tensor:
        self.requires_grad = mode
        return self._lender

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._lender)


_Target = Callable[[LentParameter], torch.Tensor]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _look_up(lent: LentParameter, target: _Target, name: str) -> Any:
    return getattr(target(lent), name)


def _redirect_property(name: str, target: _Target, plain: Callable[[Any], Any]) -> None:
    @_private.compiled_only_inline
    def get(self: LentParameter) -> Any:
        if not torch.compiler.is_dynamo_compiling() and _private.is_called_by_internals():
            with _private.without_subclass_functions():
                return plain(self)
        return _look_up(self, target, name)

    setattr(LentParameter, name, property(get))


def _redirect_method(name: str, target: _Target, *, only_reads: bool = False) -> None:
    """Compiled code breaks its graph at one, unless it `only_reads`."""
    plain = getattr(torch.Tensor, name)

    @_private.compiled_only_inline
    def method(self: LentParameter, /, *args: Any, **kwargs: Any) -> Any:
        is_traced = torch.compiler.is_dynamo_compiling()
        if is_traced and only_reads:
            return plain(self, *args, **kwargs)
        if not is_traced and _private.is_called_by_internals():
            with _private.without_subclass_functions():
                return plain(self, *args, **kwargs)
        return _look_up(self, target, name)(*args, **kwargs)

    setattr(LentParameter, name, method)


def _redirect_all() -> None:
    _redirect_property("data", LentParameter.sharded, torch.Tensor.data.__get__)  # type: ignore[attr-defined]
    _redirect_property("grad", lender_of, lambda _: None)
    in_place = {name for name in dir(torch.Tensor) if name[0] != "_" and name[-1] == "_"}
    in_place |= {f"__{name}__" for name in ("iadd", "isub", "imul", "itruediv", "ipow", "setitem")}
    for name in [*in_place - {"requires_grad_"}, "numpy", "__deepcopy__", "__reduce_ex__"]:
        _redirect_method(name, LentParameter.sharded)
    for name in ("detach", "__getitem__"):
        _redirect_method(name, LentParameter.sharded, only_reads=True)
    for name in ("register_hook", "register_post_accumulate_grad_hook", "retain_grad"):
        _redirect_method(name, lender_of)


def lender_of(param: torch.Tensor) -> torch.Tensor:
    return param._lender if isinstance(param, LentParameter) else param


_redirect_all()


class Substitute(NamedTuple):
    """A tensor that stands among a module's parameters for a while."""

    parameters: dict[str, Any]
    name: str
    original: torch.Tensor
    tensor: torch.Tensor

    def undo(self) -> None:
        if self.parameters.get(self.name) is self.tensor:  # the forward may have replaced it
            self.parameters[self.name] = self.original


# Of each forward that is running, from the outermost.
substitutes: list[Substitute] = []


def end_loans() -> None:
    """The rest of a forward that changes its parameters is served by the sharded tensors."""
    for position, each in enumerate(substitutes):
        if isinstance(each.tensor, LentParameter) and each.parameters.get(each.name) is each.tensor:
            sharded = each.parameters[each.name] = each.tensor.sharded()
            substitutes[position] = each._replace(tensor=sharded)
