"""Moves the steps of _apply_optimizer_in_backward() to where the gradient has been averaged."""

from collections.abc import Iterable

import torch

from shardwright.torch import _private
from shardwright.torch._units.wrapping import wrapping_of

_IS_POSTPONED = "_shardwright_steps_after_backward"


def _step(param: torch.Tensor) -> None:
    wrapping = wrapping_of(param)
    if wrapping is None or not wrapping.reducer.has_unsynchronised:
        for optimizer in _private.optimizers_in_backward(param):
            optimizer.step()
        if _private.clears_gradients_in_backward():
            param.grad = None


def postpone_steps(params: Iterable[torch.Tensor]) -> None:
    for param in params:
        if _private.optimizers_in_backward(param):
            _private.unhook_optimizers_in_backward(param)
            if _IS_POSTPONED not in vars(param):
                vars(param)[_IS_POSTPONED] = True
                param.register_post_accumulate_grad_hook(_step)  # type: ignore[no-untyped-call]
