"""Weights and optimizer state in and out, and models that start on the meta device."""

import copy
import io
from unittest import mock

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint import state_dict as helpers
from toy import (
    Net,
    assert_close,
    assert_same_weights,
    batch,
    every_kind,
    every_transport,
    pair,
    sgd,
    sharded,
    train,
    train_both,
    wrap,
)

from shardwright.torch import FullStateDictConfig, ShardedTensor, StateDictType
from shardwright.torch import FullyShardedDataParallel as FSDP
from shardwright.torch._engine.shards import Shards
from support.ranks import on_ranks


def through_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@every_transport
@every_kind
@on_ranks(2)
def test_rank_0_saves_alone(kind, transport):
    model, reference = pair(kind)
    train_both(model, reference)
    if dist.get_rank() == 0:
        loaded = through_file(model.state_dict())
        assert all(type(value) is torch.Tensor for value in loaded.values())
        assert_close(loaded, reference.state_dict())
        stored = safetensors.torch.load(safetensors.torch.save(model.state_dict()))
        assert_close(stored, dict(reference.state_dict()))
    dist.barrier()
    train_both(model, reference)


@every_kind
@pytest.mark.parametrize("assign", [False, True])
@on_ranks(2)
def test_ordinary_weights_load_into_a_wrapped_model(kind, assign):
    model, reference = pair(kind)[0], Net()
    model(batch(0))
    model.load_state_dict(copy.deepcopy(reference.state_dict()), assign=assign)
    train_both(model, reference)
    with pytest.raises(RuntimeError, match=r'Missing key.*"head\.bias"'):
        model.load_state_dict(dict(list(reference.state_dict().items())[:-1]))


@on_ranks(2)
def test_ddp_loads_the_names_that_pytorch_s_saves():
    model, reference = pair("ddp")[0], Net()
    model.load_state_dict(nn.parallel.DistributedDataParallel(reference).state_dict())
    assert_same_weights(model, reference)


@on_ranks(2)
def test_state_dict_types():
    model, reference = pair("class")
    config = FullStateDictConfig(offload_to_cpu=True, rank0_only=True)
    with FSDP.state_dict_type(model, StateDictType.FULL_STATE_DICT, config):
        state = model.state_dict()
    assert all(type(value) is torch.Tensor for value in state.values())
    assert_close(dict(state), dict(reference.state_dict()) if dist.get_rank() == 0 else {})
    assert_same_weights(model, reference)
    with pytest.raises(NotImplementedError, match="save_checkpoint"):
        FSDP.set_state_dict_type(model, StateDictType.LOCAL_STATE_DICT)


def adam(params):
    params = list(params)
    groups = [{"params": params[1::2], "lr": 0.02}, {"params": params[::2]}]
    return torch.optim.AdamW(groups, 0.01, eps=1e-3)


@sharded
@pytest.mark.parametrize("way", ["named", "rank 0 only", "own", "unwrapped", "pytorch's helpers"])
@on_ranks(2)
def test_optimizer_state_goes_out_and_in(kind, way):
    model, reference = pair(kind)
    ours, theirs = train_both(model, reference, adam)
    resumed = pair(kind, seed=1, units=(nn.Linear,))[0]
    optimizer = adam(resumed.parameters())
    resumed.load_state_dict(model.state_dict())
    if way == "own":
        optimizer.load_state_dict(through_file(ours.state_dict()))
    elif way == "unwrapped":
        optimizer.load_state_dict(copy.deepcopy(theirs.state_dict()))
    elif way == "pytorch's helpers":
        options = helpers.StateDictOptions(full_state_dict=True)
        weights, state = through_file(helpers.get_state_dict(model, ours, options=options))
        helpers.set_state_dict(
            resumed, optimizer, model_state_dict=weights, optim_state_dict=state, options=options
        )
    else:
        state = FSDP.full_optim_state_dict(model, ours, rank0_only=way == "rank 0 only")
        if state:
            expected = theirs.state[reference.first.weight]
            assert_close(through_file(state)["state"]["first.weight"], expected)
        state = FSDP.optim_state_dict_to_load(resumed, optimizer, state or None)
        assert {type(each["exp_avg"]) for each in state["state"].values()} == {ShardedTensor}
        optimizer.load_state_dict(state)
    train(resumed, optimizer, range(3, 5))
    train(reference, theirs, range(3, 5), is_reference=True)
    assert_same_weights(resumed, reference)
    param = resumed.first.weight
    assert optimizer.state[param]["exp_avg"].local_range == param.local_range


