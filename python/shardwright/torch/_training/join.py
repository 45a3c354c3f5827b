"""Lets ranks run out of data at different times.

Inside join(), ranks announce everything that needs the others. A rank that has run out waits for
announcements and repeats each on its own shards.
"""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from shardwright.torch import _private
from shardwright.torch._engine.context import context
from shardwright.torch._ranks.world import World
from shardwright.torch._state.optimizer_shards import parameters_of
from shardwright.torch._tensor import dispatch
from shardwright.torch._tensor.operation import Call, Kind, replace_sharded
from shardwright.torch._tensor.sharded import ShardedTensor, raw_grad
from shardwright.torch._units.reducer import Reducer
from shardwright.torch._units.wrapping import Wrapping, wrapping_of, wrappings_on

_Found = TypeVar("_Found")
_SCALER_ATTRIBUTES = ("grad_scale", "found_inf")


class _Reference(NamedTuple):
    """A view of a parameter or of its gradient, in terms that every rank knows."""

    serial: int
    index: int  # type: ignore[assignment]
    is_grad: bool
    geometry: torch.Tensor


def _instances_of(kind: type[_Found]) -> list[_Found]:
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def _key_of(optimizer: Optimizer) -> tuple[Any, ...]:
    def place_of(param: torch.Tensor) -> Any:
        wrapping = wrapping_of(param)
        return wrapping and (wrapping.serial, wrapping.index_of.get(id(param)))

    groups = getattr(optimizer, "param_groups", [])
    return (type(optimizer).__name__, *(tuple(map(place_of, each["params"])) for each in groups))


def _settings_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    return [{k: v for k, v in group.items() if k != "params"} for group in optimizer.param_groups]


def _refusal(what: str) -> RuntimeError:
    return RuntimeError(
        f"join() can't repeat {what} on the ranks that have run out of data, so their shards would "
        "fall behind. It repeats optimizer steps, EMA.update(), and operations whose sharded "
        "operands are parameters and their .grad; do this outside join()"
    )


