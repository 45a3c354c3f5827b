"""A module's parameters, moved into one engine."""

import itertools
import warnings
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from shardwright._native import sw
from shardwright.torch import _private
from shardwright.torch._engine.model import DTYPES, Engine, TensorSpec
from shardwright.torch._engine.shards import Weights
from shardwright.torch._private import is_in_pytorch_s_fsdp, is_transforming
from shardwright.torch._ranks.memory import Loan
from shardwright.torch._ranks.world import World
from shardwright.torch._tensor.lent import lender_of
from shardwright.torch._tensor.sharded import (
    ShardedTensor,
    raw_grad,
    set_raw_grad,
)
from shardwright.torch._units.backward import FinalCheck, before_accumulating, weakly
from shardwright.torch._units.placing import place_parameters
from shardwright.torch._units.reducer import Reducer
from shardwright.torch._units.visits import end_interrupted_visits, visits

_ROUNDS_BETWEEN_REPLICA_CHECKS = 100
_by_param: "weakref.WeakValueDictionary[int, Wrapping]" = weakref.WeakValueDictionary()
watching: "weakref.WeakSet[Wrapping]" = weakref.WeakSet()
_ROOT_OF = "anchor_of_root"
# The ids of the parameters of each of PyTorch's own DDPs that has run a forward.
averaged_by_pytorch: "weakref.WeakKeyDictionary[nn.Module, set[int]]" = weakref.WeakKeyDictionary()


class Anchor(tuple[Any, ...]):
    """Lets a module keep its wrapping alive. A copy of the module gets an empty tuple."""

    def __reduce_ex__(self, _protocol: Any) -> tuple[Any, ...]:
        return tuple, ()


def wrapping_of(param: torch.Tensor) -> "Wrapping | None":
    return _by_param.get(id(lender_of(param)))


def wrappings_of(params: Iterable[torch.Tensor]) -> "list[Wrapping]":
    end_interrupted_visits()
    found = set(map(wrapping_of, params))
    return sorted((each for each in found if each is not None), key=lambda each: each.serial)


def required_wrappings(model: nn.Module, user: str) -> "list[Wrapping]":
    found = [each for each in wrappings_of(model.parameters()) if not each.is_provisional]
    if not found:
        raise ValueError(
            f"{user} needs a model that is wrapped in FullyShardedDataParallel or "
            "DistributedDataParallel, or that fully_shard() was applied to"
        )
    return found


def wrappings_on(world: World) -> "list[Wrapping]":
    found = {each for each in _by_param.values() if each.world is world}
    return sorted(found, key=lambda each: each.serial)


def watch_before_forward(root: nn.Module) -> None:
    """See the note on changed parameters in Wrapping."""
    if _ROOT_OF in vars(root) and not is_transforming():
        for wrapping in vars(root)[_ROOT_OF]:
            wrapping.watch()


def strays(
    root: nn.Module, ignored: Container[int]
) -> Iterator[tuple[nn.Module, str, torch.Tensor]]:
    """Trainable parameters in the model whose gradients nothing averages."""
    for module in root.modules():
        if _private.is_managed_by_pytorch_s_fsdp(module):
            continue
        for name, param in _private.own_parameters(module).items():
            if param is None or not param.requires_grad or id(param) in ignored:
                continue
            if not param.is_leaf or not is_loose(param):
                continue
            if not any(id(param) in ids for ids in averaged_by_pytorch.values()):
                yield module, name, param


def is_loose(param: torch.Tensor) -> bool:
    wrapping = wrapping_of(param)
    return wrapping is None or wrapping.is_provisional


