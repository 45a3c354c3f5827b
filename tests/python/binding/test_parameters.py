"""A sharded parameter gives the whole tensor's answer, or an error that says what to do."""

import copy
import io
import pickle

import pytest
import torch
import torch.distributed as dist
from torch import nn
from toy import (
    WIDTH,
    Block,
    Net,
    assert_close,
    assert_same_on_all_ranks,
    assert_same_weights,
    batch,
    every_kind,
    every_transport,
    loss_of,
    mean_loss,
    pair,
    sgd,
    sharded,
    train,
    train_both,
    wrap,
)

from shardwright.torch import FullyShardedDataParallel as FSDP
from shardwright.torch import ShardedTensor
from support.ranks import on_ranks

RAMP = torch.linspace(-1, 1, WIDTH)
READS = [
    *(torch.sum, torch.mean, torch.max, torch.min, torch.std, torch.median, torch.argmax),
    *(torch.norm, torch.amax, torch.count_nonzero, torch.trace, torch.linalg.svdvals),
    lambda t: t.norm(1) + t.norm(float("inf")) + torch.linalg.vector_norm(t, 0),
    lambda t: t.norm(dim=0) + t.sum(1) + t.max(0).values + t.mean(0, keepdim=True),
    lambda t: t.sum((0, 1), keepdim=True) + t.sum(dtype=torch.float64),
    lambda t: (t.abs().max(), (t * t).sum(), t.isfinite().all(), (t > 9).any(), (t > 0).sum()),
    lambda t: (t[3], t[:, 5], t[2, 7].item(), t.t()[1:4], t.flatten()[250:260], t[[1, 20]]),
    lambda t: t[t > 0],
    lambda t: (t + RAMP, RAMP * t, t @ RAMP, t + t.t(), torch.cat([t, t]), t.softmax(0)),
    lambda t: (t.tolist(), t.numpy(), t.double(), t.half().float(), t.view(torch.int32)),
    lambda t: (t.chunk(3), t.unbind(), t.expand(2, -1, -1), t.roll(1), t.view(-1).cumsum(0)),
    lambda t: (torch.equal(t, t * 1), torch.allclose(t, t + 1), t.new_ones(3), len(t), t.numel()),
    lambda t: (
        torch.ones_like(t),
        torch.where(t > 0, t, 0),
        t.clamp(0),
        t.flatten().dot(t.flatten()),
    ),
    lambda t: (f"{t.sum():.3f}", f"{t[0, 0]:.3f}", pickle.loads(pickle.dumps(t)), copy.deepcopy(t)),
]


def plain(value):
    if isinstance(value, str):
        return float(value)
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return value.full_tensor() if isinstance(value, ShardedTensor) else value


@every_transport
@on_ranks(2)
def test_one_rank_alone_reads_weights_in_any_way(transport):
    model, reference = pair("fully_shard")
    if dist.get_rank() == 1:
        for mode in (torch.no_grad, torch.inference_mode):
            for read in READS:
                with mode():
                    ours = plain(read(model.first.weight.data))
                assert_close(ours, plain(read(reference.first.weight.data)))
    dist.barrier()


@pytest.mark.parametrize("name", ["first.weight", "head.weight"])
@on_ranks(3)
def test_all_ranks_read_gradients_in_any_way(name):
    model, reference = pair("class")
    loss_of(model, 0, None).backward()
    mean_loss(reference, 0).backward()
    for read in READS:
        expected = plain(read(reference.get_parameter(name).grad))
        ours = plain(read(model.get_parameter(name).grad))
        if isinstance(expected, list) and getattr(expected[-1], "dtype", None) is torch.int32:
            ours, expected = ours[:-1], expected[:-1]  # the bits show every rounding
        assert_close(ours, expected, rtol=1e-3, atol=1e-5)


def assign(tensor, key, value):
    tensor[key] = value


