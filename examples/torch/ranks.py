"""How the examples start. They take a GPU if there is one; DEVICE=cpu or cuda overrides that."""

import os

import torch
import torch.distributed as dist


def join_ranks() -> torch.device:
    """Gives this rank's device."""
    if os.environ.get("DEVICE", "cuda" if torch.cuda.is_available() else "cpu") == "cpu":
        dist.init_process_group("gloo")
        return torch.device("cpu")
    gpu_count = torch.cuda.device_count()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(gpu_count, 1))
    torch.cuda.set_device(device)
    has_own_gpu = int(os.environ["LOCAL_WORLD_SIZE"]) <= gpu_count
    dist.init_process_group("nccl" if has_own_gpu else "gloo")  # NCCL refuses a shared GPU
    return device
