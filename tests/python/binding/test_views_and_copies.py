"""What is a view of a tensor in PyTorch acts as one, and what can't be is an error."""

import copy
import ctypes
import io

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from toy import (
    WIDTH,
    Block,
    Net,
    assert_close,
    assert_same_weights,
    batch,
    every_kind,
    every_transport,
    loss_of,
    mean_loss,
    pair,
    sharded,
    train,
    train_both,
)

from shardwright.torch import FullyShardedDataParallel as FSDP
from shardwright.torch import MixedPrecisionPolicy, fully_shard
from support.ranks import on_ranks

LOCAL_WRITES = [
    lambda t: t.mul_(0.5),
    lambda t: t.data.add_(1),
    lambda t: [half.neg_() for half in t.chunk(2)],
    lambda t: torch._foreach_mul_([t], 2),
    lambda t: torch.clamp(t, -1, 1, out=t),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("which", ["weight", "gradient", "derived"])
@on_ranks(2)
def test_to_local_is_a_view(which, dtype):
    model = pair("fully_shard", lambda: nn.Linear(WIDTH, 600, dtype=dtype))[0]
    model(batch(0).to(dtype)).sum().backward()
    weight = model.weight
    assert 0 < len(weight.local_range) < weight.numel()
    tensor = {"weight": weight.data, "gradient": weight.grad, "derived": weight.data * 2}[which]
    local, expected, mine = tensor.to_local(), tensor.full_tensor(), tensor.local_range
    for write in LOCAL_WRITES:
        write(local)
        write(expected)
        assert torch.equal(tensor.full_tensor(), expected)
    tensor.mul_(4)
    assert torch.equal(local, 4 * expected.flatten()[mine.start : mine.stop])
    local.fill_(dist.get_rank() + 1)
    dist.all_reduce(local[:1], async_op=True).wait()
    assert tensor.full_tensor().flatten()[mine.start] == 3


class LocalSGD(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})
        self.shards = {param: param.to_local() for param in self.param_groups[0]["params"]}

    def step(self):
        for param, shard in self.shards.items():
            shard.sub_(param.grad.to_local(), alpha=0.1)


@every_transport
@on_ranks(2)
def test_an_optimizer_on_local_shards(transport):
    model, reference = pair("fully_shard")
    train(model, LocalSGD(model.parameters()), range(3))
    train(reference, torch.optim.SGD(reference.parameters(), 0.1), range(3), is_reference=True)
    assert_same_weights(model, reference)


@on_ranks(2)
def test_writes_that_would_be_lost_are_refused():
    model = pair("class", lambda: nn.Linear(WIDTH, 600))[0]
    local = model.weight.to_local()
    with pytest.raises(ValueError, match="read-only"):
        local.numpy()[:] = 1
    with pytest.raises(RuntimeError, match="inside summon"), FSDP.summon_full_params(model):
        local.zero_()
    with pytest.raises(RuntimeError, match="data pointer"):
        torch.from_dlpack(model.weight.detach())


def read_at(address, like):
    memory = (ctypes.c_char * like.nbytes).from_address(address)
    return torch.frombuffer(bytearray(memory), dtype=like.dtype).view(like.shape)


@every_transport
@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=str)
@on_ranks(2)
def test_an_address_holds_until_the_weights_change(dtype, transport):
    reference = nn.Sequential(*(Block() for _ in range(6)))
    model = copy.deepcopy(reference)
    for block in model:
        fully_shard(block, mp_policy=MixedPrecisionPolicy(dtype))
    fully_shard(model, mp_policy=MixedPrecisionPolicy(dtype))
    for _ in range(2):
        addresses = [param.data_ptr() for param in model.parameters()]
        model(batch(0))
        for address, expected in zip(addresses, reference.parameters(), strict=True):
            assert torch.equal(read_at(address, expected), expected)
        with torch.no_grad():
            torch._foreach_mul_([*model.parameters(), *reference.parameters()], 2)


