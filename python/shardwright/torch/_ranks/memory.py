"""Tensors on memory that the engine owns."""

import ctypes
from typing import Any

import torch

from shardwright.torch import _private


def tensor_at(
    address: int | None, count: int, dtype: torch.dtype, device: torch.device, owner: object
) -> torch.Tensor:
    """A flat tensor that keeps `owner` alive."""
    with torch.inference_mode(False):
        tensor = torch.empty(0, dtype=dtype, device=device)
        if count == 0 or address is None:
            return tensor
        size_bytes = count * dtype.itemsize
        storage: Any = _private.storage_at(address, device, size_bytes)
        storage.owner = owner
        return tensor.set_(storage)


def address_of(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Shares memory with `tensor` if that is contiguous."""
    return tensor.detach().contiguous().view(-1).view(torch.uint8)


class Loan:
    """Engine memory that a script may hold on to for longer than the engine can spare it.

    A script that keeps last step's `p.grad` expects its values to stay. So before the engine
    writes there again, whatever still refers to the memory is moved to a copy.
    """

    def __init__(
        self, address: int | None, count: int, device: torch.device, owner: object
    ) -> None:
        self._place = (address, count, torch.float32, device, owner)
        self.memory = tensor_at(*self._place)
        self._storage: torch.UntypedStorage | None = None

    def lend(self) -> torch.Tensor:
        if self._storage is None:
            self._storage = tensor_at(*self._place).untyped_storage()
        with torch.inference_mode(False):
            return self.memory.new_empty(0).set_(self._storage)

    def lend_like(self, tensor: torch.Tensor) -> torch.Tensor:
        """The engine's order is row by row, so another layout, as channels_last, gets a copy."""
        lent = self.lend().view(tensor.shape)
        if tensor.is_contiguous():
            return lent
        return torch.empty_like(tensor, device=lent.device).copy_(lent)

    def is_lent_as(self, tensor: torch.Tensor) -> bool:
        return (
            tensor.layout == torch.strided
            and tensor.untyped_storage() is self._storage
            and tensor.dtype == torch.float32
            and tensor.numel() == self.memory.numel()
            and tensor.is_contiguous()
        )

    def move(self, address: int | None, owner: object) -> None:
        """Tensors that were lent follow to the new place."""
        _, count, dtype, device, _ = self._place
        self._place = (address, count, dtype, device, owner)
        self.memory = tensor_at(*self._place)
        storage: Any = self._storage
        if storage is not None and count > 0:
            _private.swap_memory(storage, tensor_at(*self._place).untyped_storage())
            storage.owner = owner

    def recall(self) -> None:
        storage = self._storage
        if storage is not None and _private.use_count(storage) > 1:
            _private.swap_memory(storage, storage.clone())  # type: ignore[no-untyped-call]
            self._storage = None
