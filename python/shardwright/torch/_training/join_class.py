"""Has the Join class of torch.distributed.algorithms run our join()."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from torch.distributed.algorithms.join import Join, JoinHook

from shardwright.torch import _private
from shardwright.torch._ranks.world import World
from shardwright.torch._refusal import refuse
from shardwright.torch._training.join import joining


class ModelJoinHook(JoinHook):
    def __init__(self, worlds: Sequence[World], divides_by_all: bool) -> None:
        self.worlds, self.divides_by_all = worlds, divides_by_all
        self.stack = contextlib.ExitStack()
        _install()


def _our_hooks(join: Join) -> list[ModelJoinHook]:
    hooks = _private.join_hooks(join)
    ours = [hook for hook in hooks if isinstance(hook, ModelJoinHook)]
    if not ours or not _private.is_join_enabled(join):
        return []
    if len(ours) < len(hooks):
        refuse(
            "a Join of a wrapped model and other things",
            "list only the models; their optimizers' steps are repeated without being listed",
        )
    return ours


@functools.cache
def _install() -> None:
    """Its protocol has one round for each forward, whereas ours also repeats steps."""
    enter, leave = Join.__enter__, Join.__exit__

    def enter_either(join: Join) -> Any:
        hooks = _our_hooks(join)
        if not hooks:
            return enter(join)  # type: ignore[no-untyped-call]
        worlds = [world for hook in hooks for world in hook.worlds]
        context = joining(worlds, hooks[0].divides_by_all, _private.join_throws(join))
        return hooks[0].stack.enter_context(context)

    def leave_either(join: Join, *failure: Any) -> Any:
        hooks = _our_hooks(join)
        return hooks[0].stack.__exit__(*failure) if hooks else leave(join, *failure)

    Join.__enter__, Join.__exit__ = enter_either, leave_either  # type: ignore[method-assign]
