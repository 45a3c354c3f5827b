"""What state_dict() gives for sharded parameters, and how load_state_dict() keeps them."""

import contextlib
import sys
from collections.abc import Callable, Container, Iterator
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from shardwright.torch import _private
from shardwright.torch._state import distributed_checkpoint
from shardwright.torch._tensor.lent import lender_of
from shardwright.torch._tensor.linked import Link, LinkedTensor, stamp_of
from shardwright.torch._tensor.sharded import ShardedTensor, whole_of
from shardwright.torch._units.wrapping import wrapping_of

_HELPERS = "torch.distributed.checkpoint.state_dict"
_CHECKPOINTING = {f"{_HELPERS}_{each}" for each in ("saver", "loader")}
_OVERWRITING = (torch.Tensor.copy_, torch.Tensor.zero_, torch.Tensor.fill_)

Export = Callable[[ShardedTensor], torch.Tensor]


def _is_called_from(modules: Container[str | None]) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") not in modules:
        frame = frame.f_back
    return frame is not None


def is_for_a_checkpoint() -> bool:
    """Whether torch.distributed.checkpoint is asking for the state dict, and can take shards."""
    return _is_called_from({_HELPERS, *_CHECKPOINTING}) and distributed_checkpoint.install()


class _StateLink(Link):
    """A whole copy of a parameter. A write to it reaches the parameter, as it would in a model that
    isn't wrapped: averages are often kept that way.

    It is a snapshot, except to torch.distributed.checkpoint, whose users take a state dict once
    and save it again and again.
    """

    def __init__(self, param: ShardedTensor, whole: torch.Tensor) -> None:
        self._param, self.values, self._stamp = param, whole, stamp_of(param._shards)

    def _is_stale(self) -> bool:
        return self._stamp != stamp_of(self._param._shards)

    def before_use(self, func: Any) -> None:
        if self._is_stale() and _is_called_from(_CHECKPOINTING):
            self.values.data.copy_(self._param.data)
            self._stamp = stamp_of(self._param._shards)

    def after_use(self, func: Any, args: Any, result: Any, was_written: bool) -> None:
        if not was_written:
            return
        if self._is_stale() and not self._is_overwritten(func, args):
            raise RuntimeError(
                f"{self._param._shards.label} has changed since this state dict was taken, and a "
                "write to it would bring the old values back. Call state_dict() again to change "
                "the model, or clone() the tensor to change only the snapshot"
            )
        self._param.data.copy_(self.values)
        self._stamp = stamp_of(self._param._shards)

    def _is_overwritten(self, func: Any, args: Any) -> bool:
        is_assigned = func is torch.Tensor.__setitem__ and (
            args[1] is Ellipsis or (isinstance(args[1], slice) and args[1] == slice(None))
        )
        return (is_assigned or func in _OVERWRITING) and args[0].numel() == self.values.numel()


_exports: list[Export] = []


@contextlib.contextmanager
def exporting(export: Export) -> Iterator[None]:
    """Inside, state_dict() holds what `export` makes of each sharded parameter."""
    _exports.append(export)
    try:
        yield
    finally:
        _exports.pop()


def _linked_copy(param: ShardedTensor) -> torch.Tensor:
    if param._shards.is_blank:  # there is nothing to copy
        return param.detach()
    whole = param.full_tensor()
    return LinkedTensor.of(whole, _StateLink(param, whole))


def _export(param: ShardedTensor, state: dict[str, Any], key: str) -> torch.Tensor:
    # The names of a tied tensor must share memory, which is how transformers tells.
    earlier_state, earlier_key = param._shards.exported_as
    earlier = state.get(earlier_key) if earlier_state == id(state) and earlier_key != key else None
    if earlier is not None and not isinstance(earlier, ShardedTensor):
        return earlier.detach()  # type: ignore[no-any-return]
    param._shards.exported_as = (id(state), key)
    with torch.inference_mode(False), torch.no_grad():
        return _exports[-1](param) if _exports else _linked_copy(param)


def _gather_own_parameters(module: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    stays_sharded = not _exports and is_for_a_checkpoint()
    for name, present in _private.own_parameters(module).items():
        param, value = lender_of(present), state.get(prefix + name)
        is_detached = value is not param and isinstance(value, ShardedTensor)  # not keep_vars
        if not isinstance(param, ShardedTensor) or not is_detached:
            continue
        is_whole_here = param._shards.is_summoned or param._shards.cut.mesh.shard_count == 1
        if is_whole_here or not stays_sharded:
            state[prefix + name] = _export(param, state, prefix + name)


def _copy_in_place_of_assigning(
    module: nn.Module, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
    """Also for a DTensor, which is cut another way, and so is gathered on its own."""
    for name, param in _private.own_parameters(module).items():
        value = state.get(prefix + name)
        if not metadata.get("assign_to_params_buffers") and not isinstance(value, DTensor):
            continue
        is_wrapped = param is not None and wrapping_of(param) is not None
        if is_wrapped and isinstance(value, torch.Tensor) and value.shape == param.shape:
            with torch.no_grad():
                values = whole_of(value) if isinstance(value, DTensor) else value
                state[prefix + name] = param.copy_(values)


class _Hook:
    """In a pickle it does nothing, so that the module can be loaded without shardwright."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> None:
        self._function(*arguments)

    def __deepcopy__(self, _memo: dict[int, Any]) -> "_Hook":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (contextlib.nullcontext(), "__exit__")


_AFTER_SAVING, _BEFORE_LOADING = _Hook(_gather_own_parameters), _Hook(_copy_in_place_of_assigning)


def install_hooks(root: nn.Module) -> None:
    distributed_checkpoint.install()
    for module in root.modules():
        has_hooks = _AFTER_SAVING in _private.state_dict_hooks(module).values()
        if _private.own_parameters(module) and not has_hooks:
            module.register_state_dict_post_hook(_AFTER_SAVING)  # type: ignore[no-untyped-call]
            module.register_load_state_dict_pre_hook(_BEFORE_LOADING)  # type: ignore[no-untyped-call]
