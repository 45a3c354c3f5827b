"""Takes gradients from autograd to the engine, and gives the averages back as `.grad`.

A round is the engine's: it runs from a first gradient to the end of a backward that synchronises.
Each backward is one micro-batch. A `.grad` that is still there at the start of a round is added to.

With replicas on several hosts, a backward that synchronises is marked as the round's last, so that
the sums travel during it. But reentrant checkpointing may reach a unit twice, which takes another
micro-batch, and autograd can't tell beforehand. So ranks mark only once they have seen a round, and
never after a unit has come twice. What still comes late is added in a second pass.
"""

import collections
import itertools
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_bool, c_void_p
from typing import Any

import torch

from shardwright import _abi
from shardwright._native import sw
from shardwright.torch import _private
from shardwright.torch._engine.model import Engine
from shardwright.torch._engine.shards import Shards
from shardwright.torch._private import is_in_backward
from shardwright.torch._ranks.memory import Loan, tensor_at
from shardwright.torch._tensor.sharded import (
    ShardedTensor,
    raw_grad,
    set_raw_grad,
    shard_of,
    whole_of,
)
from shardwright.torch._units.backward import (
    accumulator_of,
    before_accumulating,
    call_at_end,
    weakly,
)
from shardwright.torch._units.sparse_rows import SparseRows

_serials = itertools.count()


