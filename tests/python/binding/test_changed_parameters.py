"""Parameters that are replaced, swapped or converted after wrapping stay right, or are reported."""

import contextlib
import copy
import gc
import pickle

import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils import parametrize
from toy import (
    WIDTH,
    Net,
    assert_close,
    assert_same_weights,
    batch,
    every_kind,
    loss_of,
    pair,
    sgd,
    sharded,
    train,
    train_both,
    wrap,
)

from shardwright.torch import (
    FusedAdam,
    MixedPrecisionPolicy,
    ShardedTensor,
    load_checkpoint,
    save_checkpoint,
)
from support.ranks import on_ranks


@contextlib.contextmanager
def converting_by(way):
    switch = getattr(torch.__future__, f"set_{way}_module_params_on_conversion")
    switch(True)
    try:
        yield
    finally:
        switch(False)


def with_a_new_head(kind):
    model = pair(kind)[0].requires_grad_(False)
    model.head = nn.Linear(WIDTH, WIDTH)
    return model


@every_kind
@on_ranks(2)
def test_a_new_head_on_a_frozen_model(kind):
    model = with_a_new_head(kind)
    loss = loss_of(model, 0, None)  # a forward alone does no harm
    with pytest.raises(RuntimeError, match=r"Linear\.\w+ was added or replaced"):
        loss.backward()
    reference = Net().requires_grad_(False)
    reference.load_state_dict(model.state_dict())
    reference.head.requires_grad_()
    train_both(wrap(kind, getattr(model, "module", model), units=()), reference)


@every_kind
@pytest.mark.parametrize("make", [sgd, FusedAdam])
@on_ranks(2)
def test_a_new_head_that_is_called_directly(kind, make):
    model = with_a_new_head(kind)
    with pytest.raises(RuntimeError, match="added or replaced"):
        train(model.head, make(model.head.parameters()), [0])


@every_kind
@on_ranks(2)
def test_all_parameters_replaced(kind):
    model = pair(kind)[0]
    with converting_by("overwrite"):
        model.double()
    gc.collect()
    with pytest.raises(RuntimeError, match="added or replaced"):
        model(batch(0).double()).sum().backward()


@every_kind
@on_ranks(2)
def test_a_conversion_by_swapping_is_reported(kind):
    model = pair(kind)[0]
    with converting_by("swap"):
        model.double()
    with pytest.raises(RuntimeError, match=r"first\.weight has changed its type"):
        model(batch(0).double())
    model.head(batch(0).double()).sum().backward()
    with pytest.raises(RuntimeError, match="wrap the model again"):
        sgd(model.parameters()).step()


@sharded
@on_ranks(2)
def test_weights_that_have_left_the_engine_are_not_saved_from_it(kind, tmp_path):
    model = pair(kind)[0]
    with converting_by("swap"):
        model.double().float()
    with pytest.raises(RuntimeError, match="swapped"):
        save_checkpoint(tmp_path / "saved", model)


@every_kind
@pytest.mark.parametrize("way", ["to", "load", "assign"])
@on_ranks(2)
def test_a_swap_that_keeps_the_type_trains_on(kind, way):
    model, reference = pair(kind)
    train_both(model, reference, steps=[0])
    with converting_by("swap"):
        if way == "to":
            model.to("cpu")
        else:
            reference = Net()
            model.load_state_dict(copy.deepcopy(reference.state_dict()), assign=way == "assign")
    train_both(model, reference)


@on_ranks(2)
def test_a_parametrization_of_a_replica():
    (model, reference), other = pair("ddp"), pair("ddp")[0]
    for each in (model, reference, other):
        parametrize.register_parametrization(each.head, "weight", nn.Tanh())
    train_both(model, reference)
    with pytest.raises(RuntimeError, match="has not been averaged"):
        train(other.module, sgd(other.parameters()), [0])


@pytest.mark.parametrize("kind", ["class", "ddp"])
@on_ranks(2)
def test_an_unpickled_wrapper_must_be_wrapped_again(kind):
    model, reference = pair(kind)
    loaded = pickle.loads(pickle.dumps(model))
    with pytest.raises(RuntimeError, match="was unpickled"):
        train(loaded, sgd(loaded.parameters()), [0])
    train_both(wrap(kind, loaded.module), reference)


@on_ranks(2)
def test_replicas_that_are_converted_and_back():
    model, reference = pair("ddp")
    train_both(model.double().float(), reference)
    model.double().float().zero_grad()
    with pytest.raises(RuntimeError, match="has not been averaged"):
        train(model.module, sgd(model.parameters()), [0])


@every_kind
@on_ranks(2)
def test_parameters_that_are_only_lent_to_a_forward(kind):
    model, reference = pair(kind)
    grads = []
    for net in (getattr(model, "module", model), reference):
        lent = {"head.bias": torch.ones(WIDTH, requires_grad=True)}
        torch.func.functional_call(net, lent, batch(0)).square().sum().backward()
        grads.append(lent["head.bias"].grad)
    assert_close(*grads)


