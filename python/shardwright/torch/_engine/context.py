"""What the script is doing just now, which decides how an operation on shards is carried out."""

from collections.abc import Sequence
from types import FrameType
from typing import Protocol


class Editable(Protocol):
    def open_edit(self) -> None: ...

    def close_edit(self) -> None: ...


class Context:
    def __init__(self) -> None:
        self.forward_depth = 0
        self.is_stepping = False
        self.step_place: tuple[int, FrameType] | None = (
            None  # the outermost step's thread and frame
        )
        self.join_count = 0
        # While this is a list, edits stay open: one handshake serves a whole optimizer step.
        self.held_edits: list[Editable] | None = None
        # A step opens the edits of these together, in an order that all ranks share.
        self.stepped: Sequence[Editable] = ()
        # Counts operations, so that weights stay fetched while one is using them.
        self.operation = 0


context = Context()