class Reducer:
    """Plain parameters accumulate locally under no_sync(); sharded ones have no room for that.

    `outsiders` are of types that the engine doesn't hold. Creating one is collective.
    """

    def __init__(
        self,
        engine: Engine,
        params: Sequence[torch.Tensor],
        outsiders: Sequence[torch.Tensor],
        after_round: Callable[[], None],
        thaw: Callable[[Sequence[int]], None],
    ) -> None:
        self.serial = next(_serials)
        self.engine, self.params, self.outsiders = engine, params, outsiders
        self.world = engine.mesh.world
        self.is_plain = not any(isinstance(param, ShardedTensor) for param in params)
        self._switch = [True]
        self.forward_synchronised = False  # DDP decides in forward
        self.outer_wrappers: weakref.WeakSet[Any] = weakref.WeakSet()  # PyTorch's own DDPs
        self.divisors = [float(self.world.size)] * (len(params) + len(outsiders))
        self.nested: list[Reducer] = []  # of parts of the model that are sharded in other ways
        self.has_unsynchronised = False
        self.is_round_open = self.has_run = False
        self.sparse_rows = SparseRows(self.world)
        self._after_round, self._thaw = after_round, thaw
        self._backward: Callable[[], object] | None = None
        self._is_microbatch_open = False
        self._missing: collections.Counter[int] = collections.Counter()
        self._arrived: set[int] = set()
        self._submitted: set[int] = set()
        self._owed: dict[int, torch.Tensor] = {}
        self._late: list[tuple[int, torch.Tensor]] = []
        self._has_marked_last = self._has_seen_round = self._has_seen_repeat = False
        self._held_hooks: list[tuple[Any, dict[int, Any]]] = []
        self._scales: list[float] = []
        self.attach()
        self._hooks: dict[int, Any] = {}
        for index, param in enumerate([*params, *outsiders]):
            if param.is_floating_point() or param.is_complex():
                self.hook(index, param)

    def attach(self) -> None:
        """To the engine's present model. Collective."""
        engine = self.engine
        self._can_overlap = (
            engine.mesh.replicate_count > 1
            and sw.comm_host_count(self.world) > 1
            and self.world.size % max(engine.sum_group_in_use(), 1) == 0  # no pass cuts a group
        )
        sw.gradients_finish(engine.model)
        self._loans = [
            Loan(shard.data, shard.elem_count, engine.device, engine.model)
            for shard, _ in map(self._finished, range(len(self.params)))
        ]

    def succeed(self, earlier: "Reducer") -> None:
        """Also inside a no_sync() that has the earlier one."""
        self._switch, self.outer_wrappers = earlier._switch, earlier.outer_wrappers

    @property
    def synchronises(self) -> bool:
        return self._switch[0]

    @synchronises.setter
    def synchronises(self, value: bool) -> None:
        self._switch[0] = value

    def thawed(self) -> list[int]:
        """The parameters that have been thawed since the engine left out their gradients."""
        return [index for index in self.engine.frozen if self.params[index].requires_grad]

    def hook(self, index: int, param: torch.Tensor) -> None:
        self._hooks[index] = before_accumulating(param, weakly(self._on_gradient, index))

    def has_lost_hook(self, index: int, param: torch.Tensor) -> bool:
        """Autograd starts afresh with a parameter that is swapped, converted or moved."""
        return index in self._hooks and self._hooks[index][0] is not accumulator_of(param)

    def unhook(self) -> None:
        while self._hooks:
            self._hooks.popitem()[1][1].remove()

    def _is_outside_no_sync(self) -> bool:
        outer = (wrapper.require_backward_grad_sync for wrapper in self.outer_wrappers)
        return self.synchronises and all(outer)

    def note_forward(self) -> None:
        self.forward_synchronised = self._is_outside_no_sync()

    def _averages_now(self) -> bool:
        return self.forward_synchronised or self._is_outside_no_sync()

    def _finished(self, index: int) -> tuple[_abi.Shard, bool]:
        shard, present = _abi.Shard(), c_bool()
        sw.gradient_shard(self.engine.model, index, byref(shard), byref(present))
        return shard, present.value

    def holds(self, index: int, grad: torch.Tensor | None) -> bool:
        """Whether `grad` is the engine's own sum."""
        if isinstance(grad, ShardedTensor):
            return grad._is_flat and self._loans[index].is_lent_as(grad._shards.buffer)
        return grad is not None and self._loans[index].is_lent_as(grad)

    def _check_last_backward_ended(self) -> None:
        if self._backward is None or self._backward() is not None:
            return
        if self._is_microbatch_open:
            raise RuntimeError(
                "an earlier backward failed half-way, and part of its gradient has gone to the "
                "other ranks; training can't go on from here, so resume from a checkpoint"
            )
        self._backward = None

    def _on_gradient(self, index: int, grads: tuple[torch.Tensor | None]) -> tuple[None] | None:
        if grads[0] is None:
            return None
        has_no_room = index < len(self.params) and self.engine.specs[index].is_frozen
        if has_no_room and not self.params[index].requires_grad:  # frozen again since the forward
            return None
        self._enter_backward()
        if not self.is_round_open:
            return None
        is_outsider = index >= len(self.params)
        param = self.outsiders[index - len(self.params)] if is_outsider else self.params[index]
        hooks = _private.post_accumulate_hooks(param)
        if hooks:  # they expect `.grad`, so they wait for the average
            self._held_hooks.append((hooks, dict(hooks)))
            hooks.clear()
        if is_outsider:
            return None
        self._contribute(index, grads[0])
        return (None,)

    def _enter_backward(self) -> None:
        self._check_last_backward_ended()
        if self._backward is not None:
            return
        stays_local = self.is_plain and not self._averages_now()
        if self.is_round_open and self.thawed():
            self.finish_round()
        if not self.is_round_open:
            self.recall_all() if stays_local else self.open_round()
        self._backward = call_at_end(self)
        self.has_unsynchronised = True
        for reducer in self.nested:  # this rank may have skipped them, and the others not
            if reducer._hooks:
                reducer._enter_backward()

    def recall_all(self) -> None:
        """Makes every `.grad` the rank's own."""
        for loan in self._loans:
            loan.recall()

    def open_round(self) -> None:
        join = self.world.join
        share = 1 if join is None else join.share_round(self)
        self._thaw(self.thawed())
        self._scales = [1 / (divisor * share) for divisor in self.divisors]
        for index, param in enumerate(self.params):
            grad = None if self.engine.specs[index].is_frozen else raw_grad(param)
            if grad is None:
                self.sparse_rows.forget(index)
            if grad is None or type(grad) is ShardedTensor:
                self._adopt(index, grad)
            else:
                self._owe(index, grad)
            if not self.is_plain:
                param._before_grad = self.complete  # type: ignore[attr-defined]
        self.is_round_open = self.has_run = True

    def _owe(self, index: int, grad: torch.Tensor) -> None:
        """A plain gradient may differ between ranks, so it is averaged again. That holds for the
        engine's own sum too, since another rank may have added to it under no_sync()."""
        if not self.holds(index, grad):
            self._owed[index] = grad
            self._adopt(index, None)
        elif self.world.size == 1:
            self._adopt(index, grad)
        else:
            self._owed[index] = grad.detach() / (self._scales[index] * self.world.size)
            sw.gradient_set_present(self.engine.model, index, False)

    def _adopt(self, index: int, grad: torch.Tensor | None) -> None:
        if not self.holds(index, grad):
            self._loans[index].recall()
            if grad is not None:
                dense = grad.to_dense() if grad.layout != torch.strided else grad
                self._loans[index].memory.copy_(shard_of(dense, self.engine.cuts[index]))
        sw.gradient_set_present(self.engine.model, index, grad is not None)

    def adopt_gradients(self, indices: Sequence[int]) -> None:
        """Makes the engine's gradient of these parameters what their `.grad` says."""
        for index in indices:
            self._adopt(index, raw_grad(self.params[index]))

    def _open_microbatch(self) -> None:
        self.close_backward()
        sw.microbatch_begin(self.engine.model)
        is_foreseeable = self._can_overlap and self._has_seen_round and not self._has_seen_repeat
        if is_foreseeable and self._backward is not None and self._averages_now():
            sw.microbatch_mark_last(self.engine.model)
            self._has_marked_last = True
        self._is_microbatch_open = True
        self._arrived, self._submitted = set(), set()
        specs = zip(self.engine.specs, self.params, strict=True)
        self._missing = collections.Counter(spec.unit for spec, each in specs if each.requires_grad)

    def _contribute(self, index: int, grad: torch.Tensor) -> None:
        spec, scale = self.engine.specs[index], self._scales[index]
        shape, unit = spec.shape, spec.unit
        if not self._is_microbatch_open or unit in self._submitted:
            self._has_seen_repeat |= self._is_microbatch_open
            if self._has_marked_last:
                self.close_backward()
                self._late.append((index, whole_of(grad).clone()))
                return
            self._open_microbatch()
        address, is_fresh = c_void_p(), c_bool()
        sw.param_gradient(self.engine.model, index, byref(address), byref(is_fresh))
        total = tensor_at(
            address.value, shape.numel(), torch.float32, self.engine.device, None
        ).view(shape)
        if type(grad) is not torch.Tensor or grad.requires_grad:
            grad = whole_of(grad)
        if grad.is_sparse:
            self.sparse_rows.note(index, grad)
        if is_fresh and grad.dtype is torch.float32 and grad.layout is torch.strided:
            torch.mul(grad, scale, out=total)
        else:
            (total.zero_() if is_fresh else total).add_(grad, alpha=scale)
        if index in self._owed:
            if self._owed[index].is_sparse:
                self.sparse_rows.note(index, self._owed[index])
            total.add_(self._owed.pop(index).detach(), alpha=scale)
        if index not in self._arrived:
            self._arrived.add(index)
            self._missing[unit] -= 1
            if self._missing[unit] == 0:
                sw.unit_submit(self.engine.model, unit)
                self._submitted.add(unit)

    def close_backward(self) -> None:
        if self._is_microbatch_open:
            self._is_microbatch_open = False
            sw.microbatch_end(self.engine.model, 0, 0)

    def end_backward(self) -> None:
        self._backward = None
        while self._held_hooks:
            hooks, held = self._held_hooks.pop()
            hooks.update(held)
        # The script's next collective must not find another rank in need of this one's GPU.
        sw.microbatch_flush(self.engine.model)
        if self._averages_now():
            self.finish_round()
            for param in [*self.params, *self.outsiders]:
                hooks = _private.post_accumulate_hooks(param)
                if hooks and raw_grad(param) is not None:
                    for hook in list(hooks.values()):
                        hook(param)

    def complete(self) -> None:
        """Averages what backward passes under no_sync() have left. Collective if there were any."""
        if self.has_unsynchronised and not is_in_backward():
            self._check_last_backward_ended()
            self.finish_round()

    def _finish_pass(self) -> None:
        while self._owed and not self._has_marked_last:
            self._contribute(*self._owed.popitem())
        self.close_backward()
        sw.gradients_finish(self.engine.model)
        self._has_marked_last = False

    def _add_what_came_late(self) -> None:
        rows = self.world.numbers(len(self._late) + len(self._owed), self._has_seen_repeat)
        self._has_seen_round, self._has_seen_repeat = True, any(row[1] for row in rows)
        if any(row[0] for row in rows):
            while self._late:
                self._contribute(*self._late.pop(0))
            self.close_backward()
            self._finish_pass()

    def finish_round(self) -> None:
        if not self.is_round_open:
            self.open_round()
        with torch.no_grad():
            self._finish_pass()
            if self._can_overlap:
                self._add_what_came_late()
            self.is_round_open = self.has_unsynchronised = self.forward_synchronised = False
            for index, param in enumerate(self.params):
                if not self.is_plain:
                    param._before_grad = None  # type: ignore[attr-defined]
                if self._finished(index)[1] and not self.holds(index, raw_grad(param)):
                    self._publish(index, param)
            for index, param in enumerate(self.outsiders, len(self.params)):
                self._average_outsider(param, self._scales[index])
            self._after_round()

    def _publish(self, index: int, param: torch.Tensor) -> None:
        loan, grad = self._loans[index], raw_grad(param)
        if isinstance(param, ShardedTensor):
            label = f"the gradient of {self.engine.names[index]}"
            shards = Shards(self.engine.cuts[index], loan.lend(), param.dtype, label)
            set_raw_grad(param, ShardedTensor(shards, param._geometry))
        elif grad is not None and grad.layout == torch.strided:
            grad.copy_(loan.memory.view(param.shape))
        else:
            set_raw_grad(param, loan.lend().view(param.shape).detach())

    def _average_outsider(self, param: torch.Tensor, scale: float) -> None:
        if any(has for [has] in self.world.numbers(param.grad is not None)):
            mine = torch.zeros_like(param) if param.grad is None else param.grad.to_dense()
            param.grad = self.world.allgather(mine).sum(0).mul_(scale).to(param.device)