@every_kind
@on_ranks(2)
def test_pytorch_s_distributed_checkpoints(kind, tmp_path):
    model, reference = pair(kind)
    ours, theirs = train_both(model, reference)
    weights, state = helpers.get_state_dict(model, ours)
    dcp.save({"model": weights, "optimizer": state}, checkpoint_id=tmp_path)
    resumed = pair(kind, seed=1)[0]
    optimizer = sgd(resumed.parameters())
    weights, state = helpers.get_state_dict(resumed, optimizer)
    dcp.load({"model": weights, "optimizer": state}, checkpoint_id=tmp_path)
    helpers.set_state_dict(resumed, optimizer, model_state_dict=weights, optim_state_dict=state)
    train(resumed, optimizer, [3])
    train(reference, theirs, [3], is_reference=True)
    assert_same_weights(resumed, reference)


@pytest.mark.parametrize("given", ["optim", "optim_input", "neither"])
@on_ranks(2)
def test_a_new_parameter_outside_the_wrapper_leaves_a_gap_in_the_state(given):
    inner, reference = pair("class")
    model = nn.Sequential(nn.Identity(), inner)
    ours, theirs = sgd(model.parameters()), sgd(reference.parameters())
    train(model, ours, range(2))
    train(reference, theirs, range(2), is_reference=True)
    full = FSDP.full_optim_state_dict(model, ours)
    model[0].extra = nn.Parameter(torch.ones(2))
    optimizer = sgd(model.parameters())
    known = {"optim": optimizer, "optim_input": list(model.parameters())}
    state = FSDP.shard_full_optim_state_dict(
        full, model, **{k: known[k] for k in known.keys() & {given}}
    )
    assert state["param_groups"][0]["params"] == list(range(1, len(theirs.state) + 1))
    state["param_groups"][0]["params"].insert(0, 0)
    optimizer.load_state_dict(state)
    train(model, optimizer, [2])
    train(reference, theirs, [2], is_reference=True)
    assert_same_weights(inner, reference)


def on_meta():
    with torch.device("meta"):
        net = Net()
        net.blocks.append(nn.BatchNorm1d(net.head.in_features).eval())
    return net


def initialise(module):
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()


def initialised_by_rank_0():
    torch.manual_seed(0)
    return on_meta().to_empty(device="cpu").apply(initialise)


def replacing(module):
    for name, param in module.named_parameters(recurse=False):
        setattr(module, name, nn.Parameter(torch.empty(param.shape)))
    module.to_empty(device="cpu", recurse=False)
    initialise(module)


@pytest.mark.parametrize("way", ["reset_parameters", "function", "from rank 0", "to_empty", "load"])
@on_ranks(2)
def test_a_model_from_the_meta_device(way):
    reference = initialised_by_rank_0()
    torch.manual_seed(dist.get_rank())
    if way == "from rank 0":
        net = copy.deepcopy(reference) if dist.get_rank() == 0 else on_meta()
        model = wrap(
            "class",
            net,
            sync_module_states=True,
            param_init_fn=None if dist.get_rank() == 0 else lambda m: m.to_empty(device="cpu"),
        )
    elif way == "to_empty":
        model = wrap("fully_shard", on_meta()).to_empty(device="cpu")
        with pytest.raises(RuntimeError, match="has been given no values"):
            model(batch(0))
        model.apply(initialise)
    elif way == "load":
        model = wrap("fully_shard", on_meta())
        model.load_state_dict(copy.deepcopy(reference.state_dict()), assign=True)
    else:
        model = wrap("class", on_meta(), param_init_fn=replacing if way == "function" else None)
    assert_same_weights(model, reference)
    train_both(model, reference)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@on_ranks(2)
def test_large_weights_are_initialised_in_blocks_as_at_once(dtype):
    def fill(weight):
        yield nn.init.normal_(weight, std=0.1)
        yield nn.init.uniform_(weight[5:], -1, 1)
        yield weight[7].zero_()
        yield torch.rand(3)

    reference = nn.Embedding(173, 3, dtype=dtype)  # 8 blocks and 7 elements
    model = wrap("fully_shard", nn.Embedding(173, 3, dtype=dtype, device="meta"))
    with torch.no_grad():
        torch.manual_seed(0)
        *_, expected = fill(reference.weight)
        torch.manual_seed(dist.get_rank())
        with (
            mock.patch("shardwright.torch._tensor.filling.BLOCK_ELEMS", 64),
            mock.patch.object(Shards, "whole", side_effect=AssertionError),
        ):
            *_, drawn_next = fill(model.weight)
    assert_same_weights(model, reference, rtol=0, atol=0)
    assert torch.equal(drawn_next, expected) == (dist.get_rank() == 0)
