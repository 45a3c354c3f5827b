"""The tensor that stands for a whole parameter while holding one shard of it."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from shardwright.torch import _private
from shardwright.torch._engine.context import context
from shardwright.torch._engine.cut import Cut
from shardwright.torch._engine.shards import Shards, Weights
from shardwright.torch._ranks.mesh import device_mesh_of
from shardwright.torch._tensor.chunks import Chunked
from shardwright.torch._tensor.linked import LinkedTensor, LocalLink

_OWN_ATTRIBUTES = ("_shards", "_geometry", "_is_flat", "_is_param", "_before_grad")
_raw_grad: Any = torch.Tensor.grad
_raw_data: Any = torch.Tensor.data


class ShardedTensor(torch.Tensor, Chunked):
    """Has the whole tensor's shape, and gives the whole tensor's answer to every operation.

    It may be any view of its `_shards`. `_geometry` is that view on the meta device.
    """

    _shards: Shards
    _geometry: torch.Tensor
    _is_flat: bool  # all the elements, in their stored order
    _is_param = False
    _before_grad: Callable[[], None] | None = None

    __torch_function__ = _private.no_torch_function

    def __new__(cls, shards: Shards, geometry: torch.Tensor) -> "ShardedTensor":
        self: ShardedTensor = _private.make_wrapper_subclass(
            cls,
            geometry.shape,
            geometry.stride(),
            geometry.storage_offset(),
            dtype=geometry.dtype,
            device=shards.buffer.device,
        )
        _private.forbid_data_ptr(self)  # C++ would be handed a null pointer
        self._shards, self._geometry = shards, geometry
        self._is_flat = (
            geometry.numel() == shards.cut.total
            and geometry.dtype is shards.dtype
            and geometry.is_contiguous()
        )
        return self

    @staticmethod
    def of(shards: Shards, shape: torch.Size) -> "ShardedTensor":
        with torch.inference_mode(False):
            return ShardedTensor(shards, torch.empty(shape, dtype=shards.dtype, device="meta"))

    def _within(self, whole: torch.Tensor) -> torch.Tensor:
        """This view of the flat tensor `whole`."""
        geometry = self._geometry
        if geometry.dtype is not whole.dtype:
            whole = whole.view(geometry.dtype)
        return whole.as_strided(geometry.shape, geometry.stride(), geometry.storage_offset())

    def full_tensor(self) -> torch.Tensor:
        """A plain copy of the whole tensor. Collective, except for weights."""
        if self.requires_grad and torch.is_grad_enabled():
            return self.clone()
        context.operation += 1
        return self._within(self._shards.whole()).clone()

    def to_local(self) -> torch.Tensor:
        """A flat, detached view of the elements that this rank owns. Not collective, but a write
        to weights through it is."""
        if not self._is_flat:
            raise RuntimeError("to_local() needs a whole parameter or gradient, not a view of one")
        shards = self._shards
        is_only_memory = (
            shards.engine is None
            and shards.recipe is None
            and shards.buffer.dtype is shards.dtype
            and not (shards.is_summoned or shards.is_blank)
            and shards.cut.mesh.world.join is None
        )
        if is_only_memory:
            return shards.buffer.detach()
        link = LocalLink(self)
        with torch.inference_mode(False):
            return LinkedTensor.of(link.values, link)

    @property
    def local_range(self) -> range:
        """Where to_local() lies in the flattened tensor."""
        return range(self._shards.cut.start, self._shards.cut.stop)

    @property
    def device_mesh(self) -> Any:
        return device_mesh_of(self._shards.cut.mesh)

    @property
    def placements(self) -> tuple[Placement, ...]:
        """As FSDP2's, for code that makes a DTensor to load. The cut itself is local_range."""
        mesh = self._shards.cut.mesh
        is_sharded = mesh.shard_count > 1 or mesh.world.size == 1
        last = Shard(0) if is_sharded and self.dim() > 0 else Replicate()
        return (*[Replicate()] * (self.device_mesh.ndim - 1), last)

    @property
    def data(self) -> torch.Tensor:
        return ShardedTensor(self._shards, self._geometry)

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        is_same = isinstance(value, ShardedTensor) and value._shards is self._shards
        if is_same and (value.shape, value.stride()) == (self.shape, self.stride()):
            return
        join = self._shards.cut.mesh.world.join
        if join is not None and not context.is_stepping:
            join.refuse(f"an assignment to .data of {self._shards.label}")
        if (value.shape, value.dtype, value.device) == (self.shape, self.dtype, self.device):
            self._replace_data(value)
        elif not self._convert(value):
            raise RuntimeError(
                f"{self._shards.label} is {self.dtype} {list(self.shape)} on {self.device}, and "
                f"can't become {value.dtype} {list(value.shape)} on {value.device}: convert, move "
                "or resize a model before wrapping it"
            )

    def _convert(self, value: torch.Tensor) -> bool:
        former = self._shards
        if former.is_summoned or not self._is_flat:
            return False
        if former.engine is not None:
            return former.engine.convert(self, value)
        if (value.shape, value.device) != (self.shape, self.device):
            return False
        self.stand_for(
            Shards(former.cut, shard_of(value, former.cut).clone(), value.dtype, former.label)
        )
        return True

    def stand_for(self, shards: Shards) -> None:
        """For all of `shards`, which may be of another type, from now on."""
        other = ShardedTensor.of(shards, self.shape)
        _raw_data.__set__(self, other)
        self._shards, self._geometry = shards, other._geometry

    def _replace_data(self, value: torch.Tensor) -> None:
        former = self._shards
        source = value._shards if isinstance(value, ShardedTensor) and value._is_flat else None
        if source is not None and (source.cut is not former.cut or source.is_summoned):
            source = None
        if source is not None and source.is_blank and source.engine is None:
            return  # to_empty()
        if former.is_summoned or not self._is_flat:
            with torch.no_grad():
                self.data.copy_(value)
        elif source is None:
            self._move_in(shard_of(value, former.cut))
        elif isinstance(former, Weights) and self._is_param and source.engine is None:
            # Tensors that share the value's data share the parameter's from now on.
            self._move_in(source.local(), heir=source)
        else:
            self._move_in(source.local())

    def _move_in(self, local: torch.Tensor, heir: Shards | None = None) -> None:
        former = self._shards
        if isinstance(former, Weights) and self._is_param:
            self._shards = former.hand_over(heir)
            self._shards.write_local(local)
        else:
            self._shards = Shards(former.cut, local.clone(), former.dtype, former.label)

    @property
    def grad(self) -> torch.Tensor | None:
        if self._before_grad is not None:
            self._before_grad()
        return _raw_grad.__get__(self)  # type: ignore[no-any-return]

    @grad.setter
    def grad(self, value: torch.Tensor | None) -> None:
        if self._before_grad is not None:
            self._before_grad()
        _raw_grad.__set__(self, value)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def numpy(self, *, force: bool = False) -> Any:
        array = self.full_tensor().numpy(force=force)
        array.flags.writeable = False  # a write would go to the copy, and be lost
        return array

    def tolist(self) -> Any:
        return self.full_tensor().tolist()

    def data_ptr(self) -> int:
        """For kernels that read whole weights. It holds until the weights next change."""
        if context.is_stepping or self._shards.engine is None:
            raise RuntimeError(
                f"{self._shards.label} is sharded, so it has no address that a kernel could write "
                "to. Use an optimizer made of PyTorch operations, FusedAdam or FusedLAMB"
            )
        return self._within(self._shards.pinned()).data_ptr()

    def share_memory_(self) -> "ShardedTensor":
        raise RuntimeError(f"{self._shards.label} is sharded; share its full_tensor() instead")

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        shards = self._shards
        prefix = "Parameter containing:\n" if self._is_param else ""
        is_unsharded = shards.engine is not None and shards.engine.is_unsharded
        if is_unsharded or shards.own_copy is not None or shards.cut.mesh.shard_count == 1:
            return repr(self._plain_copy())
        if not self._is_flat:
            return f"ShardedTensor(a view of {shards.label}, shape={list(self.shape)})"
        return (
            f"{prefix}ShardedTensor(shape={list(self.shape)}, dtype={self.dtype}, "
            f"requires_grad={self.requires_grad}, elements {shards.cut.start} to "
            f"{shards.cut.stop} here: {shards.local()!r})"
        )

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and self.dim() == 0 else format(repr(self), spec)

    def script_attributes(self) -> dict[str, Any]:
        """What the script has set on this tensor."""
        return {key: value for key, value in vars(self).items() if key not in _OWN_ATTRIBUTES}

    def _plain_copy(self) -> torch.Tensor:
        with torch.no_grad():
            whole = self.full_tensor()
        if self._is_param:
            return torch.nn.Parameter(whole, self.requires_grad)
        return whole.requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        """Never collective: weights are copied whole, and all else shard by shard."""
        if id(self) not in memo:
            is_whole = self._shards.can_be_read_alone()
            memo[id(self)] = self._plain_copy() if is_whole else self.detach().clone()
            vars(memo[id(self)]).update(copy.deepcopy(self.script_attributes(), memo))
        return memo[id(self)]  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain_copy().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


# PyTorch then makes one call, and so one collective, for a list of them.
_private.allow_in_foreach(ShardedTensor)


def raw_grad(param: torch.Tensor) -> torch.Tensor | None:
    """`param.grad`, without completing a reduction that is under way."""
    return _raw_grad.__get__(param)  # type: ignore[no-any-return]


def set_raw_grad(param: torch.Tensor, grad: torch.Tensor | None) -> None:
    _raw_grad.__set__(param, grad)


def whole_of(tensor: torch.Tensor) -> torch.Tensor:
    """Detached, and a copy only if it was sharded."""
    tensor = tensor.detach()
    return tensor.full_tensor() if isinstance(tensor, ShardedTensor | DTensor) else tensor


def shard_of(tensor: torch.Tensor, cut: Cut) -> torch.Tensor:
    """This rank's elements of a plain or sharded tensor, under `cut`."""
    if isinstance(tensor, ShardedTensor) and tensor._is_flat and tensor._shards.cut is cut:
        return tensor._shards.local()
    return whole_of(tensor).reshape(-1)[cut.start : cut.stop]
