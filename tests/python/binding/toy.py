"""A small model, its wrappings, and one unwrapped process that takes all the ranks' batches."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

from shardwright.torch import DistributedDataParallel, FullyShardedDataParallel, fully_shard
from support.devices import DEVICE
from support.ranks import TRANSPORTS

# Shards are cut at 256 elements, so at this width both ranks own parts of a matrix.
WIDTH = 24
sharded = pytest.mark.parametrize("kind", ["class", "fully_shard"])
every_kind = pytest.mark.parametrize("kind", ["class", "fully_shard", "ddp"])
every_transport = pytest.mark.parametrize("transport", TRANSPORTS)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x):
        return x + self.norm(torch.tanh(self.linear(x)))


class Net(nn.Module):
    def __init__(self, block=Block):
        super().__init__()
        self.first = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.Sequential(block(), block())
        self.head = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.head(self.blocks(self.first(x)))


def wrap(kind, model, units=(Block,), **options):
    if kind == "ddp":
        return DistributedDataParallel(model, **options)
    if kind == "class":
        return FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy(units), **options)
    for module in reversed(list(model.modules())):
        if isinstance(module, units) and module is not model:
            fully_shard(module, **options)
    return fully_shard(model, **options)


def pair(kind, make=Net, seed=0, **options):
    """A wrapped model and its unwrapped twin."""
    torch.manual_seed(seed)
    model = make().to(DEVICE)
    reference = copy.deepcopy(model)
    return wrap(kind, model, **options), reference


def batch(step, rank=None):
    rank = dist.get_rank() if rank is None else rank
    generator = torch.Generator().manual_seed(1000 * step + rank)
    return torch.randn(4, WIDTH, generator=generator).to(DEVICE)


def loss_of(model, step, rank):
    return (model(batch(step, rank)).float() - 1).square().mean()


def mean_loss(model, step, loss=loss_of, ranks=None):
    ranks = range(dist.get_world_size()) if ranks is None else ranks
    return sum(loss(model, step, rank) for rank in ranks) / len(ranks)


def sgd(params):
    return torch.optim.SGD(params, lr=0.1, momentum=0.9, weight_decay=0.01)


def train(model, optimizer, steps, loss=loss_of, is_reference=False, before_step=None):
    for step in steps:
        optimizer.zero_grad()
        value = mean_loss(model, step, loss) if is_reference else loss(model, step, dist.get_rank())
        value.backward()
        if before_step:
            before_step(model)
        optimizer.step()


def train_both(model, reference, make_optimizer=sgd, steps=range(3), **options):
    """Checks the weights, and returns both optimizers."""
    optimizers = make_optimizer(model.parameters()), make_optimizer(reference.parameters())
    train(model, optimizers[0], steps, **options)
    train(reference, optimizers[1], steps, is_reference=True, **options)
    assert_same_weights(model, reference)
    return optimizers


def assert_close(ours, theirs, **tolerances):
    torch.testing.assert_close(ours, theirs, **({"rtol": 1e-5, "atol": 2e-6} | tolerances))


def assert_same_weights(model, reference, **tolerances):
    assert_close(dict(model.state_dict()), dict(reference.state_dict()), **tolerances)


def assert_same_on_all_ranks(tensor):
    everyone = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(everyone, tensor)
    assert all(torch.equal(other, tensor) for other in everyone)
