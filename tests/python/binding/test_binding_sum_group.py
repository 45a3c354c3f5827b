"""The gradient is added up in the order that `sum_group` names, bit for bit."""

import functools
import tempfile

import pytest
import torch
from torch import nn
from toy import every_kind, wrap

from shardwright.torch import FusedAdam, fully_shard, load_checkpoint, save_checkpoint
from support.devices import DEVICE
from support.ranks import on_ranks

RANKS, BACKWARDS, SIZE = 4, 2, 2000


def term(index):
    return torch.randn(SIZE, generator=torch.Generator().manual_seed(index)).to(DEVICE)


def in_groups(terms, size):
    groups = [functools.reduce(torch.add, terms[i : i + size]) for i in range(0, len(terms), size)]
    return functools.reduce(torch.add, groups)


class Dot(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(SIZE, device=DEVICE))

    def forward(self, x):
        return (self.weight * x).sum()


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("kind", ["class", "fully_shard"])
@pytest.mark.parametrize("transport", ["pairs"])
@on_ranks(RANKS)
def test_the_order_of_the_sum(kind, transport, size):
    model = wrap(kind, Dot(), sum_group=size)
    with model.no_sync():
        for turn in range(BACKWARDS):
            model(term(turn * RANKS + torch.distributed.get_rank())).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    terms = [term(index) for index in range(RANKS * BACKWARDS)]
    assert not torch.equal(in_groups(terms, size), in_groups(terms, size + 1))
    assert torch.equal(model.state_dict()["weight"], -in_groups(terms, size) / RANKS)


@every_kind
@on_ranks(RANKS)
def test_a_wrong_sum_group_is_named(kind):
    with pytest.raises(ValueError, match="sum_group must be"):
        wrap(kind, Dot(), sum_group=0)


@on_ranks(RANKS)
def test_a_tree_has_one_sum_group():
    model = nn.Sequential(fully_shard(Dot(), sum_group=2), Dot())
    with pytest.raises(ValueError, match="need one sum_group"):
        fully_shard(model, sum_group="auto")


@pytest.mark.parametrize("kind", ["fully_shard", "ddp"])
@pytest.mark.parametrize("make_optimizer", [torch.optim.Adam, FusedAdam])
@on_ranks(RANKS)
def test_a_resume_keeps_the_sum_group(kind, make_optimizer):
    def start(**options):
        model = wrap(kind, Dot(), **options)
        return model, make_optimizer(model.parameters(), lr=0.1)

    def step(model, optimizer, number):
        optimizer.zero_grad()
        model(term(number * RANKS + torch.distributed.get_rank())).backward()
        optimizer.step()
        return model.state_dict()["weight"].clone()

    unbroken, resumed, overridden = start(sum_group=2), start(), start(sum_group=1)
    step(*unbroken, 0)
    with tempfile.TemporaryDirectory() as own:
        folder = [f"{own}/saved"]
        torch.distributed.broadcast_object_list(folder)
        save_checkpoint(*folder, *unbroken)
        load_checkpoint(*folder, *resumed)
        with pytest.warns(UserWarning, match="sum group is 2, so with sum_group=1 the bits"):
            load_checkpoint(*folder, *overridden)
        torch.distributed.barrier()
    expected = step(*unbroken, 1)
    assert torch.equal(step(*resumed, 1), expected)
    assert not torch.equal(step(*overridden, 1), expected)