class Wrapping:
    """Parameters stay plain where nothing is sharded and all are fp32, and then lie in the engine's
    memory. Otherwise they become ShardedTensors. Creating one is collective.

    Changed parameters. A script may add, replace, swap or convert one at any time, unseen. So each
    forward of the root hooks again what is still the engine's, and has backward fail on reaching
    what isn't. The end of a round and the optimizer's step catch what was reached in other ways.
    But a sharded model that has yet to be trained is wrapped again if one was replaced or resized.
    """

    def __init__(
        self,
        root: nn.Module,
        engine: Engine,
        params: Sequence[torch.Tensor],
        outsiders: Sequence[torch.Tensor] = (),
        *,
        is_plain: bool,
    ) -> None:
        self.root, self.engine, self.is_plain = root, engine, is_plain
        self.params, self.outsiders = params, outsiders
        self.world = engine.mesh.world
        self.serial = next(self.world.serials)
        self.index_of = {id(param): index for index, param in enumerate(params)}
        self.ignored: set[int] = set()
        self.ignored_buffers: set[str] = set()
        self.synchronises_buffers = False
        self.is_provisional = False  # made for a fused optimizer, until the script wraps the model
        self._rounds = itertools.count()
        self._loans = [
            Loan(each.data, each.elem_count, engine.device, engine.model)
            for each in engine.shards
            if is_plain
        ]
        place_parameters(engine, params, self._loans)
        for param in outsiders:
            self.world.equalize(param.data)
        for param in [*params, *outsiders]:
            _by_param[id(param)] = self
        for module in root.modules():
            own = wrappings_of(
                each for each in _private.own_parameters(module).values() if each is not None
            )
            if self in own:
                vars(module)["anchor_of_parameters"] = Anchor(own)
        self.reducer = Reducer(
            engine, params, outsiders, weakly(self._after_round), weakly(self.thaw)
        )
        self._bodies = [_private.body_of(param) for param in params]
        self._traps: list[Any] = []
        self._final_check = FinalCheck(weakly(self.check_parameters))
        self.redo: Callable[[Wrapping], Wrapping] | None = None  # wraps the root again
        self._slots = [
            (module, name)
            for module in root.modules()
            for name, param in _private.own_parameters(module).items()
            if id(param) in self.index_of
        ]

    def start_watching(self) -> None:
        """The root keeps this alive from now on, even if all its parameters are replaced."""
        for earlier in vars(self.root).get(_ROOT_OF, ()):
            watching.discard(earlier)
        vars(self.root)[_ROOT_OF] = Anchor([self])
        if self.world.size > 1:
            watching.add(self)

    def thaw(self, indices: Iterable[int]) -> None:
        """Gives these parameters masters and room for gradients. Collective if one had none."""
        specs = list(self.engine.specs)
        for index in set(indices).intersection(self.engine.frozen):
            specs[index] = specs[index]._replace(is_frozen=False, is_masterless=False)
        self._change_storage(specs)

    def keep_masters(self) -> bool:
        """Says whether one was missing, and is collective then."""
        return self._change_storage(
            [each._replace(is_masterless=False) for each in self.engine.specs]
        )

    def store_like(self, other: "Wrapping") -> None:
        """Has masters for the same tensors. Collective if that changes something."""
        pairs = zip(self.engine.specs, other.engine.specs, strict=True)
        self._change_storage([a._replace(is_masterless=b.is_masterless) for a, b in pairs])

    def resume_sum_group(self, saved: int) -> None:
        """Takes a checkpoint's, unless the script has named one. Collective."""
        engine = self.engine
        if saved in (0, engine.sum_group_in_use()):
            return
        if engine.sum_group is None:
            engine.plan_sum_group(saved)
            self._move_to_new_model(engine.specs)
        else:
            warnings.warn(
                f"the checkpoint's sum group is {saved}, so with sum_group={engine.sum_group!r} "
                "the bits will differ from those of an unbroken run",
                stacklevel=4,
            )

    def _change_storage(self, specs: list[TensorSpec]) -> bool:
        is_changed = specs != self.engine.specs
        if is_changed:
            self._move_to_new_model(specs)
        return is_changed

    def _move_to_new_model(self, specs: Sequence[TensorSpec]) -> None:
        """Each element keeps its owner."""
        engine = self.engine
        self.check_types()
        if self.reducer.is_round_open:
            self.reducer.finish_round()
        self.reducer.recall_all()
        engine.settle()
        earlier = [engine.stored(index) for index in range(len(specs))]
        engine.create_model(specs)
        with torch.no_grad():
            for index, param in enumerate(self.params):
                engine.begin_write(index)
                buffer = engine.stored(index).copy_(earlier[index])
                if self.is_plain:
                    self._loans[index].move(engine.shards[index].data, engine.model)
                else:
                    param._shards.buffer = buffer  # type: ignore[attr-defined]
        engine.close_edit()
        self.reducer.attach()

    def retire(self) -> None:
        """Before another wrapping takes the parameters over."""
        self.reducer.complete()
        watching.discard(self)
        vars(self.root).pop(_ROOT_OF, None)
        self.reducer.unhook()
        self.reducer.recall_all()
        for key in self.index_of.keys() - set(map(id, self.root.parameters())):
            _by_param.pop(key, None)  # so that one which is put back counts as new

    def prepare_for_engine(self) -> None:
        """Before the engine itself reads or writes the weights."""
        if self.engine.summon_count > 0:
            raise RuntimeError("this can't be done inside summon_full_params()")
        if not self.is_plain:
            self.check_types()
        self.engine.settle()
        self._adopt_weights()

    def _adopt_weights(self) -> None:
        for index, (param, loan) in enumerate(zip(self.params, self._loans, strict=self.is_plain)):
            if not loan.is_lent_as(param):  # the script has set .data, or it has another layout
                loan.recall()
                loan.memory.view(param.shape).copy_(param.detach())
                if param.is_contiguous():
                    param.data = loan.lend_like(param)
                if self.reducer.has_lost_hook(index, param):
                    self.reducer.hook(index, param)

    def note_engine_wrote(self) -> None:
        torch.autograd.graph.increment_version(list(self.params))
        for param in self.params:
            if isinstance(param, ShardedTensor):
                param._shards.version += 1  # type: ignore[attr-defined]
                param._shards.is_blank = param._shards.is_placeholder = False
        for param, loan in zip(self.params, self._loans, strict=self.is_plain):
            if not loan.is_lent_as(param):
                param.data.copy_(loan.memory.view(param.shape))
        self.engine.refresh_lent()

    def check_parameters(self, among: Container[int] | None = None) -> None:
        for module, name, param in strays(self.root, self.ignored):
            if among is None or id(param) in among:
                raise RuntimeError(
                    f"{type(module).__name__}.{name} was added or replaced after the model was "
                    "wrapped, so its gradient would not be averaged; wrap the model again"
                )

    def _is_engine_s(self, index: int, param: torch.Tensor) -> bool:
        if param.shape != self.engine.specs[index].shape:
            return False
        if self.is_plain:
            return param.dtype is torch.float32
        weights = getattr(param, "_shards", None)
        return type(weights) is Weights and weights.engine is self.engine and weights.index == index

    def check_types(self) -> None:
        for index, param in enumerate(self.params):
            if not self._is_engine_s(index, param) and not is_in_pytorch_s_fsdp(param):
                raise RuntimeError(
                    f"{self.engine.names[index]} has changed its type or shape, or was swapped "
                    "for another tensor, since the model was wrapped; wrap the model again"
                )

    def _unhooked(self, *, is_after_backward: bool) -> Iterator[tuple[int, torch.Tensor]]:
        for index, param in enumerate([*self.params, *self.outsiders]):
            is_untouched = (
                index < len(self.params) and _private.body_of(param) == self._bodies[index]
            )
            if is_untouched and self.is_plain:
                # set_(), which parametrize calls, shows in nothing but a gradient that isn't ours.
                is_untouched = param.data_ptr() == self.engine.shards[index].data and (
                    (param.grad is None or self.reducer.holds(index, param.grad))
                    if is_after_backward
                    else not param.requires_grad
                )
            if is_untouched or is_in_pytorch_s_fsdp(param):
                continue
            if self.reducer.has_lost_hook(index, param):
                yield index, param

    def can_be_redone(self) -> bool:
        is_root_s = self in vars(self.root).get(_ROOT_OF, ())
        return is_root_s and not (self.is_plain or self.reducer.has_run)

    def _has_newcomers(self) -> bool:
        """Whether parameters that it could hold have taken the places of its own."""
        loose = {id(param) for _, _, param in strays(self.root, self.ignored)}
        for module, name in self._slots:
            param = _private.own_parameters(module).get(name)
            index = self.index_of.get(id(param))
            if index is None and id(param) in loose and param.dtype in DTYPES:
                return not _private.is_in_functional_call()
            if index is not None and param.shape != self.engine.specs[index].shape:
                return not is_in_pytorch_s_fsdp(param)
        return False

    def watch(self) -> None:
        if self.redo and not visits and self.can_be_redone() and self._has_newcomers():
            self.redo(self).watch()
            return
        self.check_types()
        for index, param in self._unhooked(is_after_backward=False):
            self.reducer.hook(index, param)
        while self._traps:
            self._traps.pop()[1].remove()
        for _, _, param in strays(self.root, self.ignored) if self.world.size > 1 else ():
            self._traps.append(before_accumulating(param, self._final_check.request))

    def check_hooks(self) -> None:
        self.check_types()
        for index, param in self._unhooked(is_after_backward=True):
            if raw_grad(param) is not None:
                name = self.engine.names[index] if index < len(self.params) else "a parameter"
                raise RuntimeError(
                    f"{name} was swapped, converted or moved after the model was wrapped, and its "
                    "gradient has not been averaged; call the wrapped model itself after such a "
                    "change, or wrap it again"
                )

    def _after_round(self) -> None:
        self.engine.is_unsharded = self.engine.summon_count > 0
        self.world.collect_garbage()
        self.check_parameters()
        self.check_hooks()
        if any(map(is_in_pytorch_s_fsdp, self.params)):
            raise RuntimeError(
                "PyTorch's FullyShardedDataParallel has taken over part of a wrapped model; apply "
                "it first, or use shardwright's for that part"
            )
        join = self.world.join
        if self.synchronises_buffers:
            self.broadcast_buffers(0 if join is None else join.leader)
        is_due = next(self._rounds) % _ROUNDS_BETWEEN_REPLICA_CHECKS == 1
        if is_due and self.engine.mesh.replicate_count > 1 and join is None:
            self.check_replicas()

    def check_replicas(self) -> None:
        self._adopt_weights()
        self.engine.close_edit()
        sw.model_check_replicas(self.engine.model)

    def drop_gradients(self, kept: Sequence[bool]) -> None:
        for param, is_kept in zip([*self.params, *self.outsiders], kept, strict=True):
            if not is_kept:
                set_raw_grad(param, None)

    def gradient_flags(self) -> list[bool]:
        return [raw_grad(param) is not None for param in [*self.params, *self.outsiders]]

    def broadcast_buffers(self, root: int) -> None:
        """A buffer whose shape isn't the root's, such as a cache that one rank has grown, stays."""
        if self.world.size == 1:
            return
        ignored = _private.ddp_ignored_names(self.root)
        buffers = {
            name: buffer
            for name, buffer in self.root.named_buffers()
            if name not in ignored and name not in self.ignored_buffers
            if not buffer.is_meta and buffer.layout == torch.strided
        }
        listing = [(name, buffer.shape, buffer.dtype) for name, buffer in buffers.items()]
        for name, shape, dtype in self.world.broadcast_object(listing, root):
            buffer = buffers.get(name)
            if buffer is None or (buffer.shape, buffer.dtype) != (shape, dtype):
                buffer = torch.empty(shape, dtype=dtype, device="cpu")
            self.world.broadcast(buffer, root)
