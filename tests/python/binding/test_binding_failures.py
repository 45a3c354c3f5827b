"""Ranks that go wrong get an error that names them, and never hang or drift in silence."""

import os
import signal
import socket
import subprocess
import threading

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from toy import Net, assert_same_weights, every_kind, loss_of, pair, sgd, train, train_both, wrap

from shardwright.torch import Error, MixedPrecision, ShardingStrategy, fully_shard
from support import warm
from support.ranks import TIMEOUT_S, environment, on_ranks, torchrun

both_transports = pytest.mark.parametrize("transport", ["mapped", "hosts"])


@pytest.mark.parametrize(("kind", "transport"), [("ddp", "mapped"), ("fully_shard", "hosts")])
@on_ranks(2, ends_communicator=True)
def test_a_dropped_batch(kind, transport):
    model, _ = pair(kind)
    optimizer = sgd(model.parameters())
    train(model, optimizer, range(3))
    if dist.get_rank() == 0:
        message = r"rank 0 in sw_gradients_finish waits for rank 1 in torch\.distributed\.barrier"
        with pytest.raises(RuntimeError, match=message):
            train(model, optimizer, [3])
    dist.barrier()


@on_ranks(2, ends_communicator=True)
def test_a_gradient_read_by_one_rank_says_what_to_do():
    model, _ = pair("class")
    loss_of(model, 0, None).backward()
    with pytest.raises(Error, match="Compute it on all ranks") as caught:
        (model.first if dist.get_rank() == 0 else model.head).weight.grad.norm()
    assert "norm of the gradient of first.weight" in str(caught.value)


@on_ranks(2, ends_communicator=True)
def test_a_write_by_one_rank():
    model, _ = pair("class")
    with pytest.raises(Error, match=r"deadlock.*sw_edit_begin"):
        model.first.weight.data.zero_() if dist.get_rank() == 0 else train(
            model, sgd(model.parameters()), [0]
        )


@on_ranks(2, ends_communicator=True)
def test_learning_rates_that_differ():
    model, _ = pair("class")
    optimizer = torch.optim.SGD(model.parameters(), 0.1 * (1 + dist.get_rank()))
    with pytest.raises(Error, match=r"SGD is lr 0\.1 .* on rank 0 but lr 0\.2 .* on rank 1"):
        train(model, optimizer, [0])


@on_ranks(2, ends_communicator=True)
def test_a_replica_that_drifts():
    model, _ = pair("ddp")
    model.head.bias.data += dist.get_rank()
    with pytest.raises(Error, match=r"head\.bias"):
        train(model, sgd(model.parameters()), range(2))


@every_kind
@on_ranks(2, ends_communicator=True)
def test_models_that_differ(kind):
    with pytest.raises(Error, match=r"weight.*rank 0.*rank 1"):
        wrap(kind, nn.Linear(3, 4 + dist.get_rank()))