@every_transport
@on_ranks(2)
def test_an_address_in_a_block_with_a_type_of_its_own(transport):
    class Reading(nn.Linear):
        def forward(self, x):
            addresses = self.weight.data_ptr(), self.bias.data_ptr()
            x = x + torch.zeros(WIDTH, WIDTH, dtype=x.dtype)[0]  # would take freed memory
            return nn.functional.linear(x, *map(read_at, addresses, (self.weight, self.bias)))

    model = nn.Sequential(Reading(WIDTH, WIDTH))
    weight, bias = (param.detach().bfloat16() for param in model.parameters())
    fully_shard(model[0], mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    expected = nn.functional.linear(batch(0).bfloat16(), weight, bias)
    assert torch.equal(fully_shard(model)(batch(0)), expected)


@every_kind
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_plain", [False, True])
@on_ranks(2)
def test_a_distributed_checkpoint_of_an_early_state_dict(kind, is_async, is_plain, tmp_path):
    model, reference = pair(kind)
    early = model.state_dict() if is_plain else get_model_state_dict(model)
    train_both(model, reference)
    if is_async:
        dcp.async_save(early, checkpoint_id=tmp_path).result()
    else:
        dcp.save(early, checkpoint_id=tmp_path)
    saved = Net().state_dict()
    dcp.load(saved, checkpoint_id=tmp_path)
    assert_close(saved, reference.state_dict())
    train_both(model, copy.deepcopy(reference))
    dcp.load(early, checkpoint_id=tmp_path)
    assert_same_weights(model, reference)


@sharded
@on_ranks(2)
def test_a_state_dict_is_a_snapshot_to_all_else(kind):
    model, reference = pair(kind)
    snapshot, start = model.state_dict(), copy.deepcopy(reference)
    train_both(model, reference)
    assert_close(dict(snapshot), dict(start.state_dict()))
    set_model_state_dict(model, dict(snapshot))
    assert_same_weights(model, start)
    train_both(model, start)
    with pytest.raises(RuntimeError, match=r"first\.weight has changed since"):
        snapshot["first.weight"][0] = 0
    assert_same_weights(model, start)
    for state in (snapshot, start.state_dict()):
        state["first.bias"].fill_(1)
        state["head.bias"][:] = 2
    for each in (model, start):
        each.state_dict()["head.weight"].unbind()[3].zero_()
    assert_same_weights(model, start)


def reloaded(script):
    file = io.BytesIO()
    torch.jit.save(script, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@sharded
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@on_ranks(2)
def test_torchscript_runs_sharded_weights_and_saves_only_whole_ones(kind, tmp_path):
    model, reference = pair(kind)
    scripts = [
        (torch.jit.trace(model, batch(0)), reference),
        (torch.jit.script(model.head), reference.head),
        (torch.jit.freeze(torch.jit.script(model.head.eval())), reference.head),
    ]
    model.requires_grad_(False)
    scripts.append((torch.jit.trace(lambda x: model(x), batch(0)), reference))
    for script, expected in scripts:
        assert_close(script(batch(1)), expected(batch(1)))
        with pytest.raises(NotImplementedError, match=r"copy\.deepcopy"):
            reloaded(script)
        with pytest.raises(NotImplementedError, match=r"copy\.deepcopy"):
            script.save(str(tmp_path / "script"))
    with pytest.raises(NotImplementedError, match=r"copy\.deepcopy"):
        torch.onnx.export(model, (batch(0),), io.BytesIO(), dynamo=False)
    whole = torch.jit.trace(copy.deepcopy(model), batch(0))
    assert_close(reloaded(whole)(batch(1)), reference(batch(1)))


@every_kind
@on_ranks(2)
def test_an_exported_model_has_whole_weights(kind):
    (model, reference), file = pair(kind), io.BytesIO()
    torch.export.save(torch.export.export(model, (batch(0),)), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_close(loaded(batch(1)), reference(batch(1)))
    loss_of(model, 0, None).backward()
    mean_loss(reference, 0).backward()
    assert_close(model.head.bias.grad, reference.head.bias.grad)
