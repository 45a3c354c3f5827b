"""Loads pretrained weights, of which each rank reads only its shards."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from shardwright.torch import _private
from shardwright.torch._checkpoint.pretrained_names import (
    Source,
    is_of_transformers,
    match,
    name_in_files,
    pretrained_part,
)
from shardwright.torch._checkpoint.weight_files import stored_tensors
from shardwright.torch._engine.model import one_edit
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._units.names import Wrapper, unwrapped
from shardwright.torch._units.wrapping import wrappings_of

_BLOCK_ELEMS = 1 << 20
_UNQUANTISED = ("F64", "F32", "BF16", "F16")
_STARTS_WITHOUT_BASE = (True, False, "gaussian", "orthogonal", "eva")  # of init_lora_weights


class LoadedNames(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class _Entry(NamedTuple):
    """A parameter or buffer, under one of its names."""

    name: str
    module: nn.Module
    key: str
    is_computed: bool  # a buffer that is not persistent

    @property
    def tensor(self) -> torch.Tensor:
        return getattr(self.module, self.key)  # type: ignore[no-any-return]


def _entries_of(model: nn.Module) -> Iterator[_Entry]:
    for path, module in model.named_modules(remove_duplicate=False):
        own = _private.own_parameters(module) | _private.own_buffers(module)
        for key, tensor in () if isinstance(module, Wrapper) else own.items():
            if tensor is not None:
                name = name_in_files(f"{path}.{key}".removeprefix("."))
                yield _Entry(name, module, key, key in _private.computed_buffer_names(module))


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _is_blank(tensor: torch.Tensor) -> bool:
    if isinstance(tensor, ShardedTensor):
        return tensor._shards.is_blank or tensor._shards.is_placeholder
    return tensor.is_meta


def _blocks(source: Source, tensor: torch.Tensor) -> Iterator[tuple[int, torch.Tensor]]:
    """This rank's elements, each block with its place among them."""
    own = tensor.local_range if isinstance(tensor, ShardedTensor) else range(tensor.numel())
    offset = 0
    for part in source.parts:
        stop = min(own.stop, offset + math.prod(part.shape))
        for start in range(max(own.start, offset), stop, _BLOCK_ELEMS):
            block = part.read(start - offset, min(start + _BLOCK_ELEMS, stop) - offset)
            yield start - own.start, block.to(tensor.dtype)
        offset += math.prod(part.shape)


def _check_fits(entry: _Entry, source: Source) -> None:
    tensor, first = entry.tensor, source.parts[0]
    if source.shape != tuple(tensor.shape):
        raise ValueError(
            f"{entry.name} is {list(tensor.shape)} in the model, but {list(source.shape)} in "
            f"{first.path}; make the model from the config that belongs to these weights"
        )
    is_weight = isinstance(tensor, nn.Parameter) and tensor.is_floating_point()
    if is_weight and first.kind not in _UNQUANTISED:
        raise ValueError(f"{first.name} is quantised to {first.kind}; use unquantised weights")
    if isinstance(tensor, ShardedTensor) and tensor._shards.is_summoned:
        raise RuntimeError("load_pretrained() can't be called inside summon_full_params()")


def _chosen(entries: list[_Entry], sources: dict[str, Source]) -> dict[int, tuple[_Entry, Source]]:
    """One source for each tensor that has any."""
    chosen: dict[int, tuple[_Entry, Source]] = {}
    for entry in entries:
        source, tensor = sources.get(entry.name), entry.tensor
        if source is None:
            continue
        _check_fits(entry, source)
        first, first_source = chosen.setdefault(id(tensor), (entry, source))
        pairs = zip(_blocks(first_source, tensor), _blocks(source, tensor), strict=True)
        if source is not first_source and not all(torch.equal(a, b) for (_, a), (_, b) in pairs):
            raise ValueError(
                f"the model ties {entry.name} to {first.name}, but their stored values differ; "
                "make it with tie_word_embeddings=False"
            )
    # PEFT's copy of a tied head has the head's name, which the files leave out.
    by_name = {
        each.name: chosen[id(each.tensor)][1] for each in entries if id(each.tensor) in chosen
    }
    for entry in entries:
        if entry.name in by_name:
            chosen.setdefault(id(entry.tensor), (entry, by_name[entry.name]))
    return chosen


def _check_not_packed(unexpected: list[str]) -> None:
    """GPTQ, AWQ and their like store a quantised weight under another name."""
    for name in unexpected:
        if name.endswith((".qweight", ".weight_packed", "proj_blocks")):
            raise ValueError(f"{name} is quantised; use unquantised weights")


def _check_adapters(model: nn.Module, rest: list[_Entry]) -> None:
    has_new_ones = any(".lora_" in each.name for each in rest)
    for config in getattr(model, "peft_config", {}).values() if has_new_ones else ():
        start = getattr(config, "init_lora_weights", True)
        if getattr(config, "use_dora", False) or start not in _STARTS_WITHOUT_BASE:
            raise ValueError(
                "this adapter is computed from the weights that load_pretrained() would replace; "
                "load them before get_peft_model()"
            )


def _allocate(entry: _Entry, device: torch.device) -> None:
    """Keeps the object, which may be tied."""
    tensor = entry.tensor
    real = torch.zeros_like(tensor, device=device)
    if isinstance(tensor, nn.Parameter):
        real = nn.Parameter(real, tensor.requires_grad)
    torch.utils.swap_tensors(tensor, real)  # type: ignore[no-untyped-call]


