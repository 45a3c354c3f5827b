"""No argument or setting is passed over where that would change a result."""

import copy
import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp.wrap import CustomPolicy
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.func import functional_call
from toy import (
    WIDTH,
    Block,
    Net,
    assert_close,
    assert_same_weights,
    batch,
    loss_of,
    mean_loss,
    pair,
    sgd,
    train,
    train_both,
    wrap,
)

from shardwright.torch import FullyShardedDataParallel as FSDP
from shardwright.torch import (
    MixedPrecision,
    MixedPrecisionPolicy,
    ShardingStrategy,
    fully_shard,
)
from shardwright.torch._ranks import launcher
from support.ranks import on_ranks


@pytest.mark.parametrize("when", ["before the root", "after the root"])
@on_ranks(2)
def test_a_divide_factor_for_each_block(when):
    reference = Net()
    model = copy.deepcopy(reference)
    for block in model.blocks:
        fully_shard(block)
    if when == "after the root":
        fully_shard(model)
    model.blocks[0].set_gradient_divide_factor(8)
    if when == "before the root":
        fully_shard(model)
    for rest in (2, 0.5):
        for each in (model, reference):
            each.zero_grad()
        loss_of(model, 0, None).backward()
        mean_loss(reference, 0).backward()
        for name, expected in reference.named_parameters():
            factor = {"blocks.0": 8, "blocks.1": 2}.get(name[:8], rest)
            assert_close(model.get_parameter(name).grad.full_tensor(), expected.grad * 2 / factor)
        model.set_gradient_divide_factor(0.5)
    with pytest.raises(NotImplementedError, match="own divide factors"):
        model.token_weight(4)
    with pytest.raises(ValueError, match="above 0"):
        model.set_gradient_divide_factor(0)


@pytest.mark.parametrize("transport", ["messages", "hosts"])
@pytest.mark.parametrize("kept", ["root", "0"])
@on_ranks(2)
def test_reshard_after_forward_holds_for_its_own_module(kept, transport):
    reference = nn.Sequential(nn.Linear(WIDTH, WIDTH), *(Block() for _ in range(5)))
    model = copy.deepcopy(reference)
    for block in model[1:]:
        fully_shard(block)
    if kept == "0":
        fully_shard(model[0], reshard_after_forward=False)
    fully_shard(model, reshard_after_forward=kept != "root")
    model(batch(0))
    engine = model._wrappings()[0].engine
    fetched = {spec.names[0][0] for spec in engine.specs if spec.unit in engine._brackets}
    assert fetched == {"0", "4", "5"}
    train_both(model, reference)
    model.set_reshard_after_forward(True)
    model[2].set_reshard_after_forward(False)
    model(batch(0))
    fetched = {spec.names[0][0] for spec in engine.specs if spec.unit in engine._brackets}
    assert fetched == {"2", "4", "5"}


@pytest.mark.parametrize("shape", [None, (2,), (1, 2)])
@on_ranks(2)
def test_a_parameter_s_mesh_and_placements_make_a_dtensor_that_loads(shape):
    mesh = shape and init_device_mesh("cpu", shape, mesh_dim_names=("copy", "cut")[-len(shape) :])
    model, source = pair("fully_shard", mesh=mesh)[0], Net()
    weight = model.first.weight
    assert weight.placements == (Replicate(), Shard(0))[-weight.device_mesh.ndim :]
    assert mesh is None or weight.device_mesh is mesh
    state = {
        name: distribute_tensor(source.get_parameter(name).data, own.device_mesh, own.placements)
        for name, own in model.named_parameters()
    }
    model.load_state_dict(state, assign=True)
    train_both(model, source)


def backwards(params):
    return list(params)[::-1]


@pytest.mark.parametrize("saved_order", [list, backwards])
@pytest.mark.parametrize("order", [list, backwards])
@pytest.mark.parametrize("way", ["optim_input", "groups", "nothing", "scatter", "named"])
@on_ranks(2)
def test_optimizer_state_reaches_its_parameters(way, order, saved_order):
    model, reference = pair("class")
    ours, theirs = train_both(model, reference, lambda params: sgd(saved_order(params)), [0])
    state = FSDP.full_optim_state_dict(model, ours, rank0_only=False)
    params = order(model.parameters())
    optimizer = sgd(params)
    if way == "scatter":
        mine = state if dist.get_rank() == 0 else state | {"state": {}}
        loaded = FSDP.scatter_full_optim_state_dict(mine, model, iter(params))
    elif way == "named":
        loaded = FSDP.optim_state_dict_to_load(model, optimizer, state, is_named_optimizer=True)
    else:
        given = {"optim_input": params, "groups": [{"params": params}], "nothing": None}[way]
        loaded = FSDP.shard_full_optim_state_dict(state, model, given)
    optimizer.load_state_dict(loaded)
    train(model, optimizer, [1])
    train(reference, theirs, [1], is_reference=True)
    assert_same_weights(model, reference)


@on_ranks(2)
def test_optimizer_groups_that_differ_are_refused():
    model = pair("class")[0]
    groups = [{"params": list(each.parameters())} for each in (model.first, model.head)]
    state = FSDP.full_optim_state_dict(model, sgd(groups))
    with pytest.raises(ValueError, match=r"first\.bias.* of group 0"):
        FSDP.optim_state_dict_to_load(model, sgd(groups[::-1]), state)


