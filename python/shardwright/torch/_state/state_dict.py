"""Makes state_dict() give whole tensors, and load_state_dict() keep the parameters."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import nn

from shardwright.torch import _private
from shardwright.torch._tensor.linked import Link, LinkedTensor, stamp_of
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._units.wrapping import wrapping_of

_CHECKPOINTING = {f"torch.distributed.checkpoint.state_dict_{x}" for x in ("saver", "loader")}
_OVERWRITING = (torch.Tensor.copy_, torch.Tensor.zero_, torch.Tensor.fill_)


def _is_called_by_a_checkpoint() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") not in _CHECKPOINTING:
        frame = frame.f_back
    return frame is not None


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
        if self._is_stale() and _is_called_by_a_checkpoint():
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


_modes = {"is_linked": True, "is_skipped": False, "is_on_cpu": False}


@contextlib.contextmanager
def state_dict_mode(
    *, is_linked: bool = False, is_skipped: bool = False, is_on_cpu: bool = False
) -> Iterator[None]:
    earlier = dict(_modes)
    _modes.update(is_linked=is_linked, is_skipped=is_skipped, is_on_cpu=is_on_cpu)
    try:
        yield
    finally:
        _modes.update(earlier)


def _export(param: ShardedTensor, state: dict[str, Any], key: str) -> torch.Tensor:
    # The names of a tied tensor must share memory, which is how transformers tells.
    earlier_state, earlier_key = param._shards.exported_as
    earlier = state.get(earlier_key) if earlier_state == id(state) and earlier_key != key else None
    if earlier is not None and not isinstance(earlier, ShardedTensor):
        return earlier.detach()  # type: ignore[no-any-return]
    param._shards.exported_as = (id(state), key)
    with torch.inference_mode(False), torch.no_grad():
        whole = param.full_tensor().cpu() if _modes["is_on_cpu"] else param.full_tensor()
        return LinkedTensor.of(whole, _StateLink(param, whole)) if _modes["is_linked"] else whole


def _gather_own_parameters(module: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name, param in _private.own_parameters(module).items():
        value = state.get(prefix + name)
        is_detached = value is not param and isinstance(value, ShardedTensor)  # not keep_vars
        if isinstance(param, ShardedTensor) and is_detached and not _modes["is_skipped"]:
            state[prefix + name] = _export(param, state, prefix + name)


def _copy_in_place_of_assigning(
    module: nn.Module, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
    if not metadata.get("assign_to_params_buffers"):
        return
    for name, param in _private.own_parameters(module).items():
        value = state.get(prefix + name)
        is_wrapped = param is not None and wrapping_of(param) is not None
        if is_wrapped and param is not None and getattr(value, "shape", None) == param.shape:
            with torch.no_grad():
                state[prefix + name] = param.copy_(state[prefix + name])


def install_hooks(root: nn.Module) -> None:
    for module in root.modules():
        if (
            _private.own_parameters(module)
            and _gather_own_parameters not in _private.state_dict_hooks(module).values()
        ):
            module.register_state_dict_post_hook(_gather_own_parameters)  # type: ignore[no-untyped-call]
            module.register_load_state_dict_pre_hook(_copy_in_place_of_assigning)  # type: ignore[no-untyped-call]
