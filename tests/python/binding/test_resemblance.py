"""The wrappers are instances of PyTorch's classes, with their attributes and their helpers."""

import copy
import pickle

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp as pytorch
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.algorithms.join import Join
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.distributed.optim import _apply_optimizer_in_backward
from torch.nn.parallel import DistributedDataParallel as PyTorchDDP
from toy import (
    WIDTH,
    Net,
    assert_close,
    assert_same_on_all_ranks,
    assert_same_weights,
    batch,
    every_kind,
    loss_of,
    mean_loss,
    pair,
    sgd,
    train,
    train_both,
    wrap,
)

from shardwright.torch import MixedPrecision, MixedPrecisionPolicy, fully_shard
from support.ranks import on_ranks

PyTorchFSDP = pytorch.FullyShardedDataParallel
CLASSES = {"ddp": PyTorchDDP, "class": PyTorchFSDP, "fully_shard": pytorch.FSDPModule}


def group_of_this_rank_alone():
    return [dist.new_group([rank]) for rank in range(2)][dist.get_rank()]


@every_kind
@on_ranks(2)
def test_an_instance_of_its_own_class_only(kind):
    model, reference = pair(kind)
    for each in (model, copy.deepcopy(model)):
        assert [name for name, theirs in CLASSES.items() if isinstance(each, theirs)] == [kind]
    holder = nn.Sequential(model)
    for ours, theirs in [(model, reference), (holder, nn.Sequential(reference))]:
        assert list(get_model_state_dict(ours)) == list(theirs.state_dict())
        state = {name: torch.ones_like(value) for name, value in theirs.state_dict().items()}
        set_model_state_dict(ours, state)
        assert_close(dict(ours.state_dict()), state)


@pytest.mark.parametrize(
    ("kind", "options", "names"),
    [
        (
            "ddp",
            {"gradient_as_bucket_view": True, "bucket_cap_mb": 3},
            "device device_type device_ids broadcast_buffers static_graph gradient_as_bucket_view "
            "bucket_bytes_cap parameters_to_ignore mixed_precision modules_buffers",
        ),
        (
            "class",
            {"device_id": torch.device("cpu"), "forward_prefetch": True},
            "cpu_offload backward_prefetch forward_prefetch limit_all_gathers mixed_precision "
            "sharding_strategy compute_device rank world_size",
        ),
    ],
)
@on_ranks(2)
def test_attributes_are_pytorch_s(kind, options, names):
    group = dist.new_group()
    ours = wrap(kind, Net(), process_group=group, **options)
    theirs = CLASSES[kind](Net(), process_group=group, **options)
    for each in (ours, copy.deepcopy(ours)):
        for name in [*names.split(), "process_group"]:
            assert getattr(each, name) == getattr(theirs, name), name
    assert pickle.loads(pickle.dumps(ours)).process_group is dist.group.WORLD
    ours.module.process_group = "the module's own"
    assert ours.process_group == "the module's own"


@on_ranks(2)
def test_what_lightning_calls_on_ddp():
    model, reference = pair("ddp", static_graph=True)
    assert not model._get_ddp_logging_data().get("can_set_static_graph")
    model.reducer._rebuild_buckets()
    model.reducer.prepare_for_backward([])
    train_both(model, reference, steps=[0])


@on_ranks(2)
def test_sending_buffers_can_be_turned_off_later():
    model = wrap("ddp", nn.BatchNorm1d(WIDTH))
    assert model.forward_sync_buffers
    model.broadcast_buffers = False
    loss_of(model, 0, None).backward()
    assert_close(model.running_mean, 0.1 * batch(0).mean(0))


@on_ranks(2)
def test_static_methods_of_pytorch_s_fsdp_take_ours():
    model, reference = pair("class")
    ours, theirs = train_both(model, reference, steps=[0])
    with PyTorchFSDP.summon_full_params(model, writeback=False):
        nn.init.zeros_(model.head.weight)
    config = pytorch.FullStateDictConfig(rank0_only=True)
    with PyTorchFSDP.state_dict_type(model, pytorch.StateDictType.FULL_STATE_DICT, config):
        assert bool(model.state_dict()) == (dist.get_rank() == 0)
    state = PyTorchFSDP.full_optim_state_dict(model, ours, rank0_only=False)["state"]
    assert_close(state["head.weight"], theirs.state[reference.head.weight])
    assert_same_weights(model, reference)


class Encoding(Net):
    def encode(self, x):
        return self.first(x) @ self.head.weight


@on_ranks(2)
def test_pytorch_s_helpers_for_fully_shard():
    policy = MixedPrecisionPolicy(torch.bfloat16)
    model, reference = pair("fully_shard", Encoding, mp_policy=policy)
    pytorch.register_fsdp_forward_method(model, "encode")
    assert torch.equal(model.encode(batch(0)), reference.bfloat16().encode(batch(0).bfloat16()))
    with pytest.raises(AttributeError, match="sharded by shardwright"):
        _ = pytorch.fully_shard.state(model)._comm_ctx
    assert type(model)().first.weight.shape == (WIDTH, WIDTH)


@on_ranks(2)
def test_hooks_for_the_mean():
    def summing(_state, bucket):
        return dist.all_reduce(bucket.buffer(), async_op=True).get_future()

    model, reference = pair("ddp")
    for name in ("allreduce_hook", "fp16_compress_hook", "bf16_compress_hook"):
        model.register_comm_hook(None, getattr(default_hooks, name))
    compressed = default_hooks.fp16_compress_wrapper
    model.register_comm_hook(dist.group.WORLD, compressed(default_hooks.allreduce_hook))
    train_both(model, reference, steps=[0])
    for state, hook in [
        (None, summing),
        (None, compressed(summing)),
        (group_of_this_rank_alone(), default_hooks.allreduce_hook),
    ]:
        with pytest.raises(NotImplementedError, match="communication hooks"):
            model.register_comm_hook(state, hook)


