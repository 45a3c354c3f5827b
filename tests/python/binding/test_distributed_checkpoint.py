"""torch.distributed.checkpoint on sharded models, and beside PyTorch's own fully_shard."""

import copy
import pickle
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import fsdp
from torch.distributed.checkpoint import state_dict as helpers
from torch.distributed.checkpoint.state_dict import StateDictOptions
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import distribute_tensor
from toy import (
    Net,
    assert_close,
    assert_same_weights,
    batch,
    every_transport,
    pair,
    sgd,
    sharded,
    train,
    train_both,
    wrap,
)

from shardwright.torch import FullyShardedDataParallel as FSDP
from shardwright.torch import FusedAdam, ShardedTensor, StateDictType
from shardwright.torch._engine.shards import Shards
from support.devices import DEVICE, any_device
from support.ranks import on_ranks


def no_gathering():
    return mock.patch.object(Shards, "whole", side_effect=AssertionError("a tensor was gathered"))


def state_of(model, optimizer, **options):
    states = helpers.get_state_dict(model, optimizer, options=StateDictOptions(**options))
    return dict(zip(["model_state_dict", "optim_state_dict"], states, strict=True))


def resume(model, folder, **options):
    optimizer = sgd(model.parameters())
    optimizer.zero_grad()  # or PyTorch makes no state to load into
    state = state_of(model, optimizer, **options)
    dcp.load(state, checkpoint_id=folder)
    helpers.set_state_dict(model, optimizer, **state)
    return optimizer


def assert_trains_on_alike(model, optimizer, reference, theirs):
    train(model, optimizer, [3])
    train(reference, theirs, [3], is_reference=True)
    assert_close(
        helpers.get_model_state_dict(model, options=StateDictOptions(full_state_dict=True)),
        dict(reference.state_dict()),
    )


def under_pytorch():
    model, mesh = Net(), init_device_mesh("cpu", (dist.get_world_size(),))
    for unit in [*model.blocks, model]:
        fsdp.fully_shard(unit, mesh=mesh)
    return model


@any_device
@every_transport
@pytest.mark.parametrize("cpu_offload", [False, True])
@on_ranks(2)
def test_nothing_is_gathered(transport, cpu_offload, tmp_path):
    model, reference = pair("fully_shard")
    ours, theirs = train_both(model, reference)
    resumed = pair("class", seed=1)[0]
    resumed(batch(0))
    with no_gathering():
        dcp.save(state_of(model, ours, cpu_offload=cpu_offload), checkpoint_id=tmp_path)
        optimizer = resume(resumed, tmp_path, cpu_offload=cpu_offload)
    assert_trains_on_alike(resumed, optimizer, reference, theirs)


@sharded
@on_ranks(2)
def test_the_model_itself_is_saved_and_loaded(kind, tmp_path):
    model, reference = pair(kind, lambda: Net().bfloat16())
    resumed = pair(kind, lambda: Net().bfloat16(), seed=1)[0]
    with no_gathering():
        dcp.save({"model": model}, checkpoint_id=tmp_path)
        dcp.load({"model": resumed}, checkpoint_id=tmp_path)
    assert_same_weights(resumed, reference, rtol=0, atol=0)
    stored = dcp.FileSystemReader(tmp_path).read_metadata().state_dict_metadata
    assert {each.properties.dtype for each in stored.values()} == {torch.bfloat16}


@any_device
@pytest.mark.parametrize("stager", ["default", "writer", "cached", "pickled"])
@on_ranks(2)
def test_training_goes_on_during_async_save(stager, tmp_path):
    model, reference = pair("fully_shard")
    optimizer, theirs = train_both(model, reference, steps=[0])
    early = state_of(model, optimizer)
    writer = dcp.FileSystemWriter(tmp_path, cache_staged_state_dict=stager == "cached")
    if stager == "cached":  # PyTorch would pin its memory
        writer.state_dict_cache = dcp.FileSystemWriter(tmp_path).stage(early)
    train(model, optimizer, [1, 2])
    train(reference, theirs, [1, 2], is_reference=True)
    with no_gathering():
        if stager == "pickled":  # as for a process of its own
            staged = pickle.dumps(writer.stage(early))
        elif stager == "default":
            saving = dcp.async_save(early, checkpoint_id=tmp_path)
        else:
            saving = dcp.async_save(early, storage_writer=writer)
    train(model, optimizer, [7])
    if stager == "pickled":
        dcp.save(pickle.loads(staged), storage_writer=writer)
    else:
        saving.result()
    assert_trains_on_alike(model, resume(model, tmp_path), reference, theirs)