WRITES = [
    lambda p: p.mul_(2).add_(RAMP).clamp_(-1, 1),
    lambda p: p.copy_(RAMP[:, None] * RAMP),
    lambda p: p.data[3].zero_(),
    lambda p: p[:, 2].data.fill_(5),
    lambda p: assign(p.data, (slice(8, 14), 1), 7.0),
    lambda p: assign(p, [1, 22], RAMP),
    lambda p: assign(p, p > 0.5, -1.0),
    lambda p: p.t().add_(RAMP),
    lambda p: p.view(-1).sub_(0.5),
    lambda p: p.detach().div_(p.norm(dim=1, keepdim=True) + 1),
    lambda p: p.triu_(),
    lambda p: p.add_(p.t().clone()),
    lambda p: torch.mul(p, 3, out=p),
    lambda p: torch.matmul(RAMP[:, None], RAMP[None], out=p),
    lambda p: setattr(p, "data", p.data * 0.5 + 1),
    lambda p: setattr(p, "data", RAMP.expand(WIDTH, WIDTH).clone()),
    lambda p: nn.utils.vector_to_parameters(nn.utils.parameters_to_vector([p]).sin(), [p]),
    lambda p: p.add_(torch.randn_like(p)),
    *(nn.init.eye_, nn.init.xavier_uniform_, nn.init.trunc_normal_, nn.init.orthogonal_),
]


@every_transport
@every_kind
@on_ranks(2)
def test_every_write_is_seen_by_the_next_forward(kind, transport):
    model, reference = pair(kind)
    for number, write in enumerate(WRITES):
        for each in (model, reference):
            torch.manual_seed(number)
            with torch.no_grad():
                write(each.first.weight)
        assert_close(model(batch(0)), reference(batch(0)), msg=f"write {number}")
    train_both(model, reference)


AVERAGES = {
    "copy_": lambda e, p: e.copy_(0.9 * e + 0.1 * p),
    "data": lambda e, p: e.data.mul_(0.9).add_(p.data, alpha=0.1),
    "assignment": lambda e, p: setattr(e, "data", 0.9 * e.data + 0.1 * p.data),
    "foreach": lambda e, p: torch._foreach_lerp_([e], [p], 0.1),
}


@every_transport
@sharded
@pytest.mark.parametrize("way", [*AVERAGES, "state_dict", "other units", "deepcopy"])
@on_ranks(2)
def test_a_hand_written_average(kind, way, transport):
    update = AVERAGES.get(way, AVERAGES["copy_"])
    model, reference = pair(kind)
    average, expected = pair(kind, units=(nn.Linear if way == "other units" else Block,))
    average = copy.deepcopy(model) if way == "deepcopy" else average
    for net, ema, is_reference in [(model, average, False), (reference, expected, True)]:
        optimizer = sgd(net.parameters())
        for step in range(3):
            train(net, optimizer, [step], is_reference=is_reference)
            listing = "state_dict" if way == "state_dict" else "named_parameters"
            weights = dict(getattr(net, listing)())
            with torch.no_grad():
                for name, tensor in dict(getattr(ema, listing)()).items():
                    update(tensor, weights[name])
                if step == dist.get_rank():
                    ema(batch(0))
    assert_close(average(batch(0)), expected(batch(0)))
    assert_same_weights(average, expected)


@every_kind
@on_ranks(2)
def test_a_shadow_swapped_in_through_data(kind):
    outputs = []
    for model, is_reference in zip(pair(kind), (False, True), strict=True):
        optimizer = sgd(model.parameters())
        shadow = [param.data.clone() for param in model.parameters()]
        for step in range(3):
            train(model, optimizer, [step], is_reference=is_reference)
            shadow = [
                0.5 * s + 0.5 * p.data for s, p in zip(shadow, model.parameters(), strict=True)
            ]
            backup = [param.data for param in model.parameters()]
            for values in (shadow, backup):
                for param, value in zip(model.parameters(), values, strict=True):
                    param.data = value
                outputs.append(model(batch(0)).detach())
    assert_close(outputs[:6], outputs[6:])


@every_transport
@every_kind
@pytest.mark.parametrize("summons", ["nobody", "rank 0", "all"])
@on_ranks(2)
def test_rank_0_evaluates_alone(kind, summons, transport):
    def make():
        net = Net()
        net.register_buffer("constant", torch.ones(3))
        return net

    model, reference = pair(kind, make)
    for steps, mode in [(range(2), torch.no_grad), (range(2, 4), torch.inference_mode)]:
        train_both(model.train(), reference, steps=steps)
        is_summoning = summons == "all" or (summons == "rank 0" and dist.get_rank() == 0)
        with FSDP.summon_full_params(model if is_summoning else nn.Identity()), mode():
            for step in range(3 if dist.get_rank() == 0 else 0):
                assert_close(model.eval()(batch(step)), reference(batch(step)))
        dist.barrier()


