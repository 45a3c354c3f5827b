"""What the script is doing just now, which decides how an operation on shards is carried out."""

from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from shardwright.torch._engine import Engine


class Context:
    def __init__(self) -> None:
        self.forward_depth = 0
        self.is_stepping = False
        self.join_count = 0
        # While this is a list, edits stay open: one handshake serves a whole optimizer step.
        self.held_edits: list[Engine] | None = None
        # Counts operations, so that weights stay fetched while one is using them.
        self.operation = 0


context = Context()


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
