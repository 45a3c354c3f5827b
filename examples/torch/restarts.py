"""Goes on from the newest checkpoint whenever torchrun starts the ranks again.

export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1  # or new ranks may find the old ones' addresses
torchrun --standalone --nproc-per-node 2 --max-restarts 3 restarts.py FOLDER
"""

import sys

import torch
import torch.distributed as dist
from ranks import join_ranks
from torch import nn

from shardwright.torch import FullyShardedDataParallel as FSDP
from shardwright.torch import load_checkpoint, save_checkpoint

folder, device = sys.argv[1], join_ranks()
torch.manual_seed(0)
model = FSDP(nn.Sequential(nn.Linear(32, 64), nn.Dropout(0.1), nn.Linear(64, 1)).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
try:
    done = load_checkpoint(folder, model, optimizer)["step"]
except FileNotFoundError:
    done = 0
if dist.get_rank() == 0:
    print(f"starting after step {done}", flush=True)

for step in range(done + 1, 31):
    data = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(16, 32, generator=data).to(device)
    nn.functional.mse_loss(model(inputs), inputs[:, :1]).backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 10 == 0:
        save_checkpoint(f"{folder}/step-{step}", model, optimizer, extra={"step": step}, keep=2)
dist.destroy_process_group()