def assert_holds(folder, reference):
    state = {key: torch.zeros_like(each) for key, each in reference.state_dict().items()}
    dcp.load(state, checkpoint_id=folder, no_dist=True)
    assert_close(state, dict(reference.state_dict()))


@pytest.mark.skipif(torch.__version__ < "2.9", reason="it stages on the caller's thread")
@on_ranks(2)
def test_an_early_state_dict_is_current_when_a_thread_stages_it(tmp_path):
    model, reference = pair("fully_shard")
    early = model.state_dict()
    train_both(model, reference)
    stager = dcp.staging.DefaultStager(dcp.staging.StagingOptions(False, False, True, False))
    dcp.async_save(early, checkpoint_id=tmp_path, async_stager=stager).upload_completion.result()
    stager.close()
    assert_holds(tmp_path, reference)


@pytest.mark.parametrize("is_async", [False, True])
@on_ranks(2)
def test_a_rank_that_saves_alone_writes_whole_weights(is_async, tmp_path):
    model, reference = pair("fully_shard")
    state, alone = helpers.get_model_state_dict(model), dist.new_group([0])
    if dist.get_rank() == 0:
        if is_async:
            dcp.async_save(state, checkpoint_id=tmp_path, process_group=alone).result()
        else:
            dcp.save(state, checkpoint_id=tmp_path, no_dist=True)
        assert_holds(tmp_path, reference)
    dist.barrier()


@pytest.mark.parametrize("writer", ["ours", "pytorch"])
@pytest.mark.skipif(torch.__version__ < "2.9", reason="its fully_shard trains wrongly on Gloo")
@on_ranks(2)
def test_checkpoints_go_to_and_from_pytorch_s_fully_shard(writer, tmp_path):
    source = wrap("fully_shard", Net()) if writer == "ours" else under_pytorch()
    torch.manual_seed(0)
    reference = Net()
    optimizer, theirs = sgd(source.parameters()), sgd(reference.parameters())
    train(source, optimizer, range(3))
    train(reference, theirs, range(3), is_reference=True)
    dcp.save(state_of(source, optimizer), checkpoint_id=tmp_path)
    target = under_pytorch() if writer == "ours" else wrap("fully_shard", Net())
    assert_trains_on_alike(target, resume(target, tmp_path), reference, theirs)


class OddShapes(nn.Module):
    def __init__(self):
        super().__init__()
        shapes = [(), (0, 3), (1,), (7, 5, 3, 11), (2, 700), (1100,)]
        self.all = nn.ParameterList(torch.randn(shape) for shape in shapes)
        self.tied = self.all[3]


@pytest.mark.parametrize("writer", ["ours", "pytorch"])
@on_ranks(3)
def test_another_number_of_ranks(writer, tmp_path):
    """Three ranks write, and two of them read."""

    def on(mesh, wrapper, model):
        if wrapper == "ours":
            return wrap("fully_shard", model, mesh=mesh)
        return fsdp.fully_shard(model, mesh=mesh, ignored_params={model.all[0]})

    reference = OddShapes()
    source = on(init_device_mesh("cpu", (3,)), writer, copy.deepcopy(reference))
    dcp.save({"model": source}, checkpoint_id=tmp_path)
    group = dist.new_group([0, 1])
    if dist.get_rank() < 2:
        mesh = dist.DeviceMesh.from_group(group, "cpu")
        for reader in ["ours", "pytorch"]:
            target = on(mesh, reader, OddShapes())
            dcp.load({"model": target}, checkpoint_id=tmp_path, process_group=group)
            whole = helpers.get_model_state_dict(target, options=StateDictOptions(True))
            assert_close(whole, dict(reference.state_dict()), rtol=0, atol=0)
    dist.barrier()