def _run_initialisers(module: nn.Module, needy: set[int], owner: Any, adapters: Any) -> None:
    """Children first, as transformers does. `owner` is the nearest of its models."""
    if hasattr(type(module), "reset_lora_parameters"):  # half of an adapter must be zeros
        lora: Any = module
        _run_initialisers(lora.base_layer, needy, owner, adapters)
        for name, config in adapters.items() if needy & set(map(id, lora.modules())) else ():
            is_there = name in lora.lora_A or name in lora.lora_embedding_A
            if is_there and config.init_lora_weights in (True, "gaussian"):
                lora.reset_lora_parameters(name, config.init_lora_weights)
        return
    owner = module if is_of_transformers(module) else owner
    for child in module.children():
        _run_initialisers(child, needy, owner, adapters)
    if id(module) in needy:
        if _private.reset_method(module) is not None:
            _private.reset_method(module)()
        if owner is not None:
            _private.transformers_initialiser(owner)(module)


def _initialise(model: nn.Module, entries: list[_Entry], device: torch.device) -> list[_Entry]:
    """Returns the entries that the model's own code has not written to."""
    for entry in entries:
        if entry.tensor.is_meta:
            _allocate(entry, device)
    before = [(each.tensor, _private.version_of(each.tensor)) for each in entries]
    needy = {id(each.module) for each in entries}
    _run_initialisers(model, needy, None, getattr(model, "peft_config", {}))

    def is_unset(tensor: torch.Tensor, earlier: torch.Tensor, version: int) -> bool:
        if isinstance(tensor, ShardedTensor):
            return _is_blank(tensor)
        return tensor is earlier and _private.version_of(tensor) == version

    return [each for each, old in zip(entries, before, strict=True) if is_unset(each.tensor, *old)]


def _read_into(entry: _Entry, source: Source, device: torch.device) -> None:
    """A write to its shards must have begun."""
    if entry.tensor.is_meta:
        _allocate(entry, device)
    tensor = entry.tensor
    if isinstance(tensor, ShardedTensor):
        torch.autograd.graph.increment_version(tensor)
        flat = tensor._shards.buffer
    else:
        flat = tensor.contiguous().view(-1)
    for start, block in _blocks(source, tensor):
        flat[start : start + len(block)] = block
    if not tensor.is_contiguous():
        tensor.copy_(flat.view(tensor.shape))


def _fill_the_rest(model: nn.Module, rest: list[_Entry], device: torch.device) -> list[str]:
    """Computed buffers are made again, since to_empty() may have left anything in them. Returns
    the names of those that couldn't be."""
    from_meta = {each for each in rest if _is_blank(each.tensor)}
    needy = [each for each in rest if each.is_computed or each in from_meta]
    # An initialiser writes to all of its module, also to what the script has given values.
    reached = {id(inner) for each in needy for inner in each.module.modules()}
    given = [e for e in rest if id(e.module) in reached and not (e.is_computed or e in from_meta)]
    backups = [each.tensor.detach().clone() for each in given]
    unset = _initialise(model, needy, device)
    for entry, backup in zip(given, backups, strict=True):
        entry.tensor.copy_(backup)
    lacking = [each.name for each in unset if each in from_meta]
    if lacking:
        raise ValueError(
            f"the files lack {_listed(lacking)}, which the model doesn't initialise; give them "
            "values before load_pretrained(), or their modules a reset_parameters()"
        )
    return [each.name for each in unset]


def load_pretrained(model: nn.Module, name_or_folder: str | os.PathLike[str]) -> LoadedNames:
    """Loads safetensors weights from a folder, a file, or ORG/NAME[@REVISION] on the hub.

    Make the model on the meta device and wrap it first: each rank then reads only its shards.
    Tensors keep the model's types. What the files lack is initialised by the model if it has no
    values yet. That, and what the model has no place for, is named in a warning and returned.
    Collective.
    """
    wrappings = wrappings_of(model.parameters())
    world = wrappings[-1].world if wrappings else None
    agreeing = world.agreeing if world else contextlib.nullcontext
    device = world.device if world else torch.device("cpu")
    root = unwrapped(pretrained_part(unwrapped(model)))
    entries = list(_entries_of(root))
    saved = [each for each in entries if not each.is_computed]
    with agreeing():
        sources, unexpected = match(root, (e.name for e in saved), stored_tensors(name_or_folder))
        _check_not_packed(unexpected)
        if not sources:
            raise ValueError(
                f"{name_or_folder} is for another model: it has {_listed(unexpected)}, and the "
                f"model {_listed([each.name for each in saved])}"
            )
        chosen = _chosen(saved, sources)
    was_blank = any(_is_blank(each.tensor) for each in saved)
    rest = list({id(e.tensor): e for e in entries if id(e.tensor) not in chosen}.values())
    _check_adapters(root, rest)
    with torch.no_grad():
        kept = _fill_the_rest(root, rest, device)  # first, since an initialiser may write to more
        with agreeing(), one_edit():
            for entry, _ in chosen.values():  # all handshakes come before a read can fail
                if isinstance(entry.tensor, ShardedTensor):
                    entry.tensor._shards.begin_write()
            for entry, source in chosen.values():
                _read_into(entry, source, device)
    missing = [each.name for each in rest if not each.is_computed]
    notes = {
        f"{name_or_folder} lacks": [name for name in missing if ".lora_" not in name],
        f"the model has no place for these of {name_or_folder}:": unexpected,
        "these buffers stay as they are, which is wrong after to_empty():": kept * was_blank,
    }
    for text, names in notes.items():
        if names and (world is None or world.rank == 0):
            warnings.warn(f"{text} {_listed(names)}", stacklevel=2)
    return LoadedNames(missing, unexpected)