@every_kind
@on_ranks(2)
def test_summon_writes_back_discards_and_nests(kind):
    model, reference = pair(kind)
    loss_of(model, 0, None).backward()
    mean_loss(reference, 0).backward()
    if dist.get_rank() == 0:
        with FSDP.summon_full_params(model, writeback=False), torch.no_grad():
            model.head.weight.zero_()
            assert_close(model(batch(0)), reference.head.bias.expand(4, WIDTH))
    with FSDP.summon_full_params(model, with_grads=True), torch.no_grad():
        with FSDP.summon_full_params(model.blocks[0]):
            model.blocks[0].linear.weight[5] = 1
        if dist.get_rank() == 1:
            assert_close(model.first.weight.grad * 1, reference.first.weight.grad)
            assert repr(model.first.weight) == repr(reference.first.weight)
        model.first.weight.grad.mul_(2)
    reference.blocks[0].linear.weight.data[5] = 1
    reference.first.weight.grad.mul_(2)
    for each in (model, reference):
        sgd(each.parameters()).step()
    assert_same_weights(model, reference)


@on_ranks(2)
def test_unshard():
    model, reference = pair("fully_shard")
    assert "ShardedTensor(shape=[24, 24]" in repr(model.first.weight)
    if dist.get_rank() == 0:
        model.unshard(async_op=True).wait()
        assert repr(model.first.weight) == repr(reference.first.weight)
        snapshot = model.first.weight.detach().clone()
        assert type(snapshot) is torch.Tensor
        model.reshard()
    train_both(model, reference)


class SelfTraining(Net):
    temperature = 1.0

    def configure(self):
        return sgd(self.parameters())

    def forward(self, x):
        self.seen = {name: param.shape for name, param in self.named_parameters()}
        return super().forward(x) / self.temperature

    def custom(self, x):
        gated = self.head.weight.clone()
        gated[:4] *= x
        return (x * self.first.bias.exp() + self.head.weight[:4].tanh()) @ gated


@every_kind
@on_ranks(2)
def test_the_wrapped_model_feels_like_the_module(kind):
    model, reference = pair(kind, SelfTraining)
    model.temperature = reference.temperature = 2.0
    train(model, model.configure(), range(2))
    train(reference, reference.configure(), range(2), is_reference=True)
    assert_same_weights(model, reference)
    assert model.seen == reference.seen
    assert all(isinstance(param, nn.Parameter) and param.is_leaf for param in model.parameters())
    assert isinstance(getattr(model, "module", model), SelfTraining)
    assert model.to("cpu").float() is model
    with torch.no_grad():
        assert_close(model.custom(batch(0)), reference.custom(batch(0)))
    if dist.get_rank() == 0:
        print(model, list(model.parameters()), model.first.weight.grad, model.first.weight[0])
    with pytest.raises(AttributeError, match="nonsense"):
        model.nonsense  # noqa: B018


@every_transport
@every_kind
@on_ranks(2)
def test_a_deep_copy_keeps_its_moment_and_can_be_trained(kind, transport):
    model, reference = pair(kind)
    train_both(model, reference, steps=[0])
    snapshot, expected = copy.deepcopy(model), copy.deepcopy(reference)
    if dist.get_rank() == 0:
        assert_close(copy.deepcopy(snapshot)(batch(0)), expected(batch(0)))
    train_both(model, reference, steps=[1, 2])
    assert_close(snapshot(batch(0)), expected(batch(0)))
    train_both(snapshot, expected, steps=[3, 4])
    assert_same_weights(model, reference)


@every_kind
@on_ranks(2)
def test_a_whole_model_is_pickled_by_one_rank(kind):
    model, reference = pair(kind)
    if dist.get_rank() == 0:
        file = io.BytesIO()
        torch.save(getattr(model, "module", model), file)
        assert kind != "ddp" or b"shardwright" not in file.getvalue()
        file.seek(0)
        loaded = torch.load(file, weights_only=False)
        assert type(loaded) is Net
        loaded.load_state_dict(loaded.state_dict())
        assert_close(loaded(batch(0)), reference(batch(0)))
    dist.barrier()


