"""The forwards that are running, and the parameters that each has replaced."""

import contextlib
import sys
import threading
from types import FrameType
from typing import Any

import torch
from torch import nn

from shardwright.torch import _private
from shardwright.torch._engine.context import context
from shardwright.torch._engine.shards import Weights
from shardwright.torch._tensor.lent import LentParameter, Substitute, cast_parameter, substitutes
from shardwright.torch._tensor.lent_writes import WatchedParameter
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._units.refetching import refetching_in_backward

visits: list["Visit"] = []


class Visit:
    """`caller` is on the stack for as long as the forward runs."""

    def __init__(self, module: nn.Module, caller: FrameType | None) -> None:
        self.module = module
        self.covered: set[int] = set()  # the modules whose parameters it has cast
        self.cleanup = contextlib.ExitStack()
        self._place = (threading.get_ident(), caller)
        self._first = len(substitutes)
        self._made: dict[tuple[int, torch.dtype], torch.Tensor] = {}
        self._cast_from: dict[int, torch.Tensor] = visits[-1]._cast_from if visits else {}
        self._versions: list[tuple[Weights, int, torch.Tensor, int]] = []
        self._has_copies = False
        visits.append(self)
        context.forward_depth = len(visits)

    def _substitute(self, parameters: dict[str, Any], name: str, tensor: torch.Tensor) -> None:
        substitutes.append(Substitute(parameters, name, parameters[name], tensor))
        parameters[name] = tensor

    def cast(self, parameters: dict[str, Any], name: str, dtype: torch.dtype) -> None:
        param = parameters.get(name)
        if param is not None and param.dtype is not dtype:
            if (id(param), dtype) not in self._made:
                cast = self._made[id(param), dtype] = cast_parameter(param, dtype)
                if isinstance(cast, ShardedTensor):
                    self._cast_from[id(cast)] = param
            self._substitute(parameters, name, self._made[id(param), dtype])

    def lend(
        self, parameters: dict[str, Any], name: str, dtype: torch.dtype | None, is_compiled: bool
    ) -> None:
        """Weights that are not resident cost a call to Python in backward either way, so only the
        compiler gets them as plain tensors. Operations fetch them as they are used otherwise."""
        present = parameters[name]
        param: Any = self._cast_from.get(id(present), present)
        weights, dtype = param._shards, dtype or present.dtype
        if type(weights) is not Weights or weights.is_blank or weights.is_summoned:
            return
        is_resident = weights.engine.is_resident(dtype)
        if not is_resident and not is_compiled:
            return
        if not isinstance(self._made.get((id(param), dtype)), LentParameter):
            kind = LentParameter if is_compiled else WatchedParameter
            self._made[id(param), dtype] = kind.of(param, dtype)
            self._versions.append((weights, weights.version, param, _private.version_of(param)))
        self._substitute(parameters, name, self._made[id(param), dtype])
        if not is_resident and not self._has_copies:
            self._has_copies = True
            self.cleanup.enter_context(refetching_in_backward())

    def end(self) -> None:
        """Also ends those inside it, which a KeyboardInterrupt may have left."""
        while visits[-1] is not self:
            visits[-1].end()
        visits.pop()
        context.forward_depth = len(visits)
        while len(substitutes) > self._first:
            substitutes.pop().undo()
        for made in self._made.values():
            self._cast_from.pop(id(made), None)
        self.cleanup.close()

    def check_writes(self) -> None:
        for weights, their_version, param, version in self._versions:
            is_ours = param._shards is weights and weights.version == their_version  # type: ignore[attr-defined]
            if is_ours and _private.version_of(param) != version:
                raise RuntimeError(
                    f"{weights.label} was changed during a forward by an extension, or through a "
                    "view that compiled code made, which bypasses its shards, so the weights can't "
                    "be trusted now. Write to its .data"
                )

    def is_interrupted(self) -> bool:
        thread, caller = self._place
        if caller is None or thread != threading.get_ident():
            return False
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not caller:
            frame = frame.f_back
        return frame is None


def end_interrupted_visits() -> None:
    """PyTorch runs no hook after a KeyboardInterrupt."""
    while visits and visits[-1].is_interrupted():
        visits[-1].end()
