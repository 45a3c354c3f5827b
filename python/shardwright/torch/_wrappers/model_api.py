"""What every wrapped model can do, and the base of the wrappers that hold a `.module`."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import nn

from shardwright.torch import _private
from shardwright.torch._refusal import refuse
from shardwright.torch._state.wrapper_methods import StateOfInner
from shardwright.torch._training import optimizer_hooks
from shardwright.torch._training.comm_hooks import is_mean_over
from shardwright.torch._training.join import joining
from shardwright.torch._training.join_class import ModelJoinHook
from shardwright.torch._training.step_checks import restored_wrappers
from shardwright.torch._training.steps_in_backward import postpone_steps
from shardwright.torch._units.wrapping import Wrapping, wrappings_of
from shardwright.torch._wrappers.copies import copy_wrapped
from shardwright.torch._wrappers.resemblance import explain_names


class ModelMethods:
    def _wrappings(self) -> list[Wrapping]:
        return wrappings_of(cast(nn.Module, self).parameters())

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Inside, backward waits for no other rank, and ranks may run different numbers of them.

        The gradient is averaged by the next backward outside, or else by the optimizer's step.
        """
        earlier = [(each.reducer, each.reducer.synchronises) for each in self._wrappings()]
        for reducer, _ in earlier:
            reducer.synchronises = False
        try:
            yield
        finally:
            for reducer, synchronises in earlier:
                reducer.synchronises = synchronises

    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> contextlib.AbstractContextManager[None]:
        """A context in which ranks may run out of data at different times. Collective."""
        worlds = [wrapping.world for wrapping in self._wrappings()] if enable else []
        return joining(worlds, divide_by_initial_world_size, throw_on_early_termination)

    def join_hook(self, divide_by_initial_world_size: bool = True, **_: Any) -> ModelJoinHook:
        worlds = [wrapping.world for wrapping in self._wrappings()]
        return ModelJoinHook(worlds, divide_by_initial_world_size)

    @property
    def join_device(self) -> torch.device:
        return next(cast(nn.Module, self).parameters()).device

    @property
    def join_process_group(self) -> Any:
        return getattr(self, "process_group", dist.group.WORLD)

    def token_weight(self, token_count: int | torch.Tensor) -> float:
        """What to multiply a loss that is summed over tokens by, for the gradient to be that of the
        mean over all ranks' tokens. `token_count` is this rank's in the whole step. Collective."""
        divisors = {divisor for each in self._wrappings() for divisor in each.reducer.divisors}
        for wrapping in self._wrappings()[-1:]:
            if len(divisors) > 1:
                refuse("token_weight() where parts have their own divide factors", "give all one")
            join = wrapping.world.join
            if join is not None:
                join.announce(lambda: ("tokens",))
            total = sum(count for [count] in wrapping.world.numbers(int(token_count)))
            return divisors.pop() * (1 if join is None else join.counted_share()) / max(total, 1)
        raise RuntimeError("token_weight() needs a wrapped model that has parameters")

    def check_replicas(self) -> None:
        """Raises an error that names a replica whose weights have drifted. Collective."""
        for wrapping in self._wrappings():
            wrapping.check_replicas()

    def clip_grad_norm_(self, max_norm: float, norm_type: float = 2.0) -> torch.Tensor:
        """torch.nn.utils.clip_grad_norm_ over the model's parameters. Collective."""
        for wrapping in self._wrappings():
            wrapping.reducer.complete()
        return nn.utils.clip_grad_norm_(cast(nn.Module, self).parameters(), max_norm, norm_type)

    def register_comm_hook(self, state: object, hook: object) -> None:
        """Takes PyTorch's hooks for the mean, in whose place the engine's exact mean serves."""
        if not callable(hook):
            raise TypeError(f"a communication hook must be callable, not {hook!r}")
        if not all(is_mean_over(each.world.ranks, state, hook) for each in self._wrappings()):
            refuse(
                "communication hooks other than PyTorch's for the mean over the model's ranks",
                "the engine averages gradients itself; change them after backward",
            )


class ModuleWrapper(ModelMethods, StateOfInner):
    """Has the names, attributes and methods of the module inside it."""

    # The attributes of PyTorch's wrapper, for names that the module doesn't have itself.
    _settings: Mapping[str, Any] = {}
    _groups: Mapping[str, Any] = {}
    _buffer_names: tuple[str, ...] = ()  # those that were registered on the wrapper
    _has_trained = False

    def __init__(self, module: nn.Module) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"expected a torch.nn.Module, not {type(module).__name__}")
        super().__init__()
        self.training = module.training
        _private.children_of(self)["module"] = module
        explain_names()
        # torch.export in 2.8 refuses an attribute that forward creates.
        vars(self)["_has_trained"] = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self._before_forward()
        return self.module(*args, **kwargs)

    def _before_forward(self) -> None:
        if not self._has_trained and torch.is_grad_enabled():
            self._before_training()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _before_training(self) -> None:
        vars(self)["_has_trained"] = True
        for wrapping in self._wrappings():
            postpone_steps([*wrapping.params, *wrapping.outsiders])

    def _attribute_of_pytorch_s(self, name: str) -> Any:
        """Raises KeyError if there is none."""
        if name == "process_group":
            return self._groups.get(name) or dist.group.WORLD
        return self._groups[name] if name in self._groups else self._settings[name]

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or "module" not in vars(self).get(_private.CHILDREN, ()):
                raise
        try:
            return getattr(self.module, name)
        except AttributeError:
            with contextlib.suppress(KeyError):
                return self._attribute_of_pytorch_s(name)
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        inner = vars(self).get(_private.CHILDREN, {}).get("module")
        is_own = name == "module" or name in vars(self) or hasattr(type(self), name)
        is_state = isinstance(value, nn.Module | nn.Parameter | nn.Buffer)
        if inner is not None and not is_own and (is_state or hasattr(inner, name)):
            setattr(inner, name, value)
            if isinstance(value, nn.Buffer):
                self._buffer_names += (name,)
        else:
            super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        self.module.register_buffer(name, tensor, persistent)
        self._buffer_names += (name,)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, torch.Tensor]]:
        if recurse:
            return super().named_buffers(prefix, recurse, remove_duplicate)
        found = self.module.named_buffers(prefix, recurse, remove_duplicate)
        return (each for each in found if each[0].rpartition(".")[2] in self._buffer_names)

    def __getitem__(self, key: Any) -> Any:
        return self.module[key]  # type: ignore[index]

    def __len__(self) -> int:
        return len(self.module)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle has no wrapping, so the optimizer's step must look out for it."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        restored_wrappers.add(self)
        optimizer_hooks.install()
        explain_names()

    def __deepcopy__(self, memo: dict[Any, Any]) -> nn.Module:
        duplicate = copy_wrapped(self, self.module, memo)
        if self not in restored_wrappers:
            restored_wrappers.discard(duplicate)
        return duplicate

    def named_modules(
        self, memo: set[nn.Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Module]]:
        memo = set() if memo is None else memo
        for name, module in super().named_modules(memo, prefix, remove_duplicate):
            inner_prefix = f"{prefix}.module" if prefix else "module"
            if name == inner_prefix or name.startswith(inner_prefix + "."):
                rest = name.removeprefix(inner_prefix)
                name = prefix + rest if prefix else rest.removeprefix(".")
            yield name, module