@pytest.mark.parametrize(
    ("kind", "when", "dtype"),
    [
        *((kind, "before", torch.float32) for kind in CLASSES),
        ("ddp", "after", torch.float32),
        ("ddp", "before", torch.float64),
    ],
)
@on_ranks(2)
def test_an_optimizer_in_backward(kind, when, dtype):
    def loss(model, step, rank):
        return model(batch(step, rank).to(dtype)).square().mean()

    reference = Net().to(dtype)
    model = copy.deepcopy(reference)
    model = wrap(kind, model) if when == "after" else model
    settings = {"lr": 0.1, "momentum": 0.9}
    _apply_optimizer_in_backward(torch.optim.SGD, model.parameters(), settings)
    model = wrap(kind, model) if when == "before" else model
    theirs = torch.optim.SGD(reference.parameters(), **settings)
    for step in (0, 2):
        with model.no_sync():
            loss(model, step, None).backward()
        loss(model, step + 1, None).backward()
        theirs.zero_grad()
        (mean_loss(reference, step, loss) + mean_loss(reference, step + 1, loss)).backward()
        theirs.step()
    assert_same_weights(model, reference)
    assert all(param.grad is None for param in model.parameters())


@pytest.mark.parametrize("transport", ["mapped", "hosts"])
@pytest.mark.parametrize("is_grouped", [False, True])
@on_ranks(2)
def test_ranks_list_the_parameters_of_siblings_in_other_orders(is_grouped, transport):
    def optimizer_of(model, order):
        groups = [{"params": list(model[i].parameters()), "lr": 0.1 + i / 10} for i in range(2)]
        return sgd((groups if is_grouped else list(model.parameters()))[::order])

    reference = nn.Sequential(Net(), Net())
    reference[0].head.bias.requires_grad_(False)
    model = nn.Sequential(*(fully_shard(copy.deepcopy(each)) for each in reference))
    train(model, optimizer_of(model, -1 if dist.get_rank() else 1), range(2))
    train(reference, optimizer_of(reference, 1), range(2), is_reference=True)
    assert_same_weights(model, reference)


@pytest.mark.parametrize("kind", ["class", "ddp"])
@on_ranks(2)
def test_a_buffer_that_is_registered_on_the_wrapper(kind):
    model = wrap(kind, nn.BatchNorm1d(WIDTH))
    model.register_buffer("steps", torch.zeros(1))
    model.scale = nn.Buffer(torch.ones(1))
    assert [name for name, _ in model.named_buffers(recurse=False)] == ["steps", "scale"]
    assert len(list(model.buffers())) == 5
    assert {"steps", "scale"} < set(get_model_state_dict(model))


@on_ranks(2)
def test_names_that_ddp_ignores():
    net = Net()
    net.own = nn.Parameter(torch.full((), float(dist.get_rank())))
    for name in ("fine", "coarse"):
        net.register_buffer(name, torch.tensor(1 / 3))
    ignored = [".own", "fine", "head.weight", "head.bias"]
    PyTorchDDP._set_params_and_buffers_to_ignore_for_model(net, ignored)
    model = wrap("ddp", net, mixed_precision=MixedPrecision(buffer_dtype=torch.half))
    assert (net.own, net.fine.dtype, net.coarse.dtype) == (dist.get_rank(), torch.float, torch.half)
    net.head = nn.Linear(WIDTH, WIDTH)
    alone = copy.deepcopy(net)
    for each in (model, alone):
        loss_of(each, 0, None).backward()
    assert_close(net.head.weight.grad, alone.head.weight.grad)
    assert_same_on_all_ranks(net.first.weight.grad)


@every_kind
@on_ranks(2)
def test_the_join_class(kind):
    model, reference = pair(kind)
    ours = sgd(model.parameters())
    with Join([model], divide_by_initial_world_size=False):
        train(model, ours, range(1 + dist.get_rank()))
    theirs = sgd(reference.parameters())
    train(reference, theirs, [0], is_reference=True)
    train(reference, theirs, [1], lambda model, step, _: loss_of(model, step, 1))
    assert_same_weights(model, reference)
    words = ["Rank 0 exhausted all inputs", "Detected at least one rank"][dist.get_rank()]
    with pytest.raises(RuntimeError, match=words), Join([model], throw_on_early_termination=True):
        train(model, ours, range(dist.get_rank()))
    with pytest.raises(NotImplementedError, match="list only"), Join([model, PyTorchDDP(Net())]):
        pass


@pytest.mark.parametrize("kind", ["class", "ddp"])
@on_ranks(2)
def test_torch_func_through_a_wrapper(kind):
    def gradients(model):
        params = {name: torch.full(p.shape, 0.1) for name, p in model.named_parameters()}
        return torch.func.grad(lambda p: torch.func.functional_call(model, p, batch(0)).sum())(
            params
        )

    model, reference = pair(kind)
    assert_close(gradients(model), gradients(reference))
    assert_close(torch.func.vmap(model)(batch(0)), reference(batch(0)))
    train_both(model, reference, steps=[0])


@on_ranks(2)
def test_a_pipeline_stage_that_is_sharded():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    model, reference = pair("fully_shard")
    stage = PipelineStage(model, 0, 1, torch.device("cpu"), group=group_of_this_rank_alone())
    schedule = ScheduleGPipe(stage, 2, lambda output, target: (output - target).square().mean())
    schedule.step(batch(0), target=torch.ones(4, WIDTH))
    mean_loss(reference, 0).backward()
    assert_close(model.first.weight.grad.full_tensor(), reference.first.weight.grad)
