"""Finds the end of the outermost backward pass."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch

from shardwright.torch import _private
from shardwright.torch._private import never_compiled


class Listener(Protocol):
    serial: int  # orders listeners alike on all ranks

    def close_backward(self) -> None:
        """Must not wait for other ranks."""

    def end_backward(self) -> None: ...


class _Ending:
    """Only autograd holds on to this, so it dies with a backward that fails."""

    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.handles: list[Any] = []
        self.is_over = False

    @never_compiled
    def queue(self, *_: object) -> None:
        for handle in self.handles:
            handle.remove()
        self.handles = []
        _private.queue_callback(self.run)

    @never_compiled
    def run(self) -> None:
        # Reentrant checkpointing runs a backward inside a node of another.
        outer = _private.current_autograd_node()
        followers = [node for node, _ in outer.next_functions if node is not None] if outer else []
        if followers:
            self.handles = [node.register_prehook(self.queue) for node in set(followers)]
            return
        self.is_over = True
        self.listeners.sort(key=lambda listener: listener.serial)
        for listener in self.listeners:
            listener.close_backward()
        for listener in self.listeners:
            listener.end_backward()


_current: Callable[[], _Ending | None] = lambda: None  # noqa: E731


def call_at_end(listener: Listener) -> Callable[[], object]:
    """For use during backward. The result gives None once that backward has ended or failed."""
    global _current
    ending = _current()
    if ending is None or ending.is_over:
        ending = _Ending()
        ending.queue()
        _current = weakref.ref(ending)
    if listener not in ending.listeners:
        ending.listeners.append(listener)
    return _current


class FinalCheck:
    """Runs after all other listeners, so that its error leaves no round half done."""

    serial = 1 << 63

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    @never_compiled
    def request(self, _grads: object) -> None:
        call_at_end(self)

    def close_backward(self) -> None:
        pass

    def end_backward(self) -> None:
        self._check()


def accumulator_of(param: torch.Tensor) -> Any:
    """The node that adds to `.grad`, also of a parameter that is frozen for now."""
    was_trainable = param.requires_grad
    with torch.inference_mode(False), torch.enable_grad():
        node = torch.autograd.graph.get_gradient_edge(param.requires_grad_()).node
    param.requires_grad_(was_trainable)
    return node


def before_accumulating(param: torch.Tensor, hook: Callable[[Any], Any]) -> Any:
    """Hooks backward(), but not autograd.grad(), for as long as the result is kept.

    It also holds for a frozen parameter that is thawed later.
    """
    node = accumulator_of(param)
    return node, node.register_prehook(hook)


def weakly(method: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """Python's collector can't see through autograd's nodes, so their hooks must own nothing."""
    reference = weakref.WeakMethod(method)

    @never_compiled
    def call(*more: Any) -> Any:
        alive = reference()
        return None if alive is None else alive(*arguments, *more)

    return call
