"""apex's FusedAdam and FusedLAMB, as one pass of the engine over each shard."""

import math
import warnings
from collections.abc import Callable, Iterable
from ctypes import byref, c_int, c_void_p
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from shardwright import _abi
from shardwright._abi import Algorithm, GroupConfig
from shardwright._native import filled, sw
from shardwright.torch._engine.shards import Shards
from shardwright.torch._ranks.devices import choose_device
from shardwright.torch._ranks.mesh import Mesh
from shardwright.torch._ranks.world import Handle, local_world
from shardwright.torch._refusal import refuse
from shardwright.torch._state.optimizer_shards import parameters_of
from shardwright.torch._tensor.sharded import ShardedTensor, raw_grad, shard_of
from shardwright.torch._training.wrap import wrap
from shardwright.torch._units.wrapping import Wrapping, wrapping_of

_SLOTS = ("exp_avg", "exp_avg_sq")


class Binding:
    """An sw_optimizer over a wrapping's parameters, and its state as tensors."""

    def __init__(self, owner: "FusedOptimizer", wrapping: Wrapping) -> None:
        self.wrapping, self.key = wrapping, owner._key()
        config = _abi.OptimizerConfig(
            averaging=_abi.AVERAGE_UNCOUNTED,
            max_grad_norm=owner.defaults.get("max_grad_norm") or 0.0,
            power=1.0,
            loss_scale=1.0,  # each step sets it
            scale_growth=2.0,
            scale_backoff=0.5,
            scale_growth_interval=1 << 62,
            keeps_gradient=True,
            offloads_state=wrapping.engine.mesh.offloads,
        )
        engine, self.model = wrapping.engine, wrapping.engine.model
        pointer = filled(c_void_p(), sw.optimizer_create, engine.model, byref(config))
        self.handle = Handle(wrapping.world, pointer, sw.optimizer_destroy, engine.model)
        self.groups = [
            [wrapping.index_of[id(param)] for param in group["params"]]
            for group in owner.param_groups
        ]
        for group, indices in zip(owner.param_groups, self.groups, strict=True):
            array = (c_int * max(len(indices), 1))(*indices)
            sw.optimizer_add_group(self.handle, byref(owner._config(group)), array, len(indices))
        self.step_counts = [0] * len(self.groups)
        self.slots = {index: self._slots_of(index) for indices in self.groups for index in indices}
        self.used: set[int] = set()

    def state_of(self, index: int) -> _abi.ParamState:
        return filled(_abi.ParamState(), sw.optimizer_get_state, self.handle, index)

    def _slots_of(self, index: int) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
        """Each slot's memory, and the tensor that the script sees."""
        engine, param = self.wrapping.engine, self.wrapping.params[index]
        slots: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        for name, shard in zip(_SLOTS, self.state_of(index).slots, strict=True):
            memory = engine.tensor_of(shard, self.handle)
            if isinstance(param, ShardedTensor):
                shards = Shards(engine.cuts[index], memory, torch.float32, name)
                slots[name] = (memory, ShardedTensor.of(shards, param.shape))
            else:
                slots[name] = (memory, memory.view(param.shape))
        return slots

    def take_state(self, owner: "FusedOptimizer") -> None:
        """Follows what the script has loaded into, or deleted from, the optimizer."""
        for number, (group, indices) in enumerate(
            zip(owner.param_groups, self.groups, strict=True)
        ):
            sw.optimizer_set_group(self.handle, number, byref(owner._config(group)))
            states = [owner.state.get(param, {}) for param in group["params"]]
            # PyTorch's Adam counts for each parameter, and apex for the group.
            loaded = [int(state.pop("step")) for state in states if "step" in state]
            count = max(loaded, default=int(group.get("step", 0)))
            for index, state in zip(indices, states, strict=True):
                if count != self.step_counts[number]:
                    sw.optimizer_set_step_count(self.handle, index, count)
                self._take_slots(index, state)
            self.step_counts[number] = group["step"] = count

    def _take_slots(self, index: int, state: dict[str, Any]) -> None:
        for name, (memory, seen) in self.slots[index].items():
            if name in state and state[name] is not seen:
                memory.copy_(shard_of(state[name], self.wrapping.engine.cuts[index]))
                state[name] = seen
            elif name not in state and index in self.used:
                memory.zero_()
        self.used.add(index) if state else self.used.discard(index)

    def give_state(
        self, owner: "FusedOptimizer", has_state: Callable[[torch.Tensor], bool]
    ) -> None:
        for number, (group, indices) in enumerate(
            zip(owner.param_groups, self.groups, strict=True)
        ):
            if indices:
                self.step_counts[number] = group["step"] = self.state_of(indices[0]).step_count
            for index, param in zip(indices, group["params"], strict=True):
                if index not in self.used and has_state(param):
                    owner.state[param] = {key: seen for key, (_, seen) in self.slots[index].items()}
                    self.used.add(index)


