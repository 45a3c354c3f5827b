"""Puts the engine on PyTorch's allocator and current stream. This has not run on a GPU."""

import contextlib
import os
import weakref
from collections.abc import Callable
from ctypes import c_void_p
from typing import Any

import torch

from shardwright import _abi, _native
from shardwright._native import sw
from shardwright.torch import _private
from shardwright.torch._ranks.memory import tensor_at


class Gpu:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = 0  # the engine's compute stream; it starts on the default one
        self._blocks: dict[int, torch.Tensor] = {}

    def settings(self) -> dict[str, Any]:
        """For the communicator's config, which must be kept."""
        return {
            "device": _abi.DEVICE_CUDA,
            "device_index": self._device.index,
            "allocate": _abi.AllocateFunction(self._allocate),
            "release": _abi.ReleaseFunction(self._release),
        }

    def follow_stream(self, comm: c_void_p) -> None:
        stream = _private.current_raw_stream(self._device.index)
        if stream != self._stream:
            with contextlib.suppress(_native.Error):  # the call that follows fails with it too
                sw.comm_set_stream(comm, stream)
            self._stream = stream

    def offloaded(self, flat: torch.Tensor) -> torch.Tensor:
        """Its values in pinned host memory, as a tensor of the GPU, whose kernels reach that memory
        at the host's addresses. What isn't in PyTorch's pool stays where it is."""
        if flat.numel() == 0 or hasattr(flat.untyped_storage(), "owner"):
            return flat
        block = self._pinned_like(flat)
        owner = block.detach()
        weakref.finalize(owner, self._hand_back, block).atexit = False
        moved = tensor_at(block.data_ptr(), len(block), flat.dtype, self._device, owner)
        return moved.copy_(flat)

    def _pinned_like(self, flat: torch.Tensor) -> torch.Tensor:
        return torch.empty(len(flat), dtype=flat.dtype, device="cpu", pin_memory=True)

    def _hand_back(self, block: torch.Tensor) -> None:
        """The pool of pinned memory waits for a block's copies, but knows nothing of kernels."""
        with torch.inference_mode():
            block[:1].copy_(block.new_empty(1, device=self._device), non_blocking=True)

    def _stream_at(self, address: int | None) -> Any:
        if not address:
            return torch.cuda.default_stream(self._device)
        return torch.cuda.ExternalStream(address, self._device)  # type: ignore[no-untyped-call]

    def _allocate(self, _user: int | None, size_bytes: int, stream: int | None) -> int | None:
        try:
            with torch.cuda.stream(self._stream_at(stream)):
                block = torch.empty(size_bytes, dtype=torch.uint8, device=self._device)
        except RuntimeError:  # the engine says what it lacks, on all ranks
            return None
        self._blocks[block.data_ptr()] = block
        return block.data_ptr()

    def _release(self, _user: int | None, address: int, stream: int | None) -> None:
        # The pool hands a block out again on the stream that it came from, which may be another.
        self._blocks.pop(address).record_stream(self._stream_at(stream))


def keeping_current_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """The engine makes its own GPU the thread's current one, which PyTorch would go on with."""

    def call(*arguments: Any) -> Any:
        before = torch.cuda.current_device()
        try:
            return function(*arguments)
        finally:
            if torch.cuda.current_device() != before:
                _private.return_to_gpu(before)

    return call


# A forked child can't ask CUDA.
os.register_at_fork(after_in_child=lambda: _native.decorate_calls(None))


def gpu_for(device: torch.device) -> Gpu | None:
    if device.type != "cuda":
        return None
    if torch.cuda.device_count() > 1:
        _native.decorate_calls(keeping_current_device)
    return Gpu(device)
