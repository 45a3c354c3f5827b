"""Rank 0 evaluates a sharded model while the others wait in a barrier.

torchrun --nproc-per-node 2 evaluate_on_one_rank.py
"""

import torch
import torch.distributed as dist
from ranks import join_ranks
from torch import nn

from shardwright.torch import FullyShardedDataParallel as FSDP

device = join_ranks()
torch.manual_seed(0)
prototypes = torch.randn(10, 784)
model = FSDP(nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)), device_id=device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
torch.manual_seed(1 + dist.get_rank())


def samples(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(10, (count,))
    return (0.2 * prototypes[labels] + torch.randn(count, 784)).to(device), labels.to(device)


for epoch in range(1, 4):
    model.train()
    for _ in range(10):
        images, labels = samples(32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    if dist.get_rank() == 0:
        model.eval()
        with model.summon_full_params(model), torch.no_grad():  # it works without the summon too
            images, labels = samples(1000)
            accuracy = (model(images).argmax(1) == labels).float().mean()
        print(f"epoch {epoch}: accuracy {accuracy:.3f}")
    dist.barrier()
dist.destroy_process_group()
