"""Puts the engine on PyTorch's allocator and current stream. This has not run on a GPU."""

import contextlib
from ctypes import c_void_p
from typing import Any

import torch

from shardwright import _abi, _native
from shardwright._native import sw
from shardwright.torch import _private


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


def gpu_for(device: torch.device) -> Gpu | None:
    return Gpu(device) if device.type == "cuda" else None
