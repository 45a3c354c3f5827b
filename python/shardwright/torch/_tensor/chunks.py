"""A shard as rectangular chunks, which is how torch.distributed.checkpoint saves and loads."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from shardwright.torch._engine.shards import Shards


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


def _chunks(shards: Shards, shape: torch.Size) -> dict[torch.Size, torch.Tensor]:
    if shards.engine is not None or shards.buffer.dtype is not shards.dtype:
        raise RuntimeError(f"{shards.label} can't be saved or loaded directly; use state_dict()")
    chunks, position = {}, 0
    for offsets, sizes in _boxes(shape, shards.cut.start, shards.cut.stop):
        count = math.prod(sizes)
        chunks[torch.Size(offsets)] = shards.buffer[position : position + count].view(sizes)
        position += count
    return chunks


class Chunked:
    """The methods that torch.distributed.checkpoint looks for on a tensor."""

    _shards: Shards
    shape: Any

    def __create_chunk_list__(self) -> list[Any]:
        from torch.distributed.checkpoint.metadata import ChunkStorageMetadata  # slow to import

        chunks = _chunks(self._shards, self.shape)
        return [ChunkStorageMetadata(offsets, chunk.shape) for offsets, chunk in chunks.items()]

    def __create_write_items__(self, name: str, _tensor: object) -> list[Any]:
        from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
        from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

        properties = TensorProperties(dtype=self._shards.dtype)
        return [
            WriteItem(
                MetadataIndex(name, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, properties, self.shape),
            )
            for chunk in self.__create_chunk_list__()
        ]

    def __get_tensor_shard__(self, index: Any) -> torch.Tensor:
        self._shards.recipe = None  # it may be about to be loaded into
        return _chunks(self._shards, self.shape)[torch.Size(index.offset)]
