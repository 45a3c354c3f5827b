"""A shard as rectangular chunks, which is how torch.distributed.checkpoint saves and loads."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

from shardwright.torch import _private
from shardwright.torch._engine.model import one_edit
from shardwright.torch._engine.shards import Shards

# For each load that is under way, what it writes to, perhaps from several threads.
_loads: list[set[Shards]] = []


@contextlib.contextmanager
def loading_chunks() -> Iterator[None]:
    """Ranks read different numbers of chunks, so one handshake serves all. Collective."""
    _loads.append(set())
    try:
        with one_edit():
            yield
    finally:
        _loads.pop()


def _boxes(shape: Sequence[int], start: int, stop: int) -> Iterator[tuple[list[int], list[int]]]:
    """Offsets and sizes of contiguous boxes that make up elements [start, stop), in order."""
    if start >= stop:
        return
    if not shape:
        yield [], []
        return
    row_elems = math.prod(shape[1:])
    while start < stop:
        row, within = divmod(start, row_elems)
        row_count = 0 if within else (stop - start) // row_elems
        if row_count:
            yield [row, *[0] * len(shape[1:])], [row_count, *shape[1:]]
            start += row_count * row_elems
        else:
            end = min(row_elems, within + stop - start)
            for offsets, sizes in _boxes(shape[1:], within, end):
                yield [row, *offsets], [1, *sizes]
            start += end - within


class _Chunks:
    """The methods that torch.distributed.checkpoint looks for on a tensor."""

    shape: Any
    dtype: Any

    def _elements(self) -> tuple[torch.Tensor, int]:
        """This rank's, and where they start."""
        raise NotImplementedError

    def _chunks(self) -> dict[torch.Size, torch.Tensor]:
        elements, start = self._elements()
        if self.shape.numel() == 0:  # it must be in the checkpoint all the same
            return {torch.Size([0] * len(self.shape)): elements.view(self.shape)}
        chunks, position = {}, 0
        for offsets, sizes in _boxes(self.shape, start, start + len(elements)):
            count = math.prod(sizes)
            chunks[torch.Size(offsets)] = elements[position : position + count].view(sizes)
            position += count
        return chunks

    def _chunk_list(self) -> list[ChunkStorageMetadata]:
        return [ChunkStorageMetadata(at, chunk.shape) for at, chunk in self._chunks().items()]

    def __create_write_items__(self, name: str, _tensor: object) -> list[WriteItem]:
        properties = TensorProperties(dtype=self.dtype)
        return [
            WriteItem(
                MetadataIndex(name, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, properties, self.shape),
            )
            for chunk in self._chunk_list()
        ]

    def __get_tensor_shard__(self, index: Any) -> torch.Tensor:
        return self._chunks()[torch.Size(index.offset)]


class Chunked(_Chunks):
    """For a sharded tensor, whose own memory is saved and loaded into."""

    _shards: Shards
    _is_flat: bool

    def _elements(self) -> tuple[torch.Tensor, int]:
        shards = self._shards
        if not self._is_flat:
            raise RuntimeError(
                f"a part or a transpose of {shards.label} can't be saved or loaded in shards; "
                "use its full_tensor()"
            )
        if shards.is_summoned:
            raise RuntimeError(f"{shards.label} can't be saved or loaded in summon_full_params()")
        if shards.is_blank and shards.engine is not None:
            raise RuntimeError(f"{shards.label} was on the meta device, and has no values to save")
        return shards.buffer, shards.cut.start

    def __create_chunk_list__(self) -> list[ChunkStorageMetadata]:
        """Every rank asks for this before a load, also one that will read nothing."""
        is_only_memory = self._shards.engine is None and self._shards.buffer.dtype is self.dtype
        if not _loads and not is_only_memory:
            raise RuntimeError(
                f"{self._shards.label} can only be loaded by torch.distributed.checkpoint.load() "
                "or load_state_dict()"
            )
        if self._is_flat:
            for targets in _loads[-1:]:
                targets.add(self._shards)
            self._shards.begin_write()
        return self._chunk_list()

    def __get_tensor_shard__(self, index: Any) -> torch.Tensor:
        chunk = super().__get_tensor_shard__(index)
        is_loaded = any(self._shards in targets for targets in _loads)
        return chunk if is_loaded else chunk.to(self.dtype)


class Staged(torch.Tensor, _Chunks):
    """A copy of a rank's shard on the CPU, which another thread or process can save."""

    _local: torch.Tensor
    _start: int

    __torch_function__ = _private.no_torch_function

    def __new__(cls, values: torch.Tensor, start: int, shape: torch.Size) -> "Staged":
        self: Staged = _private.make_wrapper_subclass(cls, shape, dtype=values.dtype, device="cpu")
        _private.forbid_data_ptr(self)
        self._local, self._start = values, start
        return self

    @staticmethod
    def of(tensor: Chunked) -> "Staged":
        elements, start = tensor._elements()
        return Staged(elements.to("cpu", tensor.dtype, copy=True), start, tensor.shape)

    def _elements(self) -> tuple[torch.Tensor, int]:
        return self._local, self._start

    def copy_(self, other: Any, non_blocking: bool = False) -> "Staged":
        """For a stager that keeps its memory between checkpoints."""
        elements, self._start = other._elements()
        self._local.copy_(elements)
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Staged, (self._local, self._start, self.shape)

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"Staged(shape={list(self.shape)}, from element {self._start}: {self._local!r})"

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_args: Any, **_kwargs: Any) -> Any:  # type: ignore[override]
        raise RuntimeError(f"a shard that is staged for a checkpoint can't be used in {func}")
