"""One sw_model: fetching whole weights, and editing shards."""

import contextlib
import itertools
import math
import sys
import threading
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from ctypes import byref, c_int, c_int64, c_void_p
from types import FrameType
from typing import Any, Literal, NamedTuple

import torch

from shardwright import _abi
from shardwright._abi import Strategy
from shardwright._native import filled, sw
from shardwright.torch import _private
from shardwright.torch._engine.context import context
from shardwright.torch._engine.cut import Cut, cut_of
from shardwright.torch._private import is_in_backward
from shardwright.torch._ranks.memory import address_of, tensor_at
from shardwright.torch._ranks.mesh import Mesh
from shardwright.torch._ranks.world import Handle

DTYPES = (torch.float32, torch.bfloat16, torch.float16)  # in the order of sw_dtype
_FETCHED_UNITS = 2
_SUM_GROUP_AUTO = -1

SumGroup = int | Literal["auto"] | None


class TensorSpec(NamedTuple):
    names: list[str]  # a tied tensor has several
    shape: torch.Size
    unit: int
    stays_whole: bool = False  # once fetched, until the weights change
    is_frozen: bool = False  # the engine has no room for its gradient
    is_masterless: bool = False  # frozen, and stored in the compute type alone


@contextlib.contextmanager
def _layout_of(specs: Sequence[TensorSpec]) -> Iterator[c_void_p]:
    layout = filled(c_void_p(), sw.layout_create)
    try:
        for unit in range(1, 1 + max((spec.unit for spec in specs), default=0)):
            filled(c_int(), sw.layout_add_unit, layout, 0, f"unit {unit}".encode())
        for index, (names, shape, unit, _, is_frozen, is_masterless) in enumerate(specs):
            dims = list(shape) if len(shape) <= _abi.MAX_DIMS else [math.prod(shape)]
            array = (c_int64 * len(dims))(*dims)
            sw.layout_add_param(layout, unit, names[0].encode(), len(dims), array, None)
            sw.layout_set_frozen(layout, index, is_frozen)
            sw.layout_set_masterless(layout, index, is_masterless)
            for alias in names[1:]:
                sw.layout_tie(layout, unit, alias.encode(), index)
        yield layout
    finally:
        sw.layout_destroy(layout)


