"""Which device a wrapped model lives on, and moving things there."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from shardwright.torch import _private
from shardwright.torch._ranks.launcher import local_rank

CPU = torch.device("cpu")


def _own_gpu() -> int:
    """The script's current GPU, or if it has chosen none, that of the local rank."""
    rank = None if torch.cuda.is_initialized() else local_rank()  # type: ignore[no-untyped-call]
    if rank is not None:
        torch.cuda.set_device(rank % max(torch.cuda.device_count(), 1))
    return torch.cuda.current_device()


def _resolved(wanted: Any) -> torch.device:
    device = torch.device("cuda", wanted) if isinstance(wanted, int) else torch.device(wanted)
    if device.type == "cpu":
        return CPU
    if device.type != "cuda":
        raise NotImplementedError(f"shardwright runs on the CPU and on CUDA, not on {device}")
    return device if device.index is not None else torch.device("cuda", _own_gpu())


def _group_lacks_cpu() -> bool:
    if not dist.is_initialized():
        return False
    kinds = {each.type for each in _private.default_group_devices()}
    return "cuda" in kinds and "cpu" not in kinds


def choose_device(
    params: Iterable[torch.Tensor], wanted: Any = None, device_mesh: Any = None
) -> torch.device:
    """The first that names one: the argument, the parameters' GPU, the mesh, or a process group
    that has only the nccl backend. Otherwise the CPU."""
    if wanted is not None:
        return _resolved(wanted)
    found = {param.device for param in params if param.device.type not in ("cpu", "meta")}
    if len(found) > 1:
        names = " and ".join(sorted(map(str, found)))
        raise NotImplementedError(f"the model is on {names}; start one rank for each GPU")
    if found:
        return _resolved(found.pop())
    if device_mesh is not None:
        return _resolved(device_mesh.device_type)
    return _resolved("cuda") if _group_lacks_cpu() else CPU


def parameters_in(module: Any, ignored: Iterable[torch.Tensor] = ()) -> list[torch.Tensor]:
    """None unless it is a module, which wrapping will refuse."""
    ignored_ids = {id(param) for param in ignored}
    params = module.parameters() if isinstance(module, nn.Module) else ()
    return [param for param in params if id(param) not in ignored_ids]


def move_in_place(tensors: Iterable[torch.Tensor], device: torch.device) -> None:
    for tensor in tensors:
        if tensor.device != device and not tensor.is_meta:
            tensor.data = tensor.data.to(device)
            if tensor.grad is not None:
                tensor.grad.data = tensor.grad.data.to(device)


def moved(value: Any, device: torch.device) -> Any:
    """With all the tensors in it."""
    return _private.apply_to_tensors(lambda tensor: tensor.to(device), value)
