"""A module's parameters, moved into one engine."""

import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn

from shardwright._native import sw
from shardwright.torch._backward import weakly
from shardwright.torch._context import context
from shardwright.torch._devices import move_in_place
from shardwright.torch._engine import Engine, one_edit
from shardwright.torch._memory import Loan
from shardwright.torch._reducer import Reducer
from shardwright.torch._shards import Weights
from shardwright.torch._tensor import ShardedTensor, raw_grad, set_raw_grad, shard_of, whole_of
from shardwright.torch._world import World

_ROUNDS_BETWEEN_REPLICA_CHECKS = 100
_by_param: "weakref.WeakValueDictionary[int, Wrapping]" = weakref.WeakValueDictionary()


class Anchor(tuple[Any, ...]):
    """Lets a module keep its wrapping alive. A copy of the module gets an empty tuple."""

    def __reduce_ex__(self, _protocol: Any) -> tuple[Any, ...]:
        return tuple, ()


def wrapping_of(param: torch.Tensor) -> "Wrapping | None":
    return _by_param.get(id(param))


def wrappings_of(params: Iterable[torch.Tensor]) -> "list[Wrapping]":
    found = {_by_param.get(id(param)) for param in params}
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


def _become(param: torch.Tensor, replacement: torch.Tensor, name: str) -> None:
    """Keeps the object, which optimizers and other modules may hold, and what is set on it."""
    attributes = {key: value for key, value in vars(param).items() if key != "_is_param"}
    grad, hooks = param.grad, (param._backward_hooks, param._post_accumulate_grad_hooks)
    replacement.requires_grad_(param.requires_grad)
    # As torch.utils.swap_tensors does, which refuses an LSTM's weights for their weak references.
    try:
        torch._C._swap_tensor_impl(param, replacement)
    except RuntimeError as error:
        raise RuntimeError(f"{name} is in use, and can't be sharded: {error}") from None
    param.__class__, replacement.__class__ = type(replacement), type(param)
    param.__dict__, replacement.__dict__ = attributes | vars(replacement), {}
    if grad is not None:
        param.grad = grad
    param._backward_hooks, param._post_accumulate_grad_hooks = hooks


class Wrapping:
    """Parameters stay plain where nothing is sharded and all are fp32, and then lie in the engine's
    memory. Otherwise they become ShardedTensors. Creating one is collective."""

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
        self.synchronises_buffers = False
        self.is_provisional = False  # made for a fused optimizer, until the script wraps the model
        self._rounds = itertools.count()
        self._loans = [
            Loan(each.data, each.elem_count, engine.device, engine.model) for each in engine.shards
        ]
        self._move_parameters_in()
        for param in [*params, *outsiders]:
            _by_param[id(param)] = self
        for module in root.modules():
            own = wrappings_of(each for each in module._parameters.values() if each is not None)
            if self in own:
                vars(module)["_shardwright_anchor"] = Anchor(own)
        self.reducer = Reducer(engine, params, outsiders, weakly(self._after_round))

    def _move_parameters_in(self) -> None:
        """All ranks get rank 0's values. Each tensor is freed as soon as its shard is stored."""
        are_blank = self.world.numbers(*(_is_blank(param) for param in self.params))[0]
        with torch.no_grad(), one_edit():
            for index, param in enumerate(self.params):
                cut, buffer = self.engine.cuts[index], self._loans[index].memory
                weights = Weights(self.engine, index, cut, buffer, param.dtype)
                weights.is_blank = True
                if not are_blank[index]:
                    weights.write_local(shard_of(self._agreed_values(param), cut))
                self._install(index, param, weights)
        for param in self.outsiders:
            self.world.equalize(param.data)

    def _agreed_values(self, param: torch.Tensor) -> torch.Tensor:
        context.operation += 1
        values = torch.zeros_like(param, device="cpu") if param.is_meta else whole_of(param)
        self.world.equalize(values)
        return values

    def _install(self, index: int, param: torch.Tensor, weights: Weights) -> None:
        name = self.engine.names[index]
        if type(param) is not ShardedTensor and param.grad is not None:
            move_in_place([param.grad], self.engine.device)
        if isinstance(param, ShardedTensor):
            param._shards = weights
        elif not self.is_plain:
            _become(param, ShardedTensor.of(weights, param.shape), name)
            param._is_param = True
        elif param.is_meta:
            _become(param, nn.Parameter(self._loans[index].lend().view(param.shape).detach()), name)
        else:
            param.data = self._loans[index].lend().view(param.shape)

    def retire(self) -> None:
        """Before another wrapping takes the parameters over."""
        self.reducer.complete()
        self.reducer.unhook()
        self.reducer.recall_all()

    def prepare_for_engine(self) -> None:
        """Before the engine itself reads or writes the weights."""
        if self.engine.summon_count > 0:
            raise RuntimeError("this can't be done inside summon_full_params()")
        self.engine.settle()
        self._adopt_weights()

    def _adopt_weights(self) -> None:
        for param, loan in zip(self.params, self._loans, strict=True):
            if self.is_plain and not loan.is_lent_as(param):  # the script has set .data
                loan.recall()
                loan.memory.view(param.shape).copy_(param.detach())
                param.data = loan.lend().view(param.shape)

    def note_engine_wrote(self) -> None:
        torch.autograd.graph.increment_version(list(self.params))
        for param in self.params:
            if isinstance(param, ShardedTensor):
                param._shards.version += 1  # type: ignore[attr-defined]
                param._shards.is_blank = False

    def check_parameters(self) -> None:
        for module in self.root.modules():
            for name, param in module._parameters.items():
                if param is None or not param.requires_grad or id(param) in self.ignored:
                    continue
                if param.is_leaf and wrapping_of(param) is None:
                    raise RuntimeError(
                        f"{type(module).__name__}.{name} was added or replaced after the model was "
                        "wrapped, so its gradient would not be averaged; wrap the model again"
                    )
        self.check_types()

    def check_types(self) -> None:
        """Converting a plain parameter would drop its hook."""
        for spec, param in zip(self.engine.specs, self.params, strict=True):
            if self.is_plain and (param.dtype is not torch.float32 or param.shape != spec.shape):
                raise RuntimeError(
                    f"{spec.names[0]} has changed its type or shape since the model was wrapped; "
                    "wrap the model again"
                )

    def _after_round(self) -> None:
        self.engine.is_unsharded = self.engine.summon_count > 0
        self.world.collect_garbage()
        self.check_parameters()
        join = self.world.join
        if self.synchronises_buffers:
            broadcast_buffers(self.root, self.world, 0 if join is None else join.leader)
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


def _is_blank(param: torch.Tensor) -> bool:
    return param._shards.is_blank if isinstance(param, ShardedTensor) else param.is_meta


def broadcast_buffers(module: nn.Module, world: World, root: int) -> None:
    """A buffer whose shape isn't the root's, such as a cache that one rank has grown, stays."""
    if world.size == 1:
        return
    ignored = getattr(module, "_ddp_params_and_buffers_to_ignore", ())
    buffers = {
        name: buffer
        for name, buffer in module.named_buffers()
        if name not in ignored and not buffer.is_meta and buffer.layout == torch.strided
    }
    listing = [(name, buffer.shape, buffer.dtype) for name, buffer in buffers.items()]
    for name, shape, dtype in world.broadcast_object(listing, root):
        buffer = buffers.get(name)
        if buffer is None or (buffer.shape, buffer.dtype) != (shape, dtype):
            buffer = torch.empty(shape, dtype=dtype, device="cpu")
        world.broadcast(buffer, root)