@pytest.mark.parametrize("when", ["before", "after"])
@on_ranks(2)
def test_channels_last_with_a_fused_optimizer(when):
    def loss(model, step, rank):
        return model(batch(step, rank).view(1, 4, 4, 6)).square().mean()

    def make(net):
        return torch.optim.SGD(net.parameters(), 0.1, 0.9, fused=True)

    reference = nn.Conv2d(4, 8, 3)
    if when == "before":
        reference.to(memory_format=torch.channels_last)
    theirs = torch.optim.SGD(reference.parameters(), 0.1, 0.9, foreach=False)
    train(reference, theirs, [0], loss, is_reference=True)
    reference.zero_grad()
    model = wrap("ddp", copy.deepcopy(reference))
    if when == "after":
        model.to(memory_format=torch.channels_last)
    ours = make(model)
    ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    ours.param_groups[0].update(fused=True, foreach=None)
    train(model, ours, range(1, 4), loss)
    assert model.weight.is_contiguous(memory_format=torch.channels_last)
    train(reference, theirs, range(1, 4), loss, is_reference=True)
    assert_same_weights(model, reference)


@on_ranks(2)
def test_channels_last_through_the_engine_s_optimizer_and_checkpoint(tmp_path):
    def loss(model, step, rank):
        return model(batch(step, rank).view(1, 4, 4, 6)).square().mean()

    def make():
        return nn.Conv2d(4, 8, 3).to(memory_format=torch.channels_last)

    (model, reference), other = pair("ddp", make), pair("ddp", make, seed=1)[0]
    train(model, FusedAdam(model.parameters(), eps=1e-3), range(2), loss)
    train(reference, torch.optim.Adam(reference.parameters(), eps=1e-3), range(2), loss, True)
    save_checkpoint(tmp_path / "saved", model)
    load_checkpoint(tmp_path / "saved", other)
    assert_same_weights(other, reference)
    assert other.weight.stride() == model.weight.stride() == reference.weight.stride()


@sharded
@on_ranks(2)
def test_a_conversion_after_training(kind):
    model, reference = pair(kind)
    train_both(model, reference, steps=[0])
    reference.load_state_dict(model.state_dict())
    for net in (model, reference):
        net.to(torch.bfloat16)
    assert_same_weights(model, reference, rtol=0, atol=0)
    assert model.head.weight.grad.dtype is torch.bfloat16
    assert torch.equal(model(batch(0).bfloat16()), reference(batch(0).bfloat16()))
    train_both(model.float(), reference.float())


@sharded
@on_ranks(2)
def test_a_model_that_is_sharded_in_bf16_and_trained_in_fp32(kind):
    def make():
        net = Net().bfloat16()
        net.first.requires_grad_(False)
        return net

    model, reference = pair(kind, make)
    for net in (model, reference):
        net.float().first.weight.data.add_(1e-4)  # which bf16 would lose
    train_both(model, reference)


@sharded
@pytest.mark.parametrize("is_detached", [False, True])
@on_ranks(2)
def test_a_parameter_that_is_replaced_before_the_first_forward(kind, is_detached):
    model, reference = pair(kind)
    for net in (model, reference):
        source = net.first.weight.detach() if is_detached else net.first.weight
        net.blocks[0].linear.weight = nn.Parameter(source * 0.5)
    train_both(model, reference)
    assert type(model.blocks[0].linear.weight) is ShardedTensor
    model.head.weight = nn.Parameter(torch.ones(WIDTH, WIDTH))
    with pytest.raises(RuntimeError, match="added or replaced"):
        loss_of(model, 0, None).backward()


@on_ranks(2)
def test_another_model_s_parameters_in_a_first_forward_are_left_alone():
    (model, reference), other = pair("fully_shard"), Net()
    torch.func.functional_call(model, dict(other.named_parameters()), batch(0))
    assert type(other.head.weight) is nn.Parameter
    train_both(model, reference)


@pytest.mark.parametrize(("is_tied", "dtype"), [(True, None), (False, torch.bfloat16)], ids=str)
@on_ranks(2)
def test_resized_token_embeddings(is_tied, dtype):
    def make():
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
        config = transformers.LlamaConfig(
            vocab_size=40, num_attention_heads=2, tie_word_embeddings=is_tied, **sizes
        )
        return transformers.LlamaForCausalLM(config)

    def loss(net, step, rank):
        ids = torch.arange(36, 44).roll(step + rank)[None]
        return net(input_ids=ids, labels=ids).loss

    options = {"mp_policy": MixedPrecisionPolicy(dtype)}
    model, reference = pair("fully_shard", make, **options)
    for net in (model, reference):
        torch.manual_seed(1)
        net.resize_token_embeddings(44)
    for net in (model, wrap("fully_shard", reference, **options)):
        train(net, sgd(net.parameters()), range(2), loss)
    assert_same_weights(model, reference)
    assert all(type(param) is ShardedTensor for param in model.parameters())
