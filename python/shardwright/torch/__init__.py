"""FSDP and DDP for PyTorch, on the shardwright engine. See docs/pytorch.md."""

from shardwright.torch import _version  # noqa: F401

# isort: split
from torch.distributed.fsdp import (
    BackwardPrefetch,
    CPUOffload,
    CPUOffloadPolicy,
    FullOptimStateDictConfig,
    FullStateDictConfig,
    MixedPrecision,
    MixedPrecisionPolicy,
    OffloadPolicy,
    OptimStateKeyType,
    ShardingStrategy,
    StateDictType,
)

from shardwright._native import Error
from shardwright.torch import _released_pickles
from shardwright.torch._checkpoint.pretrained import load_pretrained
from shardwright.torch._checkpoint.saving import load_checkpoint, save_checkpoint
from shardwright.torch._integrations.enabling import enable, serve_libraries
from shardwright.torch._optim.ema import EMA
from shardwright.torch._optim.fused import FusedAdam, FusedLAMB
from shardwright.torch._optim.scaler import GradScaler
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._wrappers.ddp import DistributedDataParallel
from shardwright.torch._wrappers.fsdp import FullyShardedDataParallel
from shardwright.torch._wrappers.fully_shard import (
    FSDPModule,
    fully_shard,
    register_fsdp_forward_method,
)

__all__ = [
    "EMA",
    "BackwardPrefetch",
    "CPUOffload",
    "CPUOffloadPolicy",
    "DistributedDataParallel",
    "Error",
    "FSDPModule",
    "FullOptimStateDictConfig",
    "FullStateDictConfig",
    "FullyShardedDataParallel",
    "FusedAdam",
    "FusedLAMB",
    "GradScaler",
    "MixedPrecision",
    "MixedPrecisionPolicy",
    "OffloadPolicy",
    "OptimStateKeyType",
    "ShardedTensor",
    "ShardingStrategy",
    "StateDictType",
    "enable",
    "fully_shard",
    "load_checkpoint",
    "load_pretrained",
    "register_fsdp_forward_method",
    "save_checkpoint",
]

_released_pickles.install()
serve_libraries()
