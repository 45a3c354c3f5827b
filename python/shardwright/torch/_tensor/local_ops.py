"""Runs elementwise operations on this rank's shards alone."""

from collections.abc import Callable
from typing import Any, cast

import torch

from shardwright.torch._engine.context import context
from shardwright.torch._engine.model import one_edit
from shardwright.torch._engine.shards import Recipe, Shards
from shardwright.torch._tensor.linked import tensors_in
from shardwright.torch._tensor.operation import Call, replace_sharded
from shardwright.torch._tensor.sharded import ShardedTensor

_COSTLIEST_RECIPE = 64
_DERIVED = "a tensor made from "


class _NotLocalError(Exception):
    pass


def _slice_of(tensor: torch.Tensor, leader: ShardedTensor) -> torch.Tensor:
    cut = leader._shards.cut
    return tensor.expand(leader.shape).reshape(-1)[cut.start : cut.stop]


class _Localizer:
    """Swaps the tensors of one call for their local parts."""

    def __init__(self, written: list[torch.Tensor]) -> None:
        self.written = {id(tensor) for tensor in written}
        self.locals: dict[Shards, torch.Tensor] = {}
        self.leaders: list[ShardedTensor | None] = []

    def row(self, values: list[Any]) -> list[Any]:
        """`values` are combined element by element."""
        leader = next((value for value in values if type(value) is ShardedTensor), None)
        self.leaders.append(leader)
        if leader is None:
            return values
        cut, shape = leader._shards.cut, leader._geometry.shape
        row = list(values)
        for position, value in enumerate(values):
            if type(value) is ShardedTensor:
                shards = value._shards
                is_alike = value._is_flat and shards.cut is cut and value._geometry.shape == shape
                if not is_alike or shards.is_summoned:
                    raise _NotLocalError
                if shards not in self.locals:
                    self.locals[shards] = shards.local()
                row[position] = self.locals[shards]
            elif isinstance(value, torch.Tensor):
                row[position] = self._plain(value, position, values, leader)
        return row

    def _plain(
        self, tensor: torch.Tensor, position: int, values: list[Any], leader: ShardedTensor
    ) -> torch.Tensor:
        is_written = id(tensor) in self.written
        if tensor.dim() == 0 and not (is_written and (position == 0 or leader.dim() == 0)):
            return tensor
        # A plain tensor may differ between ranks, and a result made from it must then too.
        targets = [value for value in values if id(value) in self.written]
        if is_written or not targets or tensor.layout != torch.strided:
            raise _NotLocalError
        for target in targets:
            if type(target) is ShardedTensor and target._shards.is_own_temporary():
                raise _NotLocalError
        return _slice_of(tensor, leader)

    def call(self, values: list[Any]) -> list[Any]:
        columns = [position for position, value in enumerate(values) if _is_tensor_list(value)]
        if not columns:
            return self.row(values)
        if any(type(value) is ShardedTensor for value in values):
            raise _NotLocalError
        rows = [self.row(list(row)) for row in zip(*(values[i] for i in columns), strict=True)]
        local = list(values)
        for number, position in enumerate(columns):
            local[position] = [row[number] for row in rows]
        return local


def _is_tensor_list(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], torch.Tensor)


def _recipe_for(call: Call) -> Recipe | None:
    sources: list[Any] = []
    cost = 1
    for tensor in tensors_in(call.values()):
        if isinstance(tensor, ShardedTensor):
            recipe = tensor._shards.current_recipe()
            if recipe is None:
                return None
            sources += recipe.sources
            cost += recipe.cost
    if cost > _COSTLIEST_RECIPE:
        return None

    def ingredient(value: Any) -> Callable[[], Any]:
        if isinstance(value, ShardedTensor):
            return cast(Recipe, value._shards.current_recipe()).make
        kept = value.clone() if isinstance(value, torch.Tensor) else value
        return lambda: kept

    ingredients = [ingredient(value) for value in call.values()]
    # Without the tensors, whose memory the recipe must not keep.
    bare = Call(call.operation, [None] * len(call.args), dict.fromkeys(call.kwargs))
    return Recipe(lambda: bare.run_on([make() for make in ingredients]), tuple(sources), cost)


def _makes_state(call: Call) -> bool:
    """As optimizers do. Their temporaries are better off on the GPU."""
    name = call.operation.name
    return name.endswith("_like") or (name == "clone" and context.is_stepping)


def _wrap(local: Any, leader: ShardedTensor | None, call: Call) -> Any:
    if leader is None or not isinstance(local, torch.Tensor):
        return local
    source = leader._shards
    label = _DERIVED + source.label.removeprefix(_DERIVED)
    if source.cut.mesh.offloads and _makes_state(call):
        local = source.cut.mesh.place(local)
    shards = Shards(source.cut, local, local.dtype, label)
    shards.is_blank = call.operation.name == "empty_like"
    if local.dtype is source.dtype:
        return ShardedTensor(shards, leader._geometry)
    return ShardedTensor.of(shards, leader.shape)


def _write(call: Call, values: list[Any], localizer: _Localizer, targets: list[Shards]) -> None:
    with one_edit():
        for shards in targets:
            shards.begin_write()
        call.run_on(values)
        for shards in targets:
            if localizer.locals[shards] is not shards.buffer:
                shards.buffer.copy_(localizer.locals[shards])


def run_on_shards(call: Call, written: list[torch.Tensor]) -> Any:
    """Gives NotImplemented if the operands aren't cut alike."""
    localizer = _Localizer(written)
    try:
        values = localizer.call(call.values())
    except _NotLocalError:
        return NotImplemented
    if written:
        targets = [tensor._shards for tensor in written if isinstance(tensor, ShardedTensor)]
        _write(call, values, localizer, targets)
        return written[0] if call.operation.has_result else None
    result = call.run_on(values)
    if isinstance(result, list):
        return [_wrap(*pair, call) for pair in zip(result, localizer.leaders, strict=True)]
    if isinstance(result, tuple):
        return tuple(_wrap(item, localizer.leaders[0], call) for item in result)
    wrapped = _wrap(result, localizer.leaders[0], call)
    if not context.is_stepping:
        wrapped._shards.recipe = _recipe_for(call)
    return wrapped


def run_on_stand_in(call: Call) -> Any:
    """For an operation that takes only a shape and a type from its tensors."""

    def stand_in(tensor: ShardedTensor) -> torch.Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)

    return call.run_on(replace_sharded(call.values(), stand_in))
