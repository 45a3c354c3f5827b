"""A hand-written moving average of sharded weights, with no summon, gather or barrier.

torchrun --nproc-per-node 2 ema.py
"""

import torch
import torch.distributed as dist
from ranks import join_ranks
from torch import nn

from shardwright.torch import FullyShardedDataParallel as FSDP


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1)).to(device)


device = join_ranks()
model, average = FSDP(make_model()), FSDP(make_model().requires_grad_(False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

data = torch.Generator().manual_seed(dist.get_rank())
held_out = torch.randn(256, 32, generator=torch.Generator().manual_seed(99)).to(device)
for step in range(1, 61):
    inputs = torch.randn(16, 32, generator=data).to(device)
    nn.functional.mse_loss(model(inputs), inputs[:, :1]).backward()
    optimizer.step()
    optimizer.zero_grad()

    with torch.no_grad():
        weights = dict(model.named_parameters())
        for name, averaged in average.named_parameters():
            averaged.copy_(0.9 * averaged + 0.1 * weights[name])  # each rank, its own shard
        if step % 20 == 0 and dist.get_rank() == 0:
            loss = nn.functional.mse_loss(average(held_out), held_out[:, :1])
            print(f"step {step}: the average's loss is {loss:.4f}")
dist.destroy_process_group()
