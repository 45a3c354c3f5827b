"""Refuses a step from gradients that have not been averaged."""

import weakref
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import nn

from shardwright.torch._tensor.sharded import raw_grad
from shardwright.torch._units.wrapping import is_loose, strays, watching, wrappings_of

restored_wrappers: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()  # from a pickle


def check_before_step(params: Iterable[torch.Tensor]) -> None:
    """That these gradients were averaged, whichever way the script reached their parameters."""
    trained = [param for param in params if raw_grad(param) is not None]
    for wrapping in wrappings_of(trained):
        if wrapping.world.size > 1:
            wrapping.check_hooks()
    loose = {id(param) for param in trained if is_loose(param)}
    for wrapping in list(watching) if loose else ():
        wrapping.check_parameters(among=loose)
    for wrapper in list(restored_wrappers) if loose else ():
        is_unwrapped = all(map(is_loose, wrapper.parameters()))
        is_stepped = is_unwrapped and any(id(each) in loose for _, _, each in strays(wrapper, ()))
        if is_stepped and dist.is_initialized() and dist.get_world_size() > 1:
            raise RuntimeError(
                f"this {type(wrapper).__name__} was unpickled, so its gradients have not been "
                "averaged; wrap its .module again"
            )
