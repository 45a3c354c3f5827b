"""Checkpoints in the trainer's format: atomic, and loadable on any number of ranks."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from shardwright._abi import Status
from shardwright._native import Error, sw
from shardwright.torch._checkpoint.handles import Checkpoint, State, new_state, opened
from shardwright.torch._checkpoint.json_state import decode, encode
from shardwright.torch._engine.model import DTYPES
from shardwright.torch._engine.shards import Shards
from shardwright.torch._optim.ema import EMA
from shardwright.torch._optim.fused import FusedOptimizer
from shardwright.torch._ranks.world import World
from shardwright.torch._state.optimizer_shards import parameters_of, shard_state
from shardwright.torch._state.optimizer_state import numbered_for, parameter_names, renamed
from shardwright.torch._tensor.sharded import ShardedTensor, shard_of
from shardwright.torch._units.names import stored_name, unwrapped
from shardwright.torch._units.wrapping import (
    Wrapping,
    required_wrappings,
    wrapping_of,
    wrappings_of,
)

_STATE_FILE = "state.json"
_WHOLE_PART = "state"  # the tensors that state.json refers to
Optimizers = Optimizer | Sequence[Optimizer] | None


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _numbered(name: str, number: int) -> str:
    return name if number == 0 else f"{name}-{number}"


def _add_models(state: State, part: str, model: nn.Module) -> list[Wrapping]:
    wrappings = required_wrappings(model, "a checkpoint")
    for number, wrapping in enumerate(wrappings):
        wrapping.prepare_for_engine()
        sw.state_add_model(state, _numbered(part, number).encode(), wrapping.engine.model)
    return wrappings


def _thaw_for_fused(optimizers: Optimizers) -> None:
    """Before any model goes into a state, since this may move the weights."""
    for optimizer in _listed(optimizers):
        if isinstance(optimizer, FusedOptimizer):
            for wrapping in wrappings_of(parameters_of(optimizer)):
                optimizer.thaw_in(wrapping)


def _unmanaged(model: nn.Module) -> dict[str, Any]:
    """Buffers, and parameters that the engine doesn't hold."""

    def is_managed(value: Any) -> bool:
        wrapping = wrapping_of(value)
        return wrapping is not None and id(value) in wrapping.index_of

    entries = unwrapped(model).state_dict(keep_vars=True)
    return {stored_name(name): value for name, value in entries.items() if not is_managed(value)}


def _describe_optimizer(state: State, part: str, model: nn.Module, optimizer: Optimizer) -> Any:
    shard_state(optimizer)
    names = parameter_names(model, optimizer)
    described = renamed(optimizer.state_dict(), names)
    described |= {"class": type(optimizer).__name__, "shards": {}}
    if isinstance(optimizer, FusedOptimizer):
        sw.state_add_optimizer(state, part.encode(), optimizer.bind().handle)
        return described | {"state": {}}
    wrappings = required_wrappings(model, "a checkpoint")
    for name, param in zip(names, parameters_of(optimizer), strict=True):
        wrapping = wrapping_of(param)
        if wrapping is None or id(param) not in wrapping.index_of or name not in described["state"]:
            continue
        index = wrapping.index_of[id(param)]
        values = described["state"][name] = dict(described["state"][name])
        for key, value in list(values.items()):
            is_cut = isinstance(value, ShardedTensor) or (
                isinstance(value, torch.Tensor) and value.shape == param.shape and value.dim() > 0
            )
            if is_cut and value.dtype in DTYPES and value.shape == param.shape:
                local = shard_of(values.pop(key), wrapping.engine.cuts[index]).float().contiguous()
                shard_part = _numbered(f"{part}.{key}", wrappings.index(wrapping))
                state.add_shard(shard_part, wrapping, index, local)
                described["shards"].setdefault(name, {})[key] = shard_part
    return described


