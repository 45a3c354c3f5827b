"""Copies that behave as views: a write to one reaches the sharded tensor that it came from."""

import abc
import copy
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from shardwright.torch import _private
from shardwright.torch._engine.context import context
from shardwright.torch._engine.shards import Shards, Weights

# They write to their first argument without counting a version.
RECEIVING = (dist.all_reduce, dist.broadcast, dist.reduce, dist.scatter, dist.recv, dist.irecv)


def tensors_in(values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


class Link(abc.ABC):
    """Ties the tensor `values`, and all views of it, to their source."""

    values: torch.Tensor

    @abc.abstractmethod
    def before_use(self, func: Any) -> None: ...

    @abc.abstractmethod
    def after_use(self, func: Any, args: Any, result: Any, was_written: bool) -> None: ...

    def __deepcopy__(self, _memo: dict[int, Any]) -> "Link":
        return self


class LinkedTensor(torch.Tensor):
    """It is saved and copied as a plain tensor."""

    _link: Link

    @staticmethod
    def of(tensor: torch.Tensor, link: Link) -> "LinkedTensor":
        linked = tensor.as_subclass(LinkedTensor)
        linked._link = link
        return linked

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with _private.without_subclass_functions():
            linked = [each for each in tensors_in([*args, *kwargs.values()]) if type(each) is cls]
            links = dict.fromkeys(each._link for each in linked)
            for link in links:
                link.before_use(func)
            versions = [0 if each.is_inference() else _private.version_of(each) for each in linked]
            result = func(*args, **kwargs)
            written = {
                each._link
                for each, version in zip(linked, versions, strict=True)
                if not each.is_inference() and _private.version_of(each) != version
            }
            for link in links:
                link.after_use(func, args, result, link in written)
            return _with_links(result, linked)

    def _plain(self) -> torch.Tensor:
        with _private.without_subclass_functions():
            self._link.before_use(torch.Tensor.detach)
            return self.detach()

    def full_tensor(self) -> torch.Tensor:
        return self._plain()

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return repr(self._plain())

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return copy.deepcopy(self._plain(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def _with_links(result: Any, linked: list[LinkedTensor]) -> Any:
    if type(result) in (tuple, list) and result and isinstance(result[0], torch.Tensor):
        return type(result)(_with_links(item, linked) for item in result)
    if type(result) is torch.Tensor and result.layout == torch.strided:
        for each in linked:
            if _private.is_alias_of(result, each):
                return LinkedTensor.of(result, each._link)
    return result


def stamp_of(shards: Shards) -> tuple[int, int] | None:
    """Changes whenever the values do. Only weights have one."""
    return (id(shards), shards.version) if isinstance(shards, Weights) else None


class LocalLink(Link):
    """This rank's elements, where a write needs a handshake or a change of type."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self._stamp = tensor, stamp_of(tensor._shards)
        with torch.inference_mode(False):
            self.values = tensor._shards.local().clone()

    def before_use(self, func: Any) -> None:
        shards = self._tensor._shards
        if func is torch.Tensor.data_ptr and context.is_stepping:
            raise RuntimeError(
                f"to_local() of {shards.label} has no address that a kernel could write to. Use "
                "an optimizer made of PyTorch operations, FusedAdam or FusedLAMB"
            )
        if self._stamp is None or self._stamp != stamp_of(shards):
            self.values.data.copy_(shards.buffer)
            self._stamp = stamp_of(shards)

    def after_use(self, func: Any, args: Any, result: Any, was_written: bool) -> None:
        if func is torch.Tensor.numpy or func is torch.Tensor.__array__:
            result.flags.writeable = result.flags.owndata  # a write would not be seen
        is_received = func in RECEIVING and getattr(args[0], "_link", None) is self
        if is_received and isinstance(result, dist.Work):
            result.wait()
        if was_written or is_received:
            self._write_back(self._tensor._shards)

    def _write_back(self, shards: Shards) -> None:
        what = f"a write through to_local() to {shards.label}"
        if shards.is_summoned:
            raise RuntimeError(f"{what} can't be done inside summon_full_params()")
        join = shards.cut.mesh.world.join
        if join is not None and not context.is_stepping:
            join.refuse(what)
        shards.write_local(self.values.detach())
        self._stamp = stamp_of(shards)