class FusedOptimizer(Optimizer):
    """`grad_norm` is that of the last step, unscaled and before clipping."""

    _step_supports_amp_scaling = True
    _binding: Binding | None = None
    grad_norm = math.nan

    def __init__(
        self, params: Iterable[Any], defaults: dict[str, Any], set_grad_none: bool
    ) -> None:
        for name in ("lr", "eps", "weight_decay"):
            if not defaults[name] >= 0:
                raise ValueError(f"{name} must be 0 or more, not {defaults[name]}")
        if not all(0 <= beta < 1 for beta in defaults["betas"]):
            raise ValueError(f"betas must be from 0 to below 1, not {defaults['betas']}")
        super().__init__(params, defaults)
        self.set_grad_none = set_grad_none

    def _config(self, group: dict[str, Any]) -> GroupConfig:
        settings = self.defaults | group
        return GroupConfig(
            algorithm=Algorithm.LAMB if "max_grad_norm" in self.defaults else Algorithm.ADAMW,
            lr=float(settings["lr"]),
            weight_decay=settings["weight_decay"],
            beta1=settings["betas"][0],
            beta2=settings["betas"][1],
            eps=settings["eps"],
            coupled_decay=not settings["adam_w_mode"],
            no_bias_correction=not settings["bias_correction"],
            no_grad_averaging=not settings.get("grad_averaging", True),
            always_adapt=settings.get("use_nvlamb", False),
            shared_step_count=True,
        )

    def _key(self) -> list[Any]:
        groups = [[id(param) for param in group["params"]] for group in self.param_groups]
        return [self.defaults.get("max_grad_norm"), *groups]

    def _find_wrapping(self) -> Wrapping:
        params = list(parameters_of(self))
        found = {wrapping_of(param) for param in params}
        is_unwrapped = all(each is None or each.is_provisional for each in found)
        if is_unwrapped and (None in found or len(found) > 1):  # it gets an engine of its own
            world = local_world(choose_device(params, params[0].device))
            return wrap(nn.ParameterList(params), Mesh(world, 1), is_provisional=True)
        wrapping = found.pop()
        if found or wrapping is None or any(id(p) not in wrapping.index_of for p in params):
            refuse(
                f"one {type(self).__name__} over several models, ignored parameters or float64",
                "wrap all the parameters together, or give the others an optimizer of their own",
            )
        return wrapping

    def thaw_in(self, wrapping: Wrapping) -> None:
        """Each of its parameters has state, in checkpoints too. Collective the first time."""
        if wrapping.engine.frozen:
            wrapping.thaw(wrapping.index_of.get(id(param), -1) for param in parameters_of(self))

    def bind(self) -> Binding:
        """Brings the engine's optimizer up to date with this one."""
        wrapping, binding = self._find_wrapping(), self._binding
        self.thaw_in(wrapping)
        if (
            binding is None
            or binding.model is not wrapping.engine.model
            or binding.key != self._key()
        ):
            binding = self._binding = Binding(self, wrapping)
        binding.take_state(self)
        return binding

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Collective."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        found_inf, scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        if found_inf is not None and found_inf.item():
            return loss
        with torch.no_grad():
            binding = self.bind()
            wrapping = binding.wrapping
            wrapping.prepare_for_engine()
            wrapping.reducer.adopt_gradients(list(binding.slots))
            progress = _abi.OptimizerProgress(
                steps_taken=max(binding.step_counts),
                loss_scale=1 if scale is None else scale.item(),
            )
            sw.optimizer_set_progress(binding.handle, byref(progress))
            result = filled(_abi.StepResult(), sw.optimizer_step, binding.handle)
        self.grad_norm = result.grad_norm
        if result.applied:
            wrapping.note_engine_wrote()
            binding.give_state(self, lambda param: raw_grad(param) is not None)
        elif found_inf is not None:
            found_inf.fill_(1)
        else:
            warnings.warn("the gradient is not finite, so the step was skipped", stacklevel=3)
        return loss

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        default = getattr(self, "set_grad_none", True)
        super().zero_grad(default if set_to_none is None else set_to_none)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # PyTorch has rounded the moments to each parameter's type, and ours are fp32.
        keys = [key for group in state_dict["param_groups"] for key in group["params"]]
        for key, param in zip(keys, parameters_of(self), strict=True):
            saved = state_dict["state"].get(key, {})
            for name in saved.keys() & set(_SLOTS):
                self.state[param][name] = saved[name]


def _refuse_amsgrad(amsgrad: bool) -> None:
    if amsgrad:
        refuse("amsgrad in a fused optimizer", "use torch.optim.Adam, which works on shards too")


class FusedAdam(FusedOptimizer):
    """Takes apex's arguments. Master weights are always fp32."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
    ) -> None:
        _refuse_amsgrad(amsgrad)
        if capturable:
            refuse("capturable", "a step talks to the other ranks, which a CUDA graph can't hold")
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"bias_correction": bias_correction, "adam_w_mode": adam_w_mode}
        super().__init__(params, defaults, set_grad_none)


class FusedLAMB(FusedOptimizer):
    """Takes apex's arguments. A `max_grad_norm` of 0 turns clipping off."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        adam_w_mode: bool = True,
        grad_averaging: bool = True,
        set_grad_none: bool = True,
        max_grad_norm: float = 1.0,
        use_nvlamb: bool = False,
    ) -> None:
        _refuse_amsgrad(amsgrad)
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"bias_correction": bias_correction, "adam_w_mode": adam_w_mode}
        defaults |= {"grad_averaging": grad_averaging, "max_grad_norm": max_grad_norm}
        super().__init__(params, defaults | {"use_nvlamb": use_nvlamb}, set_grad_none)
