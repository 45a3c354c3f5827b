"""Says which library gets which patches, and when."""

import functools
import multiprocessing.spawn
from collections.abc import Callable
from types import ModuleType
from typing import Any

from shardwright.torch._integrations import accelerate, lightning, peft, pytorch, transformers
from shardwright.torch._integrations.patching import ChangedLibraryError, Library, when_imported
from shardwright.torch._integrations.plan import chosen, strategy_named

_Patch = Callable[[Library], None]
_TRAINERS, _FABRICS = (
    ("lightning.pytorch", "pytorch_lightning"),
    ("lightning.fabric", "lightning_fabric"),
)
# These leave alone every model that isn't wrapped.
_SERVING: dict[str, _Patch] = {
    "accelerate": accelerate.serve,
    "peft": peft.serve,
    "transformers.trainer": transformers.serve,
    **dict.fromkeys(_TRAINERS, lightning.serve_trainer),
    **dict.fromkeys(_FABRICS, lightning.serve_fabric),
}
_TAKING_OVER: dict[str, _Patch] = {
    "accelerate": accelerate.take_over,
    "transformers.training_args": transformers.take_over_arguments,
    **dict.fromkeys([*_TRAINERS, *_FABRICS], lightning.take_over),
}
_failures: dict[str, ChangedLibraryError] = {}


def _apply(patch: _Patch, module: ModuleType) -> None:
    """A script that asks nothing of a library can go on without its patches."""
    try:
        patch(Library(module))
    except ChangedLibraryError as error:
        _failures[module.__name__] = error
        if chosen.is_enabled:
            raise


def check_patches(*names: str) -> None:
    for name in names:
        if name in _failures:
            raise _failures[name]


def serve_libraries() -> None:
    for name, patch in _SERVING.items():
        when_imported(name, functools.partial(_apply, patch))


def enable(strategy: str | None = None) -> None:
    """From now on PyTorch's DistributedDataParallel, FullyShardedDataParallel and fully_shard are
    shardwright's, and a model that Accelerate, Trainer or Lightning would wrap gets `strategy`:
    "ddp", "zero2", "fsdp" or "hsdp". By default it gets the one that they were set to.

    Call it before making any of their objects. Not collective.
    """
    if strategy is not None:
        strategy_named(strategy)
        chosen.strategy = strategy
    check_patches(*_failures)
    if not chosen.is_enabled:
        chosen.is_enabled = True
        pytorch.replace_wrappers()
        for name, patch in _TAKING_OVER.items():
            when_imported(name, functools.partial(_apply, patch))
        _pass_on_to_spawned()


class _Enabling:
    """Unpickling one calls enable()."""

    def __reduce__(self) -> tuple[Any, ...]:
        return enable, (chosen.strategy,)


def _pass_on_to_spawned() -> None:
    """A rank from torch.multiprocessing.spawn() would have PyTorch's wrappers again."""
    prepare = multiprocessing.spawn.get_preparation_data

    def prepare_enabled(name: str) -> dict[str, Any]:
        return {**prepare(name), "shardwright": _Enabling()}

    multiprocessing.spawn.get_preparation_data = prepare_enabled