def save_checkpoint(
    path: str | os.PathLike[str],
    model: nn.Module,
    optimizer: Optimizers = None,
    *,
    ema: EMA | None = None,
    scheduler: Any = None,
    scaler: Any = None,
    extra: Any = None,
    keep: int = 0,
) -> None:
    """Writes the folder `path`, which appears complete or not at all. Each rank writes its share.

    `optimizer` and `scheduler` may be lists. `extra` is rank 0's, made of tensors and plain values.
    If `path` is named like step-000100, `keep` removes all but that many of the newest such
    folders beside it. Collective.
    """
    world = _world_of(model, "save_checkpoint()")
    _thaw_for_fused(optimizer)
    random_states = world.allgather(torch.get_rng_state())
    is_on_gpu = world.device.type == "cuda"
    gpu_states: Any = world.allgather(torch.cuda.get_rng_state(world.device)) if is_on_gpu else []
    with new_state(world) as state:
        stored: set[str] = set()

        def store(tensor: torch.Tensor, where: str) -> str:
            while where in stored:
                where += "'"
            stored.add(where)
            state.add_tensor(_WHOLE_PART, where, tensor)
            return where

        with world.agreeing(), torch.no_grad():
            wrappings = _add_models(state, "model", model)
            if ema is not None:
                _add_models(state, "ema", ema.module)
            contents = {
                "model": _unmanaged(model),
                "ema": None if ema is None else _unmanaged(ema.module),
                "optimizers": [
                    _describe_optimizer(state, _numbered("optimizer", number), model, each)
                    for number, each in enumerate(_listed(optimizer))
                ],
                "schedulers": [each.state_dict() for each in _listed(scheduler)],
                "scaler": None if scaler is None else scaler.state_dict(),
                "sum_groups": [each.engine.sum_group_in_use() for each in wrappings],
                "random": random_states,
                "gpu_random": gpu_states,
                "extra": extra,
            }
            encoded = {key: encode(value, key, store) for key, value in contents.items()}
            state.set_file(_STATE_FILE, json.dumps({"torch": encoded}))
            if hasattr(getattr(model, "config", None), "to_json_string"):  # for `export`
                state.set_file("config.json", model.config.to_json_string())  # type: ignore[operator,union-attr]
        sw.checkpoint_save(state, os.fsencode(path), keep)


def _world_of(model: nn.Module, call: str) -> World:
    worlds = {wrapping.world for wrapping in required_wrappings(model, call)}
    if len(worlds) > 1:
        raise NotImplementedError(f"{call} needs all of the model on the same ranks")
    world = worlds.pop()
    if world.join is not None:
        world.join.refuse(call)
    return world


def _mismatch(checkpoint: Checkpoint, problem: str) -> Error:
    return Error(f"{checkpoint.path} {problem}", Status.MISMATCH)


def _plan_unmanaged(checkpoint: Checkpoint, model: nn.Module, saved: Any) -> Callable[[], Any]:
    for name, value in _unmanaged(model).items() if saved is not None else ():
        if getattr(value, "shape", None) != getattr(saved.get(name), "shape", None):
            raise _mismatch(checkpoint, f"has no {name} of the model's shape")
    inner = unwrapped(model)
    keys = {stored_name(key): key for key in inner.state_dict(keep_vars=True)}
    entries = {keys.get(name, name): value for name, value in (saved or {}).items()}
    return lambda: inner.load_state_dict(entries, strict=False)


def _room_for(state: State, part: str, param: torch.Tensor) -> torch.Tensor:
    wrapping = wrapping_of(param)
    assert wrapping is not None
    index = wrapping.index_of[id(param)]
    cut = wrapping.engine.cuts[index]
    local = torch.empty(cut.stop - cut.start, dtype=torch.float32, device=param.device)
    state.add_shard(part, wrapping, index, local)
    if isinstance(param, ShardedTensor):
        return ShardedTensor.of(Shards(cut, local, torch.float32, part), param.shape)
    return local.view(param.shape)


def _plan_optimizer(
    checkpoint: Checkpoint, state: State, part: str, model: nn.Module, optimizer: Any, saved: Any
) -> Callable[[], Any]:
    names = parameter_names(model, optimizer)
    params = dict(zip(names, parameters_of(optimizer), strict=True))
    is_fused = isinstance(optimizer, FusedOptimizer)
    if saved is None and not is_fused:
        raise _mismatch(checkpoint, "has the trainer's optimizer: use FusedAdam or FusedLAMB")
    if saved is not None:
        ours = renamed(optimizer.state_dict(), names)["param_groups"]
        if [set(g["params"]) for g in ours] != [set(g["params"]) for g in saved["param_groups"]]:
            raise _mismatch(checkpoint, f"has other parameter groups in its {part}")
        if saved["class"] != type(optimizer).__name__:
            raise _mismatch(checkpoint, f"has a {saved['class']}, not {type(optimizer).__name__}")
    if is_fused:
        binding = optimizer.bind()
        sw.state_add_optimizer(state, part.encode(), binding.handle)
        return lambda: _resume_fused(optimizer, saved)
    for name, parts in saved["shards"].items():
        rooms = {key: _room_for(state, each, params[name]) for key, each in parts.items()}
        saved["state"][name] |= rooms
    return lambda: optimizer.load_state_dict(numbered_for(model, optimizer, saved))


