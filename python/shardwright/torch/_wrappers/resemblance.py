"""Makes the wrappers instances of PyTorch's classes, and has its helpers treat them rightly."""

import abc
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as PyTorchFSDP

from shardwright.torch import _private
from shardwright.torch._refusal import refuse
from shardwright.torch._units.forward import _begin_visit_uncompiled, _leave
from shardwright.torch._units.wrapping import wrappings_of

# With ours among its fsdp_modules(), PyTorch would look for flat parameters in them.
_LEFT_TO_PYTORCH = ("fsdp_modules", "rekey_optim_state_dict")


class LikeFSDP(abc.ABCMeta):
    """Puts PyTorch's class last among the bases, so that it overrides nothing, and leaves out the
    bases by which its internals know their own."""

    def mro(cls) -> list[type]:
        return [*(each for each in super().mro()[:-1] if each is not PyTorchFSDP), *_LAST_BASES]


_LAST_BASES = (PyTorchFSDP, object)


def _choosing(ours: type, name: str) -> Callable[..., Any]:
    theirs = getattr(PyTorchFSDP, name)

    @functools.wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        models = [each for each in (*args, *kwargs.values()) if isinstance(each, nn.Module)]
        has_ours = any(isinstance(each, ours) for model in models for each in model.modules())
        is_ours = has_ours and not any(map(PyTorchFSDP.fsdp_modules, models))
        return (getattr(ours, name) if is_ours else theirs)(*args, **kwargs)

    return call


@functools.cache
def share_static_methods(ours: type) -> None:
    """Libraries call these on PyTorch's class, with any model that is an instance of it."""
    for name, member in list(vars(PyTorchFSDP).items()):
        is_public = isinstance(member, staticmethod) and not name.startswith("_")
        if is_public and name not in _LEFT_TO_PYTORCH:
            is_overridden = getattr(ours, name) is not getattr(PyTorchFSDP, name)
            if is_overridden:
                setattr(PyTorchFSDP, name, staticmethod(_choosing(ours, name)))


def refuse_unknown_methods(ours: type, theirs: type) -> None:
    """Those that a newer PyTorch has added, which might change a result."""

    def refusing(name: str) -> Callable[..., None]:
        return lambda *_args, **_kwargs: refuse(f"{name}()", "it is newer than this shardwright")

    for name in vars(theirs):
        if not name.startswith("_") and getattr(ours, name) is getattr(theirs, name):
            setattr(ours, name, refusing(name))


class Groups(dict[str, Any]):
    """Process groups and meshes, which a copy shares and a pickle leaves out."""

    def __deepcopy__(self, _memo: dict[Any, Any]) -> "Groups":
        return self

    def __reduce_ex__(self, _protocol: Any) -> tuple[Any, ...]:
        return dict, ()


class ReducerStandIn:
    """What Lightning and pipelines call on DDP's `reducer`."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def prepare_for_backward(self, _outputs: Iterable[Any]) -> None:
        for wrapping in wrappings_of(self._module.parameters()):
            wrapping.reducer.note_forward()

    def _rebuild_buckets(self) -> bool:
        return False

    def _delay_all_reduce(self) -> None:
        """Every backward averages by itself."""


class StateStandIn:
    """What PyTorch's helpers and pipelines use of the state of a module that it has sharded."""

    _fsdp_param_group = None
    _fsdp_param_groups = all_states = ()

    def __init__(self, module: nn.Module) -> None:
        self._module, self._state_ctx = module, self

    def _pre_forward(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        caller = sys._getframe(1)  # the visit lasts while this is on the stack
        return _begin_visit_uncompiled(module, args, kwargs, caller, False) or (args, kwargs)

    def _post_forward(self, module: nn.Module, args: Any, output: Any) -> Any:
        cast_output = _leave(module, args, output)
        return output if cast_output is None else cast_output

    def _root_post_backward_final_callback(self) -> None:
        for wrapping in wrappings_of(self._module.parameters()):
            wrapping.reducer.complete()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"this module is sharded by shardwright, which doesn't have {name} or the other "
            "internals of PyTorch's fully_shard(); use the methods of FSDPModule"
        )


@functools.cache
def explain_names() -> None:
    """torch.distributed.checkpoint takes for granted that the names of a DDP start with module."""
    _private.narrow_checkpoint_s_ddp(lambda ddp: not _private.name_modifiers(ddp))
