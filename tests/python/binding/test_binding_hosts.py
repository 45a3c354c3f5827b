"""Hosts of two ranks each: shared memory within them, and Gloo between."""

import sys

import pytest
import torch.distributed as dist
from test_binding_failures import SCRIPT, free_port, run_together
from toy import pair, train_both

from shardwright._native import _library, sw
from support.ranks import on_ranks


@pytest.mark.parametrize(("kind", "transport"), [("fully_shard", "pairs"), ("ddp", "pairs")])
@on_ranks(4)
def test_ranks_know_their_host_and_train(kind, transport):
    model, reference = pair(kind)
    world = model._wrappings()[0].world
    assert sw.comm_transport(world) == b"host"
    assert _library().sw_comm_host_count(world) == _library().sw_comm_local_size(world) == 2
    assert _library().sw_comm_local_rank(world) == dist.get_rank() % 2
    train_both(model, reference)


def test_a_dead_rank_is_named_on_every_host():
    """Without torchrun, which would kill the survivors first."""
    shared = {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    variables = [shared | {"RANK": str(rank), "GROUP_RANK": "0122"[rank]} for rank in range(4)]
    results = run_together([[sys.executable, "-c", SCRIPT, "killed"]] * 4, variables)
    for output, status in [results[0], *results[2:]]:
        assert status == 1 and "rank 1 died" in output, output