def _resume_fused(optimizer: Any, saved: Any) -> None:
    if saved is not None:
        for group, theirs in zip(optimizer.param_groups, saved["param_groups"], strict=True):
            group.update({key: value for key, value in theirs.items() if key != "params"})
    optimizer._binding.give_state(optimizer, lambda param: True)


def _matched(checkpoint: Checkpoint, what: str, ours: list[Any], saved: Any) -> list[Any]:
    if ours and len(saved or ()) != len(ours):
        raise _mismatch(checkpoint, f"has {len(saved or ())} {what}, and {len(ours)} were passed")
    return list(zip(ours, saved or (), strict=False))


def load_checkpoint(
    path: str | os.PathLike[str],
    model: nn.Module,
    optimizer: Optimizers = None,
    *,
    ema: EMA | None = None,
    scheduler: Any = None,
    scaler: Any = None,
) -> Any:
    """Loads what is passed, and returns the `extra` that was saved.

    `path` is a checkpoint, or a folder of them named step-NUMBER, of which the newest good one is
    taken. Raises FileNotFoundError if there is none. A checkpoint that is damaged or doesn't fit
    changes nothing. With an optimizer, the sum group is restored too, and on as many ranks as saved
    it, PyTorch's random state. Collective.
    """
    world = _world_of(model, "load_checkpoint()")
    _thaw_for_fused(optimizer)
    arguments = (world, path, model, _listed(optimizer), ema, scheduler, scaler)
    try:
        return _load(*arguments)
    except Error as error:
        # A parameter that is frozen here may have been trained there, to finer values.
        params = [*model.parameters(), *(ema.module.parameters() if ema else ())]
        wrappings = wrappings_of(params) if error.status == Status.UNSUPPORTED else []
        if not sum(wrapping.keep_masters() for wrapping in wrappings):
            raise
    return _load(*arguments)


def _load(
    world: World,
    path: str | os.PathLike[str],
    model: nn.Module,
    optimizers: list[Optimizer],
    ema: EMA | None,
    scheduler: Any,
    scaler: Any,
) -> Any:
    with opened(Path(path), world) as checkpoint, new_state(world) as state, torch.no_grad():
        with world.agreeing():
            stored = json.loads(checkpoint.file(_STATE_FILE) or "{}")
            saved = decode(stored.get("torch", {}), lambda name: checkpoint.read(_WHOLE_PART, name))
            models = {"model": model} if ema is None else {"model": model, "ema": ema.module}
            wrappings = [w for part, each in models.items() for w in _add_models(state, part, each)]
            steps = [_plan_unmanaged(checkpoint, each, saved.get(k)) for k, each in models.items()]
            pairs = _matched(checkpoint, "optimizers", optimizers, saved.get("optimizers", [None]))
            for number, (each, theirs) in enumerate(pairs):
                part = _numbered("optimizer", number)
                steps.append(_plan_optimizer(checkpoint, state, part, model, each, theirs))
            others = _matched(checkpoint, "schedulers", _listed(scheduler), saved.get("schedulers"))
            others += _matched(checkpoint, "scalers", _listed(scaler), _listed(saved.get("scaler")))
        sw.checkpoint_load(checkpoint, state, 0)
        for wrapping in wrappings:
            wrapping.note_engine_wrote()
        for step in steps:
            step()
    for each, theirs in others:
        each.load_state_dict(theirs)
    sum_groups = saved.get("sum_groups", [stored.get("sum_group", 0)])  # or else the trainer's
    for wrapping, size in zip(wrappings, sum_groups if optimizers else (), strict=False):
        wrapping.resume_sum_group(size)
    if optimizers and len(saved.get("random", ())) == world.size:
        torch.set_rng_state(saved["random"][world.rank].clone())
    if (
        optimizers
        and world.device.type == "cuda"
        and len(saved.get("gpu_random", ())) == world.size
    ):
        torch.cuda.set_rng_state(saved["gpu_random"][world.rank].clone(), world.device)
    return saved.get("extra")
