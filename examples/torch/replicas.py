"""Replicas start equal under HYBRID_SHARD, though every rank has a seed of its own.

torchrun --nproc-per-node 4 replicas.py     # a 2x2 mesh; 8 ranks make it 2x4
"""

import sys

import torch
import torch.distributed as dist
from ranks import join_ranks
from torch import nn
from torch.distributed.device_mesh import init_device_mesh

from shardwright.torch import FullyShardedDataParallel as FSDP
from shardwright.torch import ShardingStrategy


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net1, self.net2 = nn.Linear(64, 64), nn.Linear(64, 8)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.net2(self.net1(inputs).relu())
        return outputs


device = join_ranks()
shape = (2, dist.get_world_size() // 2)
mesh = init_device_mesh(device.type, shape, mesh_dim_names=("replicate", "shard"))
torch.manual_seed(dist.get_rank())
model = FSDP(Model(), device_mesh=mesh, sharding_strategy=ShardingStrategy.HYBRID_SHARD)

with FSDP.summon_full_params(model, with_grads=True):
    sys.stdout.write(f"rank {dist.get_rank()}: sum {model.net1.weight.data.sum():.6f}\n")
model.check_replicas()
dist.destroy_process_group()
