"""Arrow's values as those that JSON has."""

import json
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import types

# Stands for bytes and the like. It is neither a text, a label nor a chat, so using it is an error.
UNREADABLE = {"unreadable": True}


def is_bytes(kind: pa.DataType) -> bool:
    tests = (
        types.is_binary,
        types.is_large_binary,
        types.is_fixed_size_binary,
        types.is_binary_view,
    )
    return any(test(kind) for test in tests)


def is_list(kind: pa.DataType) -> bool:
    return bool(types.is_nested(kind) and hasattr(kind, "value_type"))


def is_plain(kind: pa.DataType) -> bool:
    if is_list(kind):
        return is_plain(kind.value_type)
    return types.is_integer(kind) or kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.float32(),
        pa.float64(),
        pa.bool_(),
        pa.null(),
    )


def is_media(kind: pa.DataType) -> bool:
    """Bytes, or an image or a sound as the datasets library stores it. These needn't be read."""
    if is_list(kind):
        return is_media(kind.value_type)
    if types.is_struct(kind):
        return {field.name for field in kind} == {"bytes", "path"}
    return is_bytes(kind)


def objects_of(array: pa.StructArray) -> list[Any]:
    """A column's objects all have the same keys, with null under those that one of them lacked."""
    objects: list[dict[str, Any]] = [{} for _ in range(len(array))]
    for field, member in zip(array.type, array.flatten(), strict=True):
        name = field.name
        for target, value in zip(objects, values_of(member), strict=True):
            if value is not None:
                target[name] = value
    if array.null_count == 0:
        return objects
    return [
        value if valid else None
        for value, valid in zip(objects, array.is_valid().to_pylist(), strict=True)
    ]


def lists_of(array: pa.Array) -> list[Any]:
    items = iter(values_of(array.flatten()))
    lengths = array.value_lengths().to_pylist()
    return [None if length is None else list(islice(items, length)) for length in lengths]


def maps_of(array: pa.MapArray) -> list[Any]:
    entry = pa.struct(
        [array.type.key_field.with_name("key"), array.type.item_field.with_name("value")]
    )
    return [
        None if entries is None else {str(each["key"]): each.get("value") for each in entries}
        for entries in lists_of(array.view(pa.list_(entry)))
    ]


def values_of(array: pa.Array) -> list[Any]:
    kind = array.type
    if is_plain(kind):
        return list(array.to_pylist())
    if is_media(kind):
        return [UNREADABLE if valid else None for valid in array.is_valid().to_pylist()]
    if isinstance(kind, pa.BaseExtensionType):
        stored = values_of(array.storage)
        if kind.extension_name != "arrow.json":
            return stored
        return [None if text is None else json.loads(text) for text in stored]
    if types.is_dictionary(kind):
        return values_of(array.dictionary_decode())
    if types.is_struct(kind):
        return objects_of(array)
    if types.is_map(kind):
        return maps_of(array)
    if is_list(kind):
        return lists_of(array)
    is_number = types.is_floating(kind) or types.is_decimal(kind)
    try:
        return values_of(array.cast(pa.float64() if is_number else pa.string()))
    except pa.ArrowException:
        return [UNREADABLE] * len(array)