class Engine:
    """Creating one is collective. Its weights start as zeros."""

    # Gives a parameter the type or shape of a tensor, and its values, and says whether it could.
    convert: Callable[[Any, torch.Tensor], bool]

    def __init__(
        self,
        mesh: Mesh,
        specs: Sequence[TensorSpec],
        dtype: torch.dtype,
        sum_group: SumGroup = None,
    ) -> None:
        self.mesh, self.dtype, self.sum_group = mesh, dtype, sum_group
        self.device = mesh.world.device
        self.names = [spec.names[0] for spec in specs]
        self._kept_units = {spec.unit for spec in specs if spec.stays_whole}
        keeps_whole = bool(specs) and all(spec.stays_whole for spec in specs)
        strategy = Strategy.ZERO2 if keeps_whole else Strategy.HSDP
        is_resident = mesh.shard_count == 1 and not mesh.offloads
        self._config = _abi.ModelConfig(
            strategy=Strategy.DDP if is_resident else strategy,
            replicate_count=mesh.replicate_count,
            shard_count=mesh.shard_count,
            compute_dtype=DTYPES.index(dtype),
            sum_group=_SUM_GROUP_AUTO if sum_group == "auto" else sum_group or 0,
            offloads_shards=mesh.offloads,
        )
        self.create_model(specs)
        self.cuts = self._find_cuts()
        self.summon_count = 0
        self.is_unsharded = False  # by unshard() or a summon: results are whole
        self._fetching_copies = not (keeps_whole or is_resident or sw.comm_maps_memory(mesh.world))
        self._brackets: dict[int, tuple[int, int]] = {}  # unit: (pass, its last operation)
        self._pinned: dict[tuple[int, torch.dtype], torch.Tensor] = {}
        self._pinned_units: set[int] = set()
        self._is_editing = False

    def create_model(self, specs: Sequence[TensorSpec]) -> None:
        """Starts from zeros. An earlier model, which must be settled and may differ only in what is
        frozen and in its sum group, lasts as long as tensors refer to it. Collective."""
        world = self.mesh.world
        world.collect_garbage()
        if world.gpu and world.size > 1:  # what peers map can't come from PyTorch's pool
            torch.cuda.empty_cache()
        with _layout_of(specs) as layout:
            model = filled(c_void_p(), sw.model_create, world, layout, byref(self._config))
        self.specs, self.model = specs, Handle(world, model, sw.model_destroy)
        self.frozen = [index for index, spec in enumerate(specs) if spec.is_frozen]
        self.shards = [
            filled(_abi.Shard(), sw.shard_view, model, index) for index in range(len(specs))
        ]
        self._views: dict[int, tuple[int, torch.Tensor]] = {}

    def sum_group_in_use(self) -> int:
        """0 where each host sends one sum of all that it computes."""
        return int(sw.model_sum_group(self.model))

    def plan_sum_group(self, size: int) -> None:
        """For the next create_model()."""
        self._config.sum_group = size

    def keep_whole(self, indices: Container[int], stays_whole: bool) -> None:
        """Changes what their specs say. Not collective."""
        self.specs = [
            spec._replace(stays_whole=stays_whole) if index in indices else spec
            for index, spec in enumerate(self.specs)
        ]
        self._kept_units = {spec.unit for spec in self.specs if spec.stays_whole}

    def stored(self, index: int) -> torch.Tensor:
        """This rank's shard of a tensor's weights, in the finest type that is kept."""
        if not self.specs[index].is_masterless:
            return self.tensor_of(self.shards[index])
        address = filled(c_void_p(), sw.shard_halves, self.model, index).value
        return tensor_at(
            address, self.shards[index].elem_count, self.dtype, self.device, self.model
        )

    def _find_cuts(self) -> list[Cut]:
        counts = self.mesh.world.numbers(*(shard.elem_count for shard in self.shards))
        return [
            cut_of(self.mesh, (0, *itertools.accumulate(column)))
            for column in zip(*counts[: self.mesh.shard_count], strict=True)
        ]

    def tensor_of(self, shard: _abi.Shard, owner: Handle | None = None) -> torch.Tensor:
        return tensor_at(
            shard.data, shard.elem_count, torch.float32, self.device, owner or self.model
        )

    def read(self, index: int, dtype: torch.dtype) -> torch.Tensor:
        """A whole flat tensor, which is valid during the current operation. Not collective."""
        if self._is_editing:
            self.close_edit()
        if dtype is self.dtype:
            return self._fetch(index)
        if self.dtype is torch.float32:
            return self._fetch(index).to(dtype)
        whole = torch.empty(self.cuts[index].total, dtype=torch.float32, device=self.device)
        if len(whole) > 0:
            sw.param_read_to_device(self.model, index, address_of(whole))
        return whole.to(dtype)

    def pin(self, index: int, dtype: torch.dtype) -> torch.Tensor:
        """Like read(), but valid until the weights change."""
        if (index, dtype) not in self._pinned:
            self._pinned[index, dtype] = self.read(index, dtype)
            if dtype is self.dtype:
                self._pinned_units.add(self.specs[index].unit)
        return self._pinned[index, dtype]

    def is_resident(self, dtype: torch.dtype) -> bool:
        """Whether read() gives memory that is there in any case."""
        return dtype is self.dtype and not self._fetching_copies

    def lend(self, index: int, dtype: torch.dtype) -> torch.Tensor:
        """Like read(), but valid and current for as long as anything refers to it. Only for
        reading, and a copy unless it is resident."""
        context.operation += 1
        whole = self.read(index, dtype)
        if self.is_resident(dtype):
            whole = tensor_at(whole.data_ptr(), len(whole), dtype, self.device, self.model)
        elif dtype is self.dtype:
            whole = whole.clone()
        _lent[whole.untyped_storage()] = (self, index, dtype)
        return whole

    def refresh_lent(self) -> None:
        """After the weights have changed. Usually nothing is lent by then."""
        for storage, (engine, index, dtype) in list(_lent.items()):
            if engine is self:
                _private.swap_memory(storage, self.lend(index, dtype).untyped_storage())
                if self.is_resident(dtype):
                    storage.owner = self.model  # type: ignore[attr-defined]

    def _fetch(self, index: int) -> torch.Tensor:
        unit = self.specs[index].unit
        bracket = self._brackets.get(unit)
        if bracket is not None and not self._fetching_copies and index in self._views:
            return self._views[index][1]
        if bracket is None:
            if self._fetching_copies:
                self._make_room()
            direction = _abi.BACKWARD if is_in_backward() else _abi.FORWARD
            sw.unit_begin(self.model, unit, direction)
        else:
            direction = self._brackets.pop(unit)[0]
        self._brackets[unit] = (direction, context.operation)
        address = sw.param_weights(self.model, index)
        if index not in self._views or self._views[index][0] != address:
            view = tensor_at(address, self.cuts[index].total, self.dtype, self.device, self.model)
            self._views[index] = (address, view)
        return self._views[index][1]

    def _make_room(self) -> None:
        """Lets go of the least recently used units, unless the current operation needs them."""
        staying = self._kept_units | self._pinned_units
        passing = [unit for unit in self._brackets if unit not in staying]
        for unit in passing[: max(len(passing) - (_FETCHED_UNITS - 1), 0)]:
            if self._brackets[unit][1] != context.operation:
                self._close_bracket(unit)

    def _close_bracket(self, unit: int) -> None:
        sw.unit_end(self.model, unit, self._brackets.pop(unit)[0])

    def _close_brackets(self) -> None:
        self._pinned.clear()
        self._pinned_units.clear()
        for unit in list(self._brackets):
            self._close_bracket(unit)

    def begin_write(self, index: int) -> None:
        """Collective over the shard group, unless an edit is open."""
        if not self._is_editing:
            for engine in context.stepped if self in context.stepped else [self]:
                engine.open_edit()
        sw.shard_edit(self.model, index, byref(_abi.Shard()))

    def open_edit(self) -> None:
        if not self._is_editing:
            self._close_brackets()
            sw.edit_begin(self.model)
            self._is_editing = True
            if context.held_edits is not None:
                context.held_edits.append(self)

    def end_write(self) -> None:
        end_failed_step()
        if context.held_edits is None:
            self.close_edit()

    def close_edit(self) -> None:
        if self._is_editing:
            self._is_editing = False
            sw.edit_end(self.model)
            self.refresh_lent()

    def settle(self) -> None:
        """Before a call in which the engine itself changes the weights."""
        self.close_edit()
        self._close_brackets()


