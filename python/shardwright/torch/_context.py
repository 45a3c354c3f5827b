"""What the script is doing just now, which decides how an operation on shards is carried out."""

from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch._C._dynamo import eval_frame

if TYPE_CHECKING:
    from shardwright.torch._engine import Engine

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Context:
    def __init__(self) -> None:
        self.forward_depth = 0
        self.is_stepping = False
        self.step_place: tuple[int, FrameType] | None = (
            None  # the outermost step's thread and frame
        )
        self.join_count = 0
        # While this is a list, edits stay open: one handshake serves a whole optimizer step.
        self.held_edits: list[Engine] | None = None
        # Counts operations, so that weights stay fetched while one is using them.
        self.operation = 0


context = Context()


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_transforming() -> bool:
    """Whether a forward is being recorded or runs under torch.func, and so trains nothing."""
    return (
        torch._C._get_tracing_state() is not None
        or torch.compiler.is_exporting()
        or torch._C._are_functorch_transforms_active()
    )


def never_compiled(function: _Function) -> _Function:
    """Keeps torch.compile out of a function that PyTorch calls from C++, and of all that it calls.

    Unlike torch.compiler.disable, this adds nothing to each call.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
