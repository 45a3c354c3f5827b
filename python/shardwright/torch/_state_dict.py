"""Makes state_dict() give whole tensors, and load_state_dict() keep the parameters."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from shardwright.torch._operation import tensors_in
from shardwright.torch._tensor import ShardedTensor
from shardwright.torch._wrapping import wrapping_of


class _Source(NamedTuple):
    param: ShardedTensor
    whole: torch.Tensor


class StateTensor(torch.Tensor):
    """A whole copy of a parameter. A write to it reaches the parameter, as it would in a model that
    isn't wrapped: averages are often kept that way. It is saved and copied as a plain tensor."""

    _source: _Source

    @staticmethod
    def _of(tensor: torch.Tensor, source: _Source) -> "StateTensor":
        linked = tensor.as_subclass(StateTensor)
        linked._source = source
        return linked

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            linked = [each for each in tensors_in([*args, *kwargs.values()]) if type(each) is cls]
            versions = [0 if each.is_inference() else each._version for each in linked]
            result = func(*args, **kwargs)
            for each, version in zip(linked, versions, strict=True):
                if not each.is_inference() and each._version != version:
                    each._source.param.data.copy_(each._source.whole)
            if type(result) is torch.Tensor:
                for each in linked:
                    if torch._C._is_alias_of(result, each):  # type: ignore[attr-defined]
                        return cls._of(result, each._source)
            return result

    def _plain(self) -> torch.Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            return self.detach()

    def full_tensor(self) -> torch.Tensor:
        return self._plain()

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return repr(self._plain())

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return copy.deepcopy(self._plain(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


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
        return StateTensor._of(whole, _Source(param, whole)) if _modes["is_linked"] else whole


def _gather_own_parameters(module: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name, param in module._parameters.items():
        value = state.get(prefix + name)
        is_detached = value is not param and isinstance(value, ShardedTensor)  # not keep_vars
        if isinstance(param, ShardedTensor) and is_detached and not _modes["is_skipped"]:
            state[prefix + name] = _export(param, state, prefix + name)


def _copy_in_place_of_assigning(
    module: nn.Module, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
    if not metadata.get("assign_to_params_buffers"):
        return
    for name, param in module._parameters.items():
        value = state.get(prefix + name)
        is_wrapped = param is not None and wrapping_of(param) is not None
        if is_wrapped and param is not None and getattr(value, "shape", None) == param.shape:
            with torch.no_grad():
                state[prefix + name] = param.copy_(state[prefix + name])


def install_hooks(root: nn.Module) -> None:
    for module in root.modules():
        if module._parameters and _gather_own_parameters not in module._state_dict_hooks.values():
            module.register_state_dict_post_hook(_gather_own_parameters)  # type: ignore[no-untyped-call]
            module.register_load_state_dict_pre_hook(_copy_in_place_of_assigning)  # type: ignore[no-untyped-call]