@pytest.mark.parametrize("way", ["root", "child", "policy", "fully_shard", "ddp"])
@on_ranks(2)
def test_what_is_a_rank_s_own_stays_so(way):
    net, rank = Net(), dist.get_rank()
    own = net.blocks[0].linear
    own.register_buffer("mark", torch.tensor(float(rank)))
    nn.init.constant_(own.bias, rank)
    if way == "root":
        FSDP(net, ignored_modules=[own], mixed_precision=MixedPrecision(buffer_dtype=torch.half))
    elif way == "child":
        net.blocks = FSDP(net.blocks, ignored_modules=[own])
        FSDP(net)
    elif way == "policy":
        settings = {"ignored_modules": [own]}
        FSDP(net, auto_wrap_policy=CustomPolicy(lambda m: m is net.blocks and settings))
    elif way == "fully_shard":
        fully_shard(net, ignored_params=set(own.parameters()))
    else:
        wrap("ddp", net, init_sync=False, broadcast_buffers=False)
    assert_close(own.mark, torch.tensor(float(rank)))
    assert own.bias[0] == (0 if way == "ddp" else rank)


@on_ranks(2)
def test_a_unit_with_its_own_strategy_stays_on_the_root_s_ranks():
    alone = [dist.new_group([rank]) for rank in range(2)][dist.get_rank()]
    settings = {"sharding_strategy": ShardingStrategy.NO_SHARD}
    reference = Net()
    policy = CustomPolicy(lambda module: isinstance(module, Block) and settings)
    model = FSDP(copy.deepcopy(reference), alone, auto_wrap_policy=policy)
    for each in (model, reference):
        train(each, sgd(each.parameters()), range(2))
    assert_same_weights(model, reference)


@on_ranks(2)
def test_a_placement_on_other_ranks_is_refused():
    alone = DeviceMesh("cpu", [dist.get_rank()], _init_backend=False)
    elsewhere = SimpleNamespace(mesh_info=SimpleNamespace(mesh=alone))
    with pytest.raises(NotImplementedError, match="shard_placement_fn"):
        fully_shard(Net(), shard_placement_fn=lambda _: elsewhere)
    train_both(*pair("fully_shard", shard_placement_fn=lambda _: None), steps=[0])


@on_ranks(2)
def test_classes_that_mixed_precision_leaves_out():
    policy = MixedPrecision(torch.bfloat16, _module_classes_to_ignore=[nn.LayerNorm])
    model, reference = pair("class", Block, mixed_precision=policy)
    x = batch(0).bfloat16()
    hidden = copy.deepcopy(reference.linear).bfloat16()(x).tanh()
    assert torch.equal(model(batch(0)), x + reference.norm(hidden.float()).bfloat16())


@on_ranks(2)
def test_a_child_s_buffer_type_outlasts_the_parent_s():
    net = Net()
    for module in (net.first, net.head):
        module.register_buffer("fine", torch.tensor(1 / 3))
    net.head = FSDP(net.head)
    FSDP(net, mixed_precision=MixedPrecision(buffer_dtype=torch.bfloat16))
    assert (net.first.fine.dtype, net.head.fine.dtype) == (torch.bfloat16, torch.float32)


@on_ranks(2)
def test_wrapping_again_takes_the_new_policy():
    model, reference = pair("fully_shard", units=())
    fully_shard(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    rounded = {name: param.bfloat16() for name, param in reference.named_parameters()}
    assert torch.equal(model(batch(0)), functional_call(reference, rounded, batch(0).bfloat16()))
    assert_close(fully_shard(copy.deepcopy(model))(batch(0)), reference(batch(0)))


MEETING = "MASTER_ADDR=localhost MASTER_PORT=1"
BATCH_SCRIPT = "SLURM_PROCID=0 SLURM_NTASKS=8"
SRUN = "SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1"
MPIRUN = " ".join(
    f"OMPI_COMM_WORLD_{each}" for each in ("RANK=3", "SIZE=6", "LOCAL_RANK=0", "LOCAL_SIZE=3")
)


def launched_with(variables):
    return mock.patch.dict(os.environ, dict(x.split("=") for x in variables.split()), clear=True)


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        (BATCH_SCRIPT, (None, None, None)),
        ("PMI_RANK=0 PMI_SIZE=1 PMIX_RANK=0", (None, None, None)),
        (f"{SRUN} WORLD_SIZE=1", (None, 1, None)),
        (f"{SRUN} SLURM_STEP_TASKS_PER_NODE=2(x3),2", ((5, 8), 1, 2)),
        (f"{SRUN} SLURM_STEP_TASKS_PER_NODE=4(x2) RANK=5 WORLD_SIZE=8", ((5, 8), 1, 4)),
        (f"{SRUN} WORLD_SIZE=8", ((5, 8), 1, None)),
        (f"{SRUN} {MPIRUN}", ((3, 6), 0, 3)),
        (f"{SRUN} RANK=9 WORLD_SIZE=16 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2", ((9, 16), 0, 2)),
    ],
)
def test_launchers(variables, place):
    with (
        launched_with(f"{MEETING} {variables}"),
        mock.patch.object(dist, "init_process_group") as m,
    ):
        launcher.start_process_group()
        joined = m.call_args and (m.call_args.kwargs["rank"], m.call_args.kwargs["world_size"])
        assert (joined, launcher.local_rank(), launcher.ranks_per_host()) == place


@pytest.mark.parametrize(
    ("variables", "message"),
    [(SRUN, "MASTER_ADDR"), (MPIRUN, "MASTER_ADDR"), ("PMIX_RANK=2", "how many ranks")],
)
def test_ranks_that_can_t_meet_don_t_train_alone(variables, message):
    with launched_with(variables), pytest.raises(RuntimeError, match=message):
        wrap("ddp", Net())


def test_hosts_with_unequal_ranks_are_refused():
    variables = f"{SRUN} SLURM_STEP_TASKS_PER_NODE=3(x2),2"
    with launched_with(variables), pytest.raises(ValueError, match="device mesh"):
        launcher.ranks_per_host()