@sharded
@on_ranks(2)
def test_the_script_s_own_collectives_on_parameters(kind):
    def average_again(model):
        for param in model.parameters() if hasattr(model, "join") else ():
            dist.all_reduce(param.grad)
            param.grad /= 2
            dist.broadcast(param.data, 0)

    train_both(*pair(kind), before_step=average_again, steps=[0])


@on_ranks(2)
def test_ddp_starts_from_rank_0_s_parameters_and_buffers():
    class Mixing(Net):
        def __init__(self):
            super().__init__()
            self.register_buffer("mixer", torch.randn(WIDTH, WIDTH) / 5)

        def forward(self, x):
            return super().forward(x @ self.mixer)

    torch.manual_seed(dist.get_rank())
    model = wrap("ddp", Mixing(), broadcast_buffers=False)
    torch.manual_seed(0)
    train_both(model, Mixing())


@every_kind
@on_ranks(2)
def test_a_convolutional_net_with_batch_norm(kind):
    def make():
        layers = [nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 2)]
        return nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def loss(model, step, rank):
        return model(batch(step, rank).view(1, 4, 4, 6).repeat(2, 1, 1, 1).sin()).square().mean()

    model, reference = pair(kind, make, units=(nn.Conv2d,))
    train(model, sgd(model.parameters()), range(3), loss)
    train(reference, sgd(reference.parameters()), range(3), loss, is_reference=True)
    for name, expected in reference.named_parameters():
        assert_close(model.state_dict()[name], expected.data)
    if kind == "ddp":
        assert_same_on_all_ranks(model[1].running_mean)


@sharded
@on_ranks(2)
def test_layers_that_handle_their_own_weights(kind):
    class Assorted(nn.Module):
        def __init__(self):
            super().__init__()
            self.recurrent = nn.LSTM(WIDTH, WIDTH)
            self.attention = nn.TransformerEncoderLayer(WIDTH, 2, 16, dropout=0, batch_first=True)
            self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH))

        def forward(self, x):
            return self.normed(self.attention(self.recurrent(x)[0][None]))

    model, reference = pair(kind, Assorted, units=(nn.LSTM, nn.MultiheadAttention))
    train_both(model, reference)
    with torch.no_grad():
        assert_close(model.eval()(batch(0)), reference.eval()(batch(0)), atol=1e-5)


@sharded
@on_ranks(2)
def test_what_can_t_be_right_is_refused(kind):
    model, _ = pair(kind)
    weight = model.first.weight
    with pytest.raises(RuntimeError, match="before wrapping"):
        model.double()
    with pytest.raises(RuntimeError, match="before wrapping"):
        weight.data = torch.zeros(3)
    with pytest.raises(RuntimeError, match="returns a new tensor"):
        weight.data.t_()
    with pytest.raises(ValueError, match="read-only"):
        weight.data.numpy()[0] = 1
    renormalising = wrap(kind, nn.Embedding(40, WIDTH, max_norm=1.0))
    with pytest.raises(RuntimeError, match="weight during a forward"):
        renormalising(torch.tensor([dist.get_rank()]))


@every_kind
@on_ranks(2)
def test_a_layer_added_after_wrapping_is_reported(kind):
    model, _ = pair(kind)
    model.head = nn.Linear(WIDTH, WIDTH)
    with pytest.raises(RuntimeError, match=r"Linear\.weight was added or replaced"):
        loss_of(model, 0, None).backward()


@every_kind
@on_ranks(2)
def test_a_deep_copy_in_inference_mode(kind):
    model, reference = pair(kind)
    with torch.inference_mode():
        assert_close(copy.deepcopy(model)(batch(0)), reference(batch(0)))
    train_both(model, reference)


@every_kind
@on_ranks(2)
def test_what_is_added_to_the_wrapper_belongs_to_the_module(kind):
    model, _ = pair(kind)
    model.temperature = nn.Parameter(torch.ones(()))
    model.register_buffer("seen", torch.zeros(()))
    model.register_state_dict_post_hook(lambda _module, state, *_: state.update(note=1))
    assert {"temperature", "seen", "note"} <= model.state_dict().keys()
    with pytest.raises(RuntimeError, match=r"Net\.temperature was added or replaced"):
        loss_of(model, 0, None).backward()


@on_ranks(2)
def test_converting_a_replicated_model_is_reported():
    model = pair("ddp")[0].double()
    with pytest.raises(RuntimeError, match=r"first\.weight has changed its type"):
        model(batch(0).double())