@on_ranks(2, ends_communicator=True)
def test_a_backward_that_failed_half_way():
    model, _ = pair("class")
    hook = model.first.weight.register_hook(lambda grad: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss_of(model, 0, None).backward()
    hook.remove()
    with pytest.raises(RuntimeError, match="an earlier backward failed half-way"):
        train(model, sgd(model.parameters()), [1])


@both_transports
@on_ranks(2, ends_communicator=True)
def test_ctrl_c_while_waiting(transport):
    model, _ = pair("class")
    if dist.get_rank() == 0:
        # torchrun's ranks may have inherited SIGINT as ignored.
        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            model.token_weight(1)
        signal.signal(signal.SIGINT, earlier)
    dist.barrier(async_op=True).wait()
    with pytest.raises(Error, match="interrupted"):
        for _ in range(2):  # rank 0 had sent its part of the first
            model.token_weight(1)


@on_ranks(2)
def test_arguments_that_can_t_be_honoured():
    for kind, options, message in [
        ("class", {"mixed_precision": MixedPrecision(keep_low_precision_grads=True)}, "fp32"),
        ("class", {"sharding_strategy": "full"}, "must be a ShardingStrategy"),
        ("class", {"device_mesh": init_device_mesh("cpu", (1, 2))}, "1 dimension"),
        ("class", {"sharding_strategy": ShardingStrategy.HYBRID_SHARD, "process_group": 1}, "pair"),
        ("ddp", {"device_ids": [0, 1]}, "one rank for each device"),
        ("fully_shard", {"dp_mesh_dims": "dp"}, "dp_mesh_dims"),
    ]:
        with pytest.raises((NotImplementedError, TypeError, ValueError), match=message):
            wrap(kind, Net(), **options)
    with pytest.raises(NotImplementedError, match="communication hooks"):
        wrap("ddp", Net()).register_comm_hook(None, print)
    with pytest.raises(ValueError, match="lazy module"):
        fully_shard(nn.LazyLinear(3))


@every_kind
@on_ranks(2)
def test_a_step_that_raised_is_over(kind):
    model, reference = pair(kind)
    with pytest.raises(ZeroDivisionError):
        sgd(model.parameters()).step(lambda: 1 / 0)
    for each in (model, reference):
        nn.init.ones_(each.head.bias)
    if dist.get_rank() == 0:
        assert_same_weights(model, reference)
    dist.barrier()
    train_both(model, reference)


SCRIPT = """
import os, signal, sys, time, torch
from toy import Net, sgd, train, wrap
torch.manual_seed(0)
model = wrap("class", Net())  # it starts the process group
rank = torch.distributed.get_rank()
train(model, sgd(model.parameters()), range(2))
if sys.argv[1] == "early":
    torch.distributed.destroy_process_group()
    if rank == 0:
        time.sleep(1)
        print("saved", len(model.state_dict()))
    sys.exit()
if rank == 1:
    os.kill(os.getpid(), signal.SIGKILL) if sys.argv[1] == "killed" else 1 / 0
train(model, sgd(model.parameters()), range(2))
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_together(commands, variables):
    processes = [
        subprocess.Popen(
            command,
            env=environment() | extra,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for command, extra in zip(commands, variables, strict=True)
    ]
    return [(each.communicate(timeout=TIMEOUT_S)[0], each.returncode) for each in processes]


@pytest.mark.parametrize(
    ("fate", "hosts", "message"),
    [
        ("killed", "00", "rank 1 died"),
        ("killed", "01", "rank 1 died"),
        ("raises", "00", "rank 1 failed: ZeroDivisionError"),
    ],
)
def test_a_rank_that_ends(fate, hosts, message):
    """Without torchrun, which would kill the survivor first."""
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    variables = [
        shared | {"RANK": str(rank), "GROUP_RANK": host} for rank, host in enumerate(hosts)
    ]
    (output, status), _ = run_together([[warm.python(), "-c", SCRIPT, fate]] * 2, variables)
    assert status == 1 and message in output, output


SPAWNING = """
import sys, torch, torch.distributed as dist
from toy import Net, wrap
def work(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    model = wrap("class", Net())
    dist.recv(torch.zeros(1), 1) if rank == 0 else 1 / 0
ranks = torch.multiprocessing.start_processes(work, nprocs=2, join=False, start_method="fork")
ranks.processes[1].join(60)
print("status", ranks.processes[1].exitcode)
for process in ranks.processes:
    process.kill()
"""


def test_a_spawned_rank_that_raises_waits_for_nobody(tmp_path):
    [(output, _)] = run_together([[warm.python(), "-c", SPAWNING, tmp_path / "store"]], [{}])
    assert "status 1" in output, output


def test_a_node_that_is_done_serves_the_one_that_saves(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    options = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    nodes = [torchrun(1, script, "early", options=[*options, f"--node-rank={i}"]) for i in (0, 1)]
    results = run_together(nodes, [{}, {}])
    assert [status for _, status in results] == [0, 0], results
    assert "saved 12" in results[0][0]


@every_kind
def test_no_process_group_is_a_world_of_one(kind):
    model, reference = pair(kind)
    for each in (model, reference):
        optimizer = sgd(each.parameters())
        for step in range(2):
            loss_of(each, step, 0).backward()
            optimizer.step()
    assert not dist.is_initialized()
    torch.testing.assert_close(model.state_dict(), reference.state_dict())
