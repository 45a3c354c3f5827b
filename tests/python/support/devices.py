"""Where the binding's tests run, by SW_TEST_DEVICE.

"cpu" is the default, and "cuda" takes real GPUs. With "emulated" the engine runs its CUDA and NCCL
code on the doubles in tests/cuda, but PyTorch's tensors stay on the CPU, and torch.cuda is faked.
"""

import contextlib
import os

import pytest
import torch
import torch.distributed as dist

from support.command import BUILD

KIND = os.environ.get("SW_TEST_DEVICE", "cpu")
DEVICE = "cuda" if KIND == "cuda" else "cpu"
EMULATION = BUILD / "tests/cuda/engine"
# For a test that makes all its tensors through toy.py, or on DEVICE.
any_device = pytest.mark.any_device


def environment():
    if KIND != "emulated":
        return {"DEVICE": DEVICE}  # for the examples
    return {
        "DEVICE": DEVICE,
        "SHARDWRIGHT_BUILD": str(EMULATION),
        "SHARDWRIGHT_NCCL": str(EMULATION / "libnccl_double.so"),
        "SW_EMULATION_UNGUARDED": "1",
        "CUDA_VISIBLE_DEVICES": "0,1,2,3",
    }


def has_a_gpu_each():
    return KIND == "emulated" or torch.cuda.device_count() >= int(os.environ["WORLD_SIZE"])


def join_ranks():
    """With nccl alone, unless ranks share a GPU, which it refuses."""
    if KIND == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    if KIND == "emulated":
        _emulate()
    dist.init_process_group("nccl" if KIND == "cuda" and has_a_gpu_each() else "gloo")


def _emulate():
    import ctypes

    from shardwright.torch._ranks import gpu, world

    class HostGpu(gpu.Gpu):
        def settings(self):
            return super().settings() | {"device_index": -1}

        def _pinned_like(self, flat):
            return torch.empty_like(flat)

    # A rank's BUILD is the emulation, in which the double of NCCL finds that of the runtime.
    ctypes.CDLL(str(BUILD / "libshardwright.so"), ctypes.RTLD_GLOBAL)
    world.gpu_for = HostGpu
    torch._C._cuda_getCurrentRawStream = lambda index: 0
    torch.cuda.default_stream = lambda device: "the default stream"
    torch.cuda.stream = contextlib.nullcontext
    torch.Tensor.record_stream = lambda tensor, stream: None