_Source = tuple[Engine, int, torch.dtype]
_lent: "weakref.WeakKeyDictionary[torch.UntypedStorage, _Source]" = weakref.WeakKeyDictionary()


def source_of(tensor: torch.Tensor) -> _Source | None:
    """The engine and the arguments of the lend() that gave this tensor's memory."""
    return _lent.get(tensor.untyped_storage())


def _release_edits() -> None:
    engines, context.held_edits = context.held_edits or [], None
    for engine in engines:
        engine.close_edit()


def begin_step(frame: FrameType, engines: Sequence[Engine]) -> None:
    context.is_stepping, context.step_place = True, (threading.get_ident(), frame)
    context.held_edits, context.stepped = [], engines


def end_step() -> None:
    context.is_stepping, context.step_place, context.stepped = False, None, ()
    _release_edits()


def end_failed_step() -> None:
    """An optimizer's step that raised has left the stack without running its second hook."""
    if context.step_place is None or context.step_place[0] != threading.get_ident():
        return
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not context.step_place[1]:
        frame = frame.f_back
    if frame is None:
        end_step()


@contextlib.contextmanager
def one_edit() -> Iterator[None]:
    """Lets all writes inside share one handshake."""
    end_failed_step()
    if context.held_edits is not None:
        yield
        return
    context.held_edits = []
    try:
        yield
    finally:
        _release_edits()
