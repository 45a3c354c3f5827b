"""Turns the rows of Parquet and Arrow files into JSON.

For each file it gets two messages: a path to open, and the path that the user gave. It answers with
the names of classes as {"column": ["name of 0", ...]}, or nothing. Each further message has a line
with the millionths of the file that are done, and then a line for each row. An empty one is last.
"""

import json
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .cells import UNREADABLE, is_media, values_of
from .channel import Channel, InputError

OLDEST_PYARROW = 20
PIECE_BYTES = 1 << 20
PIECE_ROWS = 256
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
FAULTS = (pa.ArrowException, OSError, ValueError)

encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


@dataclass
class Table:
    schema: pa.Schema
    pieces: Iterator[tuple[pa.RecordBatch, float]]  # each with the share that is done after it


def rows_a_piece(row_count: int, size_bytes: int) -> int:
    return max(1, min(PIECE_ROWS, PIECE_BYTES * row_count // max(size_bytes, 1)))


def open_parquet(path: bytes) -> Table:
    # With a buffer it holds a page of each column, and not the whole row group.
    file = pq.ParquetFile(
        pa.OSFile(path), buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
    )
    schema, metadata = file.schema_arrow, file.metadata
    wanted = [field.name for field in schema if not is_media(field.type)]

    def pieces() -> Iterator[tuple[pa.RecordBatch, float]]:
        done = 0
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            for piece in file.iter_batches(
                rows_a_piece(group.num_rows, group.total_byte_size),
                row_groups=[index],
                columns=wanted if len(wanted) < len(schema) else None,
                use_threads=False,
            ):
                done += piece.num_rows
                yield piece, done / max(metadata.num_rows, done, 1)
        if done != metadata.num_rows:
            raise ValueError(f"it should have {metadata.num_rows} rows")

    return Table(schema, pieces())


def open_arrow(path: bytes) -> Table:
    # A batch may be as large as the file, so it is mapped, and its pages are given back.
    with open(path, "rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    source = pa.BufferReader(pa.py_buffer(mapping))
    has_index = mapping[:6] == b"ARROW1"
    reader = pa.ipc.open_file(source) if has_index else pa.ipc.open_stream(source)

    def batches() -> Iterator[tuple[pa.RecordBatch, float]]:
        if has_index:
            count = reader.num_record_batches
            yield from ((reader.get_batch(index), (index + 1) / count) for index in range(count))
            return
        end = source.tell()
        for batch in reader:
            end = source.tell()
            yield batch, end / len(mapping)
        if mapping[end : end + len(END_OF_STREAM) + 1] != END_OF_STREAM:
            raise ValueError("the mark that ends a stream is missing, or more follows it")

    def pieces() -> Iterator[tuple[pa.RecordBatch, float]]:
        touched_bytes, start = 0, 0.0
        for batch, end in batches():
            batch.validate(full=True)
            count, size_bytes = batch.num_rows, batch.get_total_buffer_size()
            step = rows_a_piece(count, size_bytes)
            for row in range(0, count, step):
                yield batch.slice(row, step), start + (end - start) * min((row + step) / count, 1)
                touched_bytes += size_bytes * step // max(count, step)
                if touched_bytes > max(4 * PIECE_BYTES, len(mapping) >> 10):
                    mapping.madvise(mmap.MADV_DONTNEED)
                    touched_bytes = 0
            start = end

    return Table(reader.schema, pieces())


def features_of(schema: pa.Schema, given_path: bytes) -> dict[str, Any]:
    """What the datasets library says about the columns."""
    with suppress(KeyError, TypeError, ValueError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    beside = os.path.join(os.path.dirname(given_path), b"dataset_info.json")
    with suppress(KeyError, TypeError, ValueError, OSError), open(beside, "rb") as file:
        return dict(json.load(file)["features"])
    return {}


def class_names(feature: Any) -> list[str]:
    if isinstance(feature, list) and len(feature) == 1:
        return class_names(feature[0])
    if not isinstance(feature, dict):
        return []
    if feature.get("_type") == "ClassLabel" and isinstance(feature.get("names"), list):
        return [str(name) for name in feature["names"]]
    return class_names(feature.get("feature"))


def to_bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # which is also JSON's way with a lone surrogate


def lines_of(piece: pa.RecordBatch, names: list[str]) -> list[str]:
    present = dict(zip(piece.schema.names, piece.columns, strict=True))
    absent = [UNREADABLE] * piece.num_rows
    columns = [values_of(present[name]) if name in present else absent for name in names]
    return [encode(dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True)]


def send_rows(channel: Channel, piece: pa.RecordBatch, names: list[str], share: float) -> None:
    try:
        lines = lines_of(piece, names)
    except ValueError as error:
        if piece.num_rows <= 1:
            what = "is not valid UTF-8" if isinstance(error, UnicodeError) else "can't be read"
            raise InputError(f"a cell {what}: {error}") from None
        # The command counts the rows that it gets, and so can name the bad one.
        for row in range(piece.num_rows):
            send_rows(channel, piece.slice(row, 1), names, share)
    else:
        channel.send(to_bytes("\n".join([str(int(1e6 * share)), *lines])))


def send_table(channel: Channel, table: Table, given_path: bytes) -> None:
    names = [name for name in table.schema.names if not name.startswith("__index_level_")]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f'several columns are called "{repeated}"; rename them')
    features = features_of(table.schema, given_path)
    classes = {name: found for name in names if (found := class_names(features.get(name)))}
    channel.send(to_bytes(encode(classes)) if classes else b"")
    for piece, share in table.pieces:
        send_rows(channel, piece, names, share)
    channel.send(b"")


def run(channel: Channel) -> None:
    if int(pa.__version__.partition(".")[0]) < OLDEST_PYARROW:
        raise InputError(
            f"pyarrow {pa.__version__} is older than {OLDEST_PYARROW}; "
            f"run: '{sys.executable}' -m pip install --upgrade pyarrow"
        )
    for path in channel:
        given_path = channel.receive()
        with open(path, "rb") as file:
            is_parquet = file.read(3) == b"PAR" or given_path.lower().endswith(b".parquet")
        kind, open_table = ("Parquet", open_parquet) if is_parquet else ("Arrow", open_arrow)
        try:
            send_table(channel, open_table(path), given_path)
        except pa.ArrowNotImplementedError as error:
            raise InputError(f"pyarrow can't read this {kind} file: {error}") from None
        except FAULTS as error:
            raise InputError(
                f"the {kind} file is cut off or damaged; fetch or write it again ({error})"
            ) from None