class Join:
    def __init__(self, world: World, divides_by_all: bool, throws: bool) -> None:
        self.world, self.divides_by_all, self.throws = world, divides_by_all, throws
        self.leader = 0  # the lowest rank that still had data at the last announcement
        self.active_count = world.size
        self._is_active = True
        self._was_uneven = False
        self._optimizers: dict[tuple[Any, ...], Optimizer] = {}

    def _count_active(self) -> None:
        active = [rank for rank, [flag] in enumerate(self.world.numbers(self._is_active)) if flag]
        self.active_count = len(active)
        if 0 < len(active) < self.world.size:
            self.leader, self._was_uneven = active[0], True
            if self.throws:
                # Scripts know this error by PyTorch's words.
                words = "Detected at least one rank that exhausted inputs"
                if not self._is_active:
                    words = f"Rank {self.world.rank} exhausted all inputs"
                raise _EarlyTermination(
                    f"{words}. Now only ranks {active} have not exhausted their inputs"
                )

    def announce(self, describe: Callable[[], tuple[Any, ...]]) -> bool:
        """`describe` names a _repeat_ method and its arguments. Says whether a rank has run out."""
        if not self._is_active:
            return True
        self._count_active()
        if self.active_count == self.world.size:
            return False
        self.world.broadcast_object(describe(), self.leader)
        return True

    def refuse(self, what: str) -> None:
        def describe() -> tuple[Any, ...]:
            raise _refusal(what)

        self.announce(describe)

    def follow(self) -> None:
        """Until every rank has run out."""
        for wrapping in wrappings_on(self.world):
            if wrapping.reducer.is_round_open:
                wrapping.reducer.finish_round()
        self._is_active = False
        self._count_active()
        while self.active_count > 0:
            name, *arguments = self.world.broadcast_object(None, self.leader)
            with torch.no_grad():
                getattr(self, f"_repeat_{name}")(*arguments)
            self._count_active()

    def counted_share(self) -> float:
        """Of the ranks, in what gradients are divided by."""
        return 1 if self.divides_by_all else self.active_count / self.world.size

    def _wrapping(self, serial: int) -> Wrapping:
        return next(each for each in wrappings_on(self.world) if each.serial == serial)

    def share_round(self, reducer: Reducer) -> float:
        def describe() -> tuple[Any, ...]:
            wrapping = next(each for each in wrappings_on(self.world) if each.reducer is reducer)
            grads = [] if reducer.is_plain else map(raw_grad, reducer.params)
            if any(g is not None and not reducer.holds(i, g) for i, g in enumerate(grads)):
                raise _refusal("adding to a .grad that the script has assigned")
            return "round", wrapping.serial, wrapping.gradient_flags(), reducer.thawed()

        # What a script does to a plain .grad isn't seen, so only its own rank can vouch for it.
        if self.announce(describe) and reducer.is_plain:
            reducer.recall_all()
        return self.counted_share()

    def _repeat_round(self, serial: int, has_grads: list[bool], thawed: list[int]) -> None:
        wrapping = self._wrapping(serial)
        if not wrapping.reducer.has_unsynchronised:
            kept_count = 0 if wrapping.is_plain else len(wrapping.params)
            wrapping.drop_gradients([has and i < kept_count for i, has in enumerate(has_grads)])
        wrapping.thaw(thawed)
        wrapping.reducer.finish_round()

    def share_call(self, call: Call, sharded: list[ShardedTensor]) -> Any:
        writes = any(isinstance(tensor, ShardedTensor) for tensor in call.written())
        is_own = all(tensor._shards.can_be_read_alone() for tensor in sharded)
        is_local = call.operation.kind is Kind.ELEMENTWISE and all(
            value.dim() == 0 for value in call.values() if type(value) is torch.Tensor
        )
        if not context.is_stepping and (writes or not (is_own or is_local)):
            self.announce(lambda: self._describe_call(call))
        return dispatch.run(call, sharded)

    def _describe_call(self, call: Call) -> tuple[Any, ...]:
        places = {}
        for wrapping in wrappings_on(self.world):
            for index, param in enumerate(wrapping.params):
                grad = raw_grad(param)
                if isinstance(param, ShardedTensor):
                    places[param._shards] = (wrapping.serial, index, False)
                if isinstance(grad, ShardedTensor) and wrapping.reducer.holds(index, grad):
                    places[grad._shards] = (wrapping.serial, index, True)
        written = {id(tensor) for tensor in call.written()}

        def refer(tensor: ShardedTensor) -> Any:
            if tensor._shards in places:
                return _Reference(*places[tensor._shards], tensor._geometry)
            if id(tensor) not in written and tensor._shards.can_be_read_alone():
                return tensor.detach().full_tensor()  # type: ignore[attr-defined]
            raise _refusal(f"{call.operation.name} on {tensor._shards.label}")

        func = call.operation.func
        arguments = replace_sharded((call.args, call.kwargs), refer)
        return "call", func.namespace, call.operation.name, _private.overload_name(func), *arguments

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, _Reference):
            param: Any = self._wrapping(value.serial).params[value.index]
            return ShardedTensor((param.grad if value.is_grad else param)._shards, value.geometry)
        return [self._resolve(item) for item in value] if isinstance(value, list) else value

    def _repeat_call(self, space: str, name: str, overload: str, args: Any, kwargs: Any) -> None:
        func = getattr(getattr(getattr(torch.ops, space), name), overload)
        func(*map(self._resolve, args), **{key: self._resolve(v) for key, v in kwargs.items()})

    def share_step(self, optimizer: Optimizer) -> None:
        def describe() -> tuple[Any, ...]:
            self._optimizers[_key_of(optimizer)] = optimizer
            has_grads = [raw_grad(param) is not None for param in parameters_of(optimizer)]
            scaling = {k: v for k, v in vars(optimizer).items() if k in _SCALER_ATTRIBUTES}
            return "step", _key_of(optimizer), _settings_of(optimizer), has_grads, scaling

        if not self.announce(describe):
            return
        for param in parameters_of(optimizer):
            grad, wrapping = raw_grad(param), wrapping_of(param)
            if isinstance(grad, ShardedTensor) and wrapping is not None:
                if not wrapping.reducer.holds(wrapping.index_of[id(param)], grad):
                    raise _refusal("a step from a .grad that the script has assigned")
            elif grad is not None and wrapping is not None:
                self.world.broadcast(grad, self.leader)  # it may have been clipped or unscaled

    def _find_optimizer(self, key: tuple[Any, ...]) -> Optimizer:
        if key not in self._optimizers:
            gc.collect()
            found = [each for each in _instances_of(Optimizer) if _key_of(each) == key]
            if len(found) != 1:
                raise RuntimeError(
                    f"join() found {len(found)} {key[0]} optimizers over the same parameters on "
                    "this rank, and can't tell which one the other ranks are stepping"
                )
            self._optimizers[key] = found[0]
        return self._optimizers[key]

    def _repeat_step(self, key: Any, settings: Any, has_grads: list[bool], scaling: Any) -> None:
        optimizer = self._find_optimizer(key)
        for group, theirs in zip(optimizer.param_groups, settings, strict=True):
            group.update(theirs)
        for param, has_grad in zip(parameters_of(optimizer), has_grads, strict=True):
            if not has_grad or wrapping_of(param) is None:
                param.grad = None
            elif param.grad is None:
                param.grad = torch.zeros_like(param)
        vars(optimizer).update(scaling)
        optimizer.step()
        for name in scaling:
            delattr(optimizer, name)

    def _repeat_tokens(self) -> None:
        self.world.numbers(0)

    def _repeat_average(self, serial: int, decay: float) -> None:
        self.world.averages[serial].update(decay)

    def _followers_of(self, optimizer: Optimizer) -> list[LRScheduler]:
        found = [s for s in _instances_of(LRScheduler) if vars(s).get("optimizer") is optimizer]
        inner = {id(each) for outer in found for each in _private.inner_schedulers(outer)}
        return sorted((s for s in found if id(s) not in inner), key=lambda s: type(s).__name__)

    def average_what_is_left(self) -> None:
        """Ranks announce nothing inside no_sync(), so they may have been uneven there."""
        self._is_active = False
        for wrapping in self._common_wrappings():
            reducer = wrapping.reducer
            rows = self.world.numbers(reducer.has_unsynchronised)
            pending = [rank for rank, [has] in enumerate(rows) if has]
            if pending:
                self.leader, self.active_count, self._was_uneven = pending[0], len(pending), True
                if wrapping.is_plain and not reducer.has_unsynchronised:
                    wrapping.drop_gradients([False] * len(wrapping.gradient_flags()))
                reducer.finish_round()

    def catch_up(self) -> None:
        """Gives the ranks that ran out what can't be seen changing: schedules, scales, buffers."""
        if not self._was_uneven:
            return
        gc.collect()
        scalers = [each for each in _instances_of(torch.amp.GradScaler) if each.is_enabled()]
        if len(scalers) > 1:
            warnings.warn("join() keeps only a single GradScaler in step", stacklevel=4)
        stateful: list[Any] = scalers if len(scalers) == 1 else []
        for optimizer in self._optimizers.values():
            settings = self.world.broadcast_object(_settings_of(optimizer), self.leader)
            for group, theirs in zip(optimizer.param_groups, settings, strict=True):
                group.update(theirs)
            stateful += self._followers_of(optimizer)
        states = self.world.broadcast_object([each.state_dict() for each in stateful], self.leader)
        for each, state in zip(stateful, states, strict=True):
            each.load_state_dict(state)
        for wrapping in self._common_wrappings():
            self._catch_up_wrapping(wrapping)

    def _common_wrappings(self) -> list[Wrapping]:
        """A model that the script has dropped may be gone on some ranks only. Collective."""
        mine = {each.serial: each for each in wrappings_on(self.world)}
        serials = self.world.broadcast_object(list(mine), self.leader)
        has = self.world.numbers(*(serial in mine for serial in serials))
        return [mine[serial] for i, serial in enumerate(serials) if all(row[i] for row in has)]

    def _catch_up_wrapping(self, wrapping: Wrapping) -> None:
        has_grads = self.world.broadcast_object(wrapping.gradient_flags(), self.leader)
        wrapping.drop_gradients(has_grads)
        for param in [*wrapping.params, *wrapping.outsiders]:
            if not isinstance(param, ShardedTensor):
                self.world.broadcast(param.data, self.leader)
                if param.grad is not None:
                    self.world.broadcast(param.grad, self.leader)
        if wrapping.synchronises_buffers:
            wrapping.broadcast_buffers(self.leader)


class _EarlyTermination(RuntimeError):
    """Raised on all ranks together, so they can go on."""


@contextlib.contextmanager
def joining(worlds: Sequence[World], divides_by_all: bool, throws: bool) -> Iterator[None]:
    worlds = [world for world in dict.fromkeys(worlds) if world.size > 1 and world.join is None]
    if len(worlds) > 1:
        raise NotImplementedError("join() needs all of a model on the same ranks")
    if not worlds:
        yield
        return
    world = worlds[0]
    join = world.join = Join(world, divides_by_all, throws)
    context.join_count += 1
    try:
        yield
        join.follow()
        join.average_what_is_left()
        join.catch_up()
    except _EarlyTermination:
        join.average_what_is_left()
        raise
    except BaseException as error:
        world.abort(error)
        raise
    finally:
        world.join = None
        context.join_count -= 1
