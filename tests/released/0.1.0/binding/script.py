"""A user's script. Under torchrun it saves each case in the folder that it is given, and then the
result of going on. It draws no random numbers, and its batches divide among 2 or 3 ranks."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn

import shardwright.torch as sw

CASES = {
    "fsdp-adamw": (sw.FullyShardedDataParallel, torch.optim.AdamW, {}),
    "ddp-sgd": (sw.DistributedDataParallel, torch.optim.SGD, {"momentum": 0.9}),
    "fully-shard-fused-adam": (sw.fully_shard, sw.FusedAdam, {"weight_decay": 0.1}),
    "fsdp-fused-lamb": (sw.FullyShardedDataParallel, sw.FusedLAMB, {}),
}
SAVED_STEP, LAST_STEP = 2, 5
EXTRA = {"epoch": 3, "best": float("inf"), 5: (torch.arange(3), None), "$": "text"}


def wave(shape, phase):
    return torch.arange(shape.numel(), dtype=torch.float64).add(phase).square().sin().view(shape)


class Net(nn.Module):
    """With a matrix that the ranks share out, a tied one, a frozen bias, a scalar and a buffer."""

    def __init__(self, phase):
        super().__init__()
        self.first, self.again, self.last = nn.Linear(16, 20), nn.Linear(16, 20), nn.Linear(20, 2)
        self.again.weight = self.first.weight
        self.again.bias.requires_grad_(False)
        self.gain = nn.Parameter(torch.empty(()))
        self.register_buffer("calls", torch.tensor(0))
        with torch.no_grad():
            for number, param in enumerate(self.parameters()):
                param.copy_(0.3 * wave(param.shape, phase + number))

    def forward(self, x):
        self.calls += 1
        return self.last(self.first(x).tanh() + self.gain * self.again(x).sin()) + self.calls / 10


class Run:
    def __init__(self, case, phase):
        wrap, optimizer, options = CASES[case]
        self.model = wrap(Net(phase))
        trained = [param for param in self.model.parameters() if param.requires_grad]
        groups = [
            {"params": [param for param in trained if param.dim() > 1]},
            {"params": [param for param in trained if param.dim() <= 1], "lr": 0.02},
        ]
        self.optimizer = optimizer(groups, lr=0.05, **options)
        self.ema = sw.EMA(self.model, 0.7)
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [1, 3], 0.5)
        self.scaler = sw.GradScaler("cpu", init_scale=8, growth_interval=2)
        self.parts = {"ema": self.ema, "scheduler": self.scheduler, "scaler": self.scaler}

    def train(self, steps):
        for step in steps:
            batch = wave(torch.Size([6, 18]), 1000 + 200 * step).float()
            x, y = batch.chunk(dist.get_world_size())[dist.get_rank()].split(16, dim=1)
            self.optimizer.zero_grad()
            self.scaler.scale(nn.functional.mse_loss(self.model(x), y)).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.scheduler.step()
            self.ema.update()

    def finish(self):
        self.train(range(SAVED_STEP, LAST_STEP))
        result = {"scale": torch.tensor(self.scaler.get_scale())}
        for part, module in [("model", self.model), ("ema", self.ema.module)]:
            for name, value in module.state_dict().items():
                whole = value.full_tensor() if isinstance(value, sw.ShardedTensor) else value
                result[f"{part}.{name}"] = whole.clone()
        return result


def save(case, folder):
    run = Run(case, phase=1)
    run.train(range(SAVED_STEP))
    sw.save_checkpoint(folder / "checkpoint", run.model, run.optimizer, **run.parts, extra=EXTRA)
    result = run.finish()
    if dist.get_rank() == 0:
        save_file(result, folder / "expected.safetensors")


def resume(case, folder):
    """Gives the `extra` that was saved, and the result."""
    run = Run(case, phase=50)
    extra = sw.load_checkpoint(folder / "checkpoint", run.model, run.optimizer, **run.parts)
    return extra, run.finish()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for each in CASES:
        save(each, Path(sys.argv[1], each))
    dist.destroy_process_group()