@any_device
@pytest.mark.parametrize("is_fused", [False, True])
@on_ranks(2)
def test_rank_0_gathers_and_broadcasts(is_fused):
    def adam(params, is_fused=is_fused):
        return (FusedAdam if is_fused else torch.optim.AdamW)(params, eps=1e-3, weight_decay=0.1)

    model, reference = pair("fully_shard")
    ours, theirs = adam(model.parameters()), adam(reference.parameters(), False)
    train(model, ours, range(3))
    train(reference, theirs, range(3), is_reference=True)
    state = state_of(model, ours, full_state_dict=True, cpu_offload=True)
    if dist.get_rank() == 0:
        moment = state["optim_state_dict"]["state"]["head.weight"]["exp_avg"]
        assert type(moment) is type(state["model_state_dict"]["head.weight"]) is torch.Tensor
        assert_close(moment, theirs.state[reference.head.weight]["exp_avg"].cpu())
    else:
        assert list(state.values()) == [{}, {}]
    with torch.device("meta"):
        resumed = Net()
    resumed = wrap("fully_shard", resumed, mesh=init_device_mesh(DEVICE, (2,)))
    optimizer = adam(resumed.parameters())
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True, cpu_offload=True)
    held = set()
    resumed.register_load_state_dict_pre_hook(
        lambda _, got, *__: held.update(map(type, got.values()))
    )
    helpers.set_model_state_dict(resumed, state["model_state_dict"], options=options)
    helpers.set_optimizer_state_dict(resumed, optimizer, state["optim_state_dict"], options=options)
    assert held == {ShardedTensor}
    assert type(optimizer.state[resumed.head.weight]["exp_avg"]) is ShardedTensor
    assert_trains_on_alike(resumed, optimizer, reference, theirs)


@pytest.mark.parametrize("is_template_made", [False, True])
@on_ranks(2)
def test_the_sharded_state_dict_type(is_template_made, tmp_path):
    model, reference = pair("class")
    ours, theirs = train_both(model, reference)
    resumed = pair("class", seed=1)[0]
    optimizer = sgd(resumed.parameters())
    train(resumed, optimizer, [0])
    with no_gathering():
        for each, its, move in [(model, ours, dcp.save), (resumed, optimizer, dcp.load)]:
            with FSDP.state_dict_type(each, StateDictType.SHARDED_STATE_DICT):
                state = {"model": each.state_dict(), "optim": FSDP.optim_state_dict(each, its)}
            move(state, checkpoint_id=tmp_path)
        resumed.load_state_dict(state["model"])
        if is_template_made:
            reader = dcp.FileSystemReader(tmp_path)
            state = dcp.load_sharded_optimizer_state_dict(state["model"], "optim", reader)
        optimizer.load_state_dict(FSDP.optim_state_dict_to_load(resumed, optimizer, state["optim"]))
    assert_trains_on_alike(resumed, optimizer, reference, theirs)


@on_ranks(2)
def test_pytorch_s_sharded_tensors_are_loaded():
    reference = Net()
    theirs = sgd(reference.parameters())
    train(reference, theirs, range(3), is_reference=True)
    with torch.device("meta"):
        model = Net()
    optimizer = sgd(wrap("fully_shard", model).parameters())
    like = model.state_dict()["head.weight"]

    def cut(tensors):
        return {
            k: distribute_tensor(v, like.device_mesh, like.placements) for k, v in tensors.items()
        }

    model.load_state_dict(cut(reference.state_dict()))
    state = theirs.state_dict()
    optimizer.load_state_dict(state | {"state": {k: cut(v) for k, v in state["state"].items()}})
    assert_trains_on_alike(model, optimizer, reference, theirs)


@pytest.mark.skipif(torch.__version__ < "2.9", reason="its writer has no save_distributed")
@on_ranks(2)
def test_safetensors_files_get_whole_rows(tmp_path):
    model, reference = pair("fully_shard", lambda: Net().bfloat16())
    writer = dcp.HuggingFaceStorageWriter(str(tmp_path), save_distributed=True)
    dcp.save(helpers.get_model_state_dict(model), storage_writer=writer)
    loaded = pair("fully_shard", lambda: Net().bfloat16(), seed=1)[0]
    reader = dcp.HuggingFaceStorageReader(str(tmp_path), thread_count=2)
    dcp.load(helpers.get_model_state_dict(loaded), storage_reader=reader)
    assert_same_weights(loaded, reference, rtol=0, atol=0)


@on_ranks(2)
def test_what_can_t_be_saved_is_named(tmp_path):
    with torch.device("meta"):
        blank = Net()
    with pytest.raises(dcp.CheckpointException, match=r"first\.weight was on the meta device"):
        dcp.save({"model": wrap("fully_shard", blank)}, checkpoint_id=tmp_path)
    weight = pair("fully_shard")[0].head.weight.detach()
    with pytest.raises(dcp.CheckpointException, match=r"transpose of head\.weight"):
        dcp.save({"weight": weight.T}, checkpoint_id=tmp_path)
