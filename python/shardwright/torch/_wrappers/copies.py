"""Deep copies of wrapped models."""

import copy
from typing import Any

from torch import nn

from shardwright.torch._ranks.mesh import Mesh
from shardwright.torch._ranks.world import World
from shardwright.torch._training.wrap import wrap
from shardwright.torch._units.backward import before_accumulating, call_at_end, weakly
from shardwright.torch._units.wrapping import Anchor, Wrapping, wrappings_of


class _CopyInWaiting:
    """A deep copy has whole weights of its own, so that one rank can make and use it alone.

    If it is ever trained, which takes all ranks, it becomes a replicated model.
    """

    serial = 1 << 62

    def __init__(
        self, root: nn.Module, original: "Wrapping | _CopyInWaiting", memo: dict[Any, Any]
    ) -> None:
        self._root = root
        self.world: World = original.world
        self.ignored: set[int] = {id(memo[key]) for key in original.ignored if key in memo}
        self.synchronises_buffers: bool = original.synchronises_buffers
        self._hooks = [
            before_accumulating(param, weakly(self._on_gradient))
            for param in root.parameters()
            if param.is_floating_point() and not param.is_inference()
        ]

    def _on_gradient(self, _grads: object) -> None:
        call_at_end(self)

    def close_backward(self) -> None:
        pass

    def end_backward(self) -> None:
        if self._hooks:
            ignored = [param for param in self._root.parameters() if id(param) in self.ignored]
            wrapping = wrap(self._root, Mesh(self.world, 1), ignored=ignored)
            wrapping.synchronises_buffers = self.synchronises_buffers
            wrapping.reducer.finish_round()

    def unhook(self) -> None:
        while self._hooks:
            self._hooks.pop()[1].remove()


def copies_waiting_in(root: nn.Module) -> tuple[Any, ...]:
    return vars(root).get("_shardwright_copy", ())  # type: ignore[no-any-return]


def copy_wrapped(module: nn.Module, root: nn.Module, memo: dict[Any, Any]) -> nn.Module:
    """For __deepcopy__ of `module`, which is or holds the wrapped `root`. Not collective."""
    is_outermost = "shardwright copy" not in memo
    memo["shardwright copy"] = True
    duplicate = memo[id(module)] = object.__new__(type(module))
    duplicate.__setstate__(copy.deepcopy(module.__getstate__(), memo))  # type: ignore[no-untyped-call]
    if is_outermost:
        del memo["shardwright copy"]
        for original in [*copies_waiting_in(root), *wrappings_of(root.parameters())][-1:]:
            copied = _CopyInWaiting(memo[id(root)], original, memo)
            vars(memo[id(root)])["_shardwright_copy"] = Anchor([copied])
    return duplicate
