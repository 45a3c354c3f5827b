"""Which stored tensors make up each tensor of a model, by the rules of transformers and PEFT."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import nn

from shardwright.torch import _private
from shardwright.torch._checkpoint.weight_files import Stored
from shardwright.torch._refusal import refuse
from shardwright.torch._units.names import stored_name

_ADDED_BY_PEFT = re.compile(r"(?<=\.)(base_layer|original_module|modules_to_save\.[^.]+)\.")
# Old files have these buffers, which are computed today.
_OUTDATED = [r"rotary_emb\.inv_freq$", r"(^|\.)position_ids$"]


class Source(NamedTuple):
    """The elements of its parts, one after another, are those of a tensor of this shape."""

    parts: list[Stored]
    shape: tuple[int, ...]


def is_of_transformers(module: nn.Module) -> bool:
    return any(kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__)


def pretrained_part(model: nn.Module) -> nn.Module:
    """The model of transformers inside PEFT's, or else `model`."""
    is_peft_s = hasattr(type(model), "get_base_model")
    return model.get_base_model() if is_peft_s else model  # type: ignore[operator]


def name_in_files(name: str) -> str:
    return _ADDED_BY_PEFT.sub("", stored_name(name))


def _variants(name: str, prefix: str) -> list[str]:
    bare = stored_name(name)
    names = [bare, bare.removeprefix("module.")]
    names += [re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", each)) for each in names]
    if prefix:
        names += [
            new for old in names for new in (f"{prefix}.{old}", old.removeprefix(f"{prefix}."))
        ]
    return names


def _joined(target: str, converter: Any, parts: list[tuple[str, Stored]]) -> Source:
    """Experts that are stored one by one, or matrices that the model has fused."""
    steps = [(type(each).__name__, getattr(each, "dim", None)) for each in converter.operations]
    is_stacked = steps in ([("MergeModulelist", 0)], [("MergeModulelist", 0), ("Concatenate", 1)])
    patterns = converter.source_patterns
    columns = [[part for pattern, part in parts if pattern == each] for each in patterns]
    for column in columns:
        column.sort(key=lambda part: [int(number) for number in re.findall(r"\d+", part.name)])
    is_regular = len({part.shape[1:] for _, part in parts}) == len(set(map(len, columns))) == 1
    is_one = len(converter.target_patterns) == 1
    if not (is_regular and is_one and (is_stacked or steps == [("Concatenate", 0)])):
        refuse(
            f"making {target} from {parts[0][1].name}",
            "load the model once with from_pretrained(), and write it with "
            "save_pretrained(folder, save_original_format=False)",
        )
    shape = (sum(column[0].shape[0] for column in columns), *parts[0][1].shape[1:])
    ordered = [part for row in zip(*columns, strict=True) for part in row]
    return Source(ordered, (len(columns[0]), *shape) if is_stacked else shape)


def match(
    model: nn.Module, names: Iterable[str], stored: list[Stored]
) -> tuple[dict[str, Source], list[str]]:
    """The source of each of `names` that has one, and the stored names that are left over."""
    wanted, prefix = set(names), getattr(model, "base_model_prefix", "")
    rename = _private.transformers_renaming(model) if is_of_transformers(model) else None
    ignored = [*_OUTDATED, *_private.transformers_ignored_names(model)]
    sources: dict[str, Source] = {}
    groups: dict[str, tuple[Any, list[tuple[str, Stored]]]] = {}
    unexpected = []
    for each in stored:
        renamed, converter, pattern = rename(each.name) if rename else (each.name, None, "")
        variants = _variants(renamed, prefix)
        target = next((name for name in variants if name in wanted), None)
        if target is None:
            target = next((name for name in _variants(each.name, prefix) if name in wanted), None)
            converter = None
        if target is None:
            if not any(re.search(known, each.name) for known in ignored):
                unexpected.append(each.name)
        elif converter is not None:
            groups.setdefault(target, (converter, []))[1].append((pattern, each))
        elif target in sources:
            raise ValueError(f"both {sources[target].parts[0].name} and {each.name} mean {target}")
        else:
            sources[target] = Source([each], each.shape)
    return sources | {name: _joined(name, *group) for name, group in groups.items()}, unexpected
