"""sw_state and sw_checkpoint, in terms of tensors."""

import contextlib
import os
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p, string_at
from pathlib import Path
from typing import Any

import torch

from shardwright._abi import Status
from shardwright._native import Error, filled, sw
from shardwright.torch._ranks.memory import address_of
from shardwright.torch._ranks.world import World
from shardwright.torch._tensor.sharded import whole_of
from shardwright.torch._units.wrapping import Wrapping

_DTYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16},
    **{"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8},
    **{"U8": torch.uint8, "BOOL": torch.bool, "C64": torch.complex64},
    **{"F8_E4M3": torch.float8_e4m3fn, "F8_E5M2": torch.float8_e5m2},
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class State:
    """Keeps the tensors that the engine borrows."""

    def __init__(self, pointer: c_void_p) -> None:
        self._as_parameter_ = pointer
        self._borrowed: list[torch.Tensor] = []

    def add_shard(self, part: str, wrapping: Wrapping, index: int, local: torch.Tensor) -> None:
        self._borrowed.append(local)
        sw.state_add_shard(self, part.encode(), wrapping.engine.model, index, address_of(local))

    def add_tensor(self, part: str, name: str, tensor: torch.Tensor) -> None:
        if tensor.dtype not in _DTYPE_NAMES:
            raise TypeError(f"{name} is {tensor.dtype}, which a checkpoint can't hold")
        tensor = whole_of(tensor).cpu().contiguous()
        self._borrowed.append(tensor)
        dtype, shape = _DTYPE_NAMES[tensor.dtype].encode(), (c_int64 * tensor.dim())(*tensor.shape)
        names = (part.encode(), name.encode(), dtype)
        sw.state_add_tensor(self, *names, tensor.dim(), shape, address_of(tensor))

    def set_file(self, name: str, text: str) -> None:
        contents = text.encode()
        sw.state_set_file(self, name.encode(), contents, len(contents))


@contextlib.contextmanager
def new_state(world: World) -> Iterator[State]:
    state = State(filled(c_void_p(), sw.state_create, world))
    try:
        yield state
    finally:
        sw.state_destroy(state)


class Checkpoint:
    def __init__(self, pointer: c_void_p) -> None:
        self._as_parameter_ = pointer
        self.path = os.fsdecode(sw.checkpoint_path(self))
        self.tensors: dict[tuple[str, str], Any] = {}
        for index in range(sw.checkpoint_tensor_count(self)):
            info = sw.checkpoint_tensor(self, index).contents
            self.tensors[info.part.decode(), info.name.decode()] = (index, info)

    def read(self, part: str, name: str) -> torch.Tensor:
        if (part, name) not in self.tensors:
            raise Error(f"{self.path} has no tensor {name} in its part {part}", Status.MISMATCH)
        index, info = self.tensors[part, name]
        shape, dtype = info.shape[: info.ndim], _DTYPES[info.dtype.decode()]
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        if info.size_bytes > 0:
            sw.checkpoint_read(self, index, 0, info.size_bytes, address_of(tensor))
        return tensor

    def file(self, name: str) -> str | None:
        address, size_bytes = c_char_p(), c_size_t()
        sw.checkpoint_file(self, name.encode(), byref(address), byref(size_bytes))
        return None if address.value is None else string_at(address, size_bytes.value).decode()


@contextlib.contextmanager
def opened(path: Path, world: World) -> Iterator[Checkpoint]:
    """A checkpoint, or the newest good one of a series, verified. Collective."""
    pointer = c_void_p()
    try:
        if world.numbers((path / "manifest.json").exists())[0][0]:
            with world.agreeing():
                sw.checkpoint_open(os.fsencode(path), byref(pointer))
            sw.checkpoint_verify(pointer, world)
        else:
            sw.checkpoint_open_newest(world, os.fsencode(path), byref(pointer))
        if not pointer:
            _refuse_missing(path)
        yield Checkpoint(pointer)
    finally:
        sw.checkpoint_close(pointer)


def _refuse_missing(path: Path) -> None:
    # FileNotFoundError invites a fresh start, which must not follow from a lost manifest.
    if any(path.glob("*.safetensors")):
        raise Error(f"{path} has tensors but no manifest.json", Status.INPUT)
    raise FileNotFoundError(f"{path} is no checkpoint, and has none named step-NUMBER in it")
