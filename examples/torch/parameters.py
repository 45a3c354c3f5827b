"""A module lists its own parameters, and builds its optimizer from them, after it was sharded.

torchrun --nproc-per-node 2 parameters.py
"""

import torch
import torch.distributed as dist
from ranks import join_ranks
from torch import nn

from shardwright.torch import fully_shard


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(32, 64), nn.Linear(64, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.output(self.hidden(inputs).relu())
        return outputs

    def make_optimizer(self) -> torch.optim.Optimizer:
        matrices = [param for param in self.parameters() if param.dim() == 2]
        others = [param for param in self.parameters() if param.dim() < 2]
        groups = [{"params": matrices}, {"params": others, "weight_decay": 0.0}]
        return torch.optim.AdamW(groups, lr=0.01)


device = join_ranks()
model = Model().to(device)
fully_shard(model.hidden)
fully_shard(model)
optimizer = model.make_optimizer()

torch.manual_seed(dist.get_rank())
for _ in range(40):
    inputs = torch.randn(16, 32).to(device)
    loss = nn.functional.mse_loss(model(inputs), inputs[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

if dist.get_rank() == 0:
    for name, param in model.named_parameters():
        print(f"{name}: shape {list(param.shape)}, norm {param.norm():.3f}")
    print(f"last loss {loss:.4f}")
dist.destroy_process_group()
