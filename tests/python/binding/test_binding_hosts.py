"""Hosts of two ranks each: shared memory within them, and Gloo between."""

import contextlib
from unittest import mock

import pytest
import torch.distributed as dist
from test_binding_failures import SCRIPT, free_port, run_together
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.checkpoint import checkpoint
from toy import Net, assert_same_weights, loss_of, pair, sgd, train_both

from shardwright._native import sw
from support import warm
from support.ranks import on_ranks


@pytest.mark.parametrize(("kind", "transport"), [("fully_shard", "pairs"), ("ddp", "pairs")])
@on_ranks(4)
def test_ranks_know_their_host_and_train(kind, transport):
    model, reference = pair(kind)
    world = model._wrappings()[0].world
    assert sw.comm_transport(world) == b"host"
    assert sw.comm_host_count(world) == sw.comm_local_size(world) == 2
    assert sw.comm_local_rank(world) == dist.get_rank() % 2
    train_both(model, reference)


class Changing(Net):
    """It may skip a block, or reach one twice in a backward."""

    order = (0, 1)

    def forward(self, x):
        x = self.first(x)
        for number in self.order:
            x = checkpoint(self.blocks[number], x, use_reentrant=True)
        return self.head(x)


def on_replicas(kind):
    if kind == "ddp":
        return pair(kind, Changing, bucket_cap_mb=0.002)
    return pair(kind, Changing, mesh=init_device_mesh("cpu", (2, 2)))


def uneven_step(model, reference, step, marks):
    """Rank r runs r + 1 backwards without sync, and then two with it. Counts the marked ones."""

    def loss(net, turn, rank):
        net.order = (1,) if turn % 10 == 4 and rank == 1 else (0, 1)
        return loss_of(net, turn, rank)

    rank, earlier = dist.get_rank(), marks.call_count
    for each in (model, reference):
        each.zero_grad()
    for turn in [*range(rank + 1), 4, 5]:
        with model.no_sync() if turn < 4 else contextlib.nullcontext():
            loss(model, 10 * step + turn, rank).backward()
    for other in range(4):
        for turn in [*range(other + 1), 4, 5]:
            (loss(reference, 10 * step + turn, other) / 4).backward()
    for each in (model, reference):
        sgd(each.parameters()).step()
    return marks.call_count - earlier


@pytest.mark.parametrize(("kind", "transport"), [("fully_shard", "pairs"), ("ddp", "pairs")])
@on_ranks(4)
def test_the_last_backward_is_marked_and_no_bit_changes(kind, transport):
    pairs = [on_replicas(kind), on_replicas(kind)]
    pairs[1][0]._wrappings()[0].reducer._can_overlap = False
    with mock.patch.object(sw, "microbatch_mark_last", wraps=sw.microbatch_mark_last) as marks:
        counts = [uneven_step(*each, step, marks) for each in pairs for step in range(3)]
    assert counts == [1, 2, 2, 0, 0, 0]
    assert_same_weights(*pairs[0])
    assert_same_weights(pairs[0][0], pairs[1][0], rtol=0, atol=0)


@pytest.mark.parametrize(("kind", "transport"), [("fully_shard", "pairs"), ("ddp", "pairs")])
@on_ranks(4)
def test_a_unit_may_come_again_in_a_marked_backward(kind, transport):
    def loss(net, step, rank):
        net.order = (0, 1, 1, 1) if step >= 2 and rank == 1 else (0, 1)
        return loss_of(net, step, rank)

    marked, reference = on_replicas(kind)
    train_both(marked, reference, steps=range(4), loss=loss)
    if kind == "ddp":
        unmarked, reference = on_replicas(kind)
        unmarked._wrappings()[0].reducer._can_overlap = False
        train_both(unmarked, reference, steps=range(4), loss=loss)
        assert_same_weights(marked, unmarked, rtol=0, atol=0)


def test_a_dead_rank_is_named_on_every_host():
    """Without torchrun, which would kill the survivors first."""
    shared = {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    variables = [shared | {"RANK": str(rank), "GROUP_RANK": "0122"[rank]} for rank in range(4)]
    results = run_together([[warm.python(), "-c", SCRIPT, "killed"]] * 4, variables)
    for output, status in [results[0], *results[2:]]:
        assert status == 1 and "rank 1 died" in output, output
