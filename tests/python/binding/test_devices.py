"""The binding on a device other than the CPU. See support/devices.py."""

import copy
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from toy import (
    Net,
    assert_close,
    assert_same_weights,
    batch,
    every_kind,
    pair,
    sgd,
    sharded,
    train,
    train_both,
    wrap,
)

from shardwright import _native
from shardwright._native import sw
from shardwright.torch import (
    EMA,
    CPUOffload,
    CPUOffloadPolicy,
    FusedAdam,
    MixedPrecision,
    _private,
    load_checkpoint,
    save_checkpoint,
)
from shardwright.torch import FullyShardedDataParallel as FSDP
from shardwright.torch._ranks.devices import choose_device
from shardwright.torch._ranks.gpu import Gpu, gpu_for
from support import devices
from support.devices import DEVICE, KIND, any_device
from support.ranks import ROOT, on_ranks

needs_gpu = pytest.mark.skipif(KIND != "cuda", reason="needs a GPU: run make test-gpu")


@any_device
@on_ranks(2)
def test_the_engine_is_on_the_device_and_in_pytorch_s_pool():
    model, _ = pair("class")
    world = model._wrappings()[0].world
    has_peers = os.environ.get("SHARDWRIGHT_MAPPING") != "0"
    apart = b"nccl" if KIND != "cpu" and devices.has_a_gpu_each() else b"staged"
    carrier = b"shm" if KIND == "cpu" else b"peer" if has_peers else apart
    assert sw.comm_carrier(world) == carrier
    assert all(param.device.type == DEVICE for param in model.parameters())
    if KIND != "cpu" and not has_peers:  # what peers reach can't come from a pool
        address = model.first.weight._shards.engine.shards[0].data
        assert any(0 <= address - start < len(block) for start, block in world.gpu._blocks.items())


@any_device
@sharded
@on_ranks(2)
def test_one_rank_evaluates_while_the_other_waits_in_a_barrier(kind):
    model, reference = pair(kind)
    for turn in range(2):
        train_both(model, reference, steps=[turn])
        if dist.get_rank() == turn:
            with torch.no_grad():
                assert_close(model(batch(9)), reference(batch(9)))
        dist.barrier()


@any_device
@every_kind
@on_ranks(2)
def test_a_fused_optimizer_with_an_average_resumes(kind, tmp_path):
    def start():
        model, reference = pair(kind)
        return model, FusedAdam(model.parameters(), 0.01, eps=1e-3), EMA(model, 0.5), reference

    model, optimizer, average, reference = start()
    train(model, optimizer, range(2))
    average.update()
    save_checkpoint(tmp_path / "saved", model, optimizer, ema=average)
    resumed, its_optimizer, its_average, _ = start()
    load_checkpoint(tmp_path / "saved", resumed, its_optimizer, ema=its_average)
    train(resumed, its_optimizer, [2])
    theirs = torch.optim.AdamW(reference.parameters(), 0.01, eps=1e-3, weight_decay=0)
    train(reference, theirs, range(3), is_reference=True)
    assert_same_weights(resumed, reference)
    assert_same_weights(its_average, average, rtol=0, atol=0)


@any_device
@on_ranks(2)
def test_master_weights_are_read_beside_a_bf16_copy():
    model, reference = pair("class", mixed_precision=MixedPrecision(torch.bfloat16))
    assert model(batch(0)).dtype is torch.bfloat16
    assert_same_weights(model, reference, rtol=0, atol=0)


OPTIMIZERS = {
    "sgd": sgd,
    "adamw": lambda params: torch.optim.AdamW(params, 0.01, foreach=True),
    "fused": lambda params: FusedAdam(params, 0.01),
}


def is_in_host_memory(tensor):
    """In a pinned block of PyTorch's, or in the engine's offloaded shards."""
    buffer = tensor._shards.buffer
    if buffer.numel() == 0 or torch.is_tensor(getattr(buffer.untyped_storage(), "owner", None)):
        return True
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "shardwright-offload" in line]
    return any(int(start, 16) <= buffer.data_ptr() < int(end, 16) for start, end in spans)


@any_device
@pytest.mark.skipif(KIND == "cpu", reason="the CPU has nothing to offload")
@pytest.mark.parametrize(
    "kind, optimizer_name, is_alone",
    [("class", "sgd", False), ("fully_shard", "adamw", False), ("class", "fused", True)],
)
@on_ranks(2)
def test_offloading_changes_the_place_and_no_bit(kind, optimizer_name, is_alone):
    group = dist.new_subgroups(1)[0] if is_alone else None
    options = {"process_group": group} if is_alone else {}
    offload = {"cpu_offload": CPUOffload(offload_params=True)}
    if kind == "fully_shard":
        offload = {"offload_policy": CPUOffloadPolicy()}
    model, resident = pair(kind, **options, **offload)[0], pair(kind, **options)[0]
    optimizer, its_twin = (OPTIMIZERS[optimizer_name](m.parameters()) for m in (model, resident))

    def expect_offloaded():
        for param in model.parameters():
            assert is_in_host_memory(param) and is_in_host_memory(param.grad)
            state = [each for each in optimizer.state[param].values() if hasattr(each, "_shards")]
            assert state and (optimizer_name == "fused" or all(map(is_in_host_memory, state)))

    train(model, optimizer, range(2))
    expect_offloaded()
    optimizer.load_state_dict(optimizer.state_dict())
    train(model, optimizer, [2])
    expect_offloaded()
    train(resident, its_twin, range(3))
    assert_same_weights(model, resident, rtol=0, atol=0)
    assert is_alone or not all(map(is_in_host_memory, resident.parameters()))

    gpu = model._wrappings()[0].world.gpu
    before = sum(map(len, gpu._blocks.values()))
    train(model, FusedAdam(model.parameters(), 0.01), [3])
    assert sum(map(len, gpu._blocks.values())) - before < 4 * model.first.weight.numel()


@any_device
@needs_gpu
@on_ranks(2)
def test_a_forward_needs_no_driver_of_a_rank_that_is_loading_a_kernel(tmp_path):
    model, reference = pair("class")
    with torch.no_grad():
        model(batch(9))  # which loads rank 0's kernels
    train_both(model, reference)
    unused_input = torch.ones(8, dtype=torch.float64, device=DEVICE)
    dist.barrier()
    if dist.get_rank() == 1:
        torch.cuda._sleep(20_000_000_000)  # cycles, for about 10 s
        (tmp_path / "asleep").touch()
        unused_input.logcumsumexp(0)  # its first launch waits in the driver
        torch.cuda.synchronize()
        was_first = (tmp_path / "done").exists()
    else:
        while not (tmp_path / "asleep").exists():
            time.sleep(0.01)
        time.sleep(0.5)  # for rank 1 to get into the driver
        with torch.no_grad():
            output = model(batch(9)).cpu()
            (tmp_path / "done").touch()
            assert_close(output, reference(batch(9)).cpu())
    dist.barrier()
    assert dist.get_rank() == 0 or was_first, "rank 0's forward waited for rank 1's GPU"


@any_device
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs a second GPU")
@on_ranks(2)
def test_the_current_gpu_stays_the_script_s():
    model, _ = pair("class")
    inputs, other = batch(0), (torch.cuda.current_device() + 1) % torch.cuda.device_count()
    with torch.cuda.device(other):
        model(inputs).sum().backward()
        assert torch.cuda.current_device() == other


@any_device
@needs_gpu
@pytest.mark.parametrize("kind", ["class", "ddp"])
@on_ranks(2)
def test_a_module_and_its_inputs_are_moved_from_the_cpu(kind):
    model = nn.Sequential(Net(), nn.BatchNorm1d(24).eval())
    reference = copy.deepcopy(model).cuda()
    index = torch.cuda.current_device()
    model = wrap(
        kind, model, **({"device_ids": [index]} if kind == "ddp" else {"device_id": index})
    )
    assert_close(model(batch(0).cpu()), reference(batch(0)))
    train_both(model, reference)


@any_device
@needs_gpu
@every_kind
@on_ranks(2)
def test_the_engine_follows_the_current_stream(kind):
    model, reference = pair(kind)
    optimizer = sgd(model.parameters())
    for step in range(4):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(20_000_000)
            train(model, optimizer, [step])
        torch.cuda.current_stream().wait_stream(side)
    train(reference, sgd(reference.parameters()), range(4), is_reference=True)
    assert_same_weights(model, reference)


@pytest.mark.skipif(KIND != "cpu", reason="it is what runs them")
def test_the_tests_for_any_device_on_emulated_gpus():
    if not (devices.EMULATION / "libshardwright.so").exists():
        pytest.skip("this build has no emulation of CUDA: it needs nvcc and make test-c")
    chosen = ["-m", "any_device"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen, __file__],
        cwd=ROOT,
        env=os.environ | {"SW_TEST_DEVICE": "emulated"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def four_gpus(monkeypatch):
    state = SimpleNamespace(current=0, is_initialized=False, backends=["cpu"])
    group = lambda: SimpleNamespace(_device_types=list(map(torch.device, state.backends)))  # noqa: E731
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: state.is_initialized)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: state.current)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: setattr(state, "current", index))
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist.distributed_c10d, "_get_default_group", group)
    monkeypatch.setenv("LOCAL_RANK", "6")
    return state


def test_how_the_device_is_chosen(four_gpus):
    def chosen(*places, wanted=None, mesh=None):
        params = [SimpleNamespace(device=torch.device(place)) for place in places]
        mesh = mesh and SimpleNamespace(device_type=mesh)
        return str(choose_device(params, wanted, mesh))

    assert chosen("cpu", "meta") == "cpu"
    assert chosen("cpu", "cuda:3") == "cuda:3"
    assert chosen("cpu", wanted=1) == "cuda:1"
    assert chosen("meta", mesh="cuda") == "cuda:2"  # the local rank's
    four_gpus.backends = ["cpu", "cuda"]
    assert chosen("cpu") == "cpu"
    four_gpus.backends, four_gpus.is_initialized, four_gpus.current = ["cuda"], True, 1
    assert chosen("cpu") == "cuda:1"  # the script's own choice
    assert chosen("cpu", mesh="cpu") == "cpu"
    with pytest.raises(NotImplementedError, match="on cuda:0 and cuda:1; start one rank for each"):
        chosen("cuda:0", "cuda:1")
    with pytest.raises(NotImplementedError, match="not on mps"):
        chosen("cpu", wanted="mps")


def test_a_call_leaves_the_current_gpu_as_it_was(four_gpus, monkeypatch):
    def leave(_comm):
        four_gpus.current = 3
        raise _native.Error("it failed too")

    monkeypatch.setattr(_native, "_library", lambda: {"sw_comm_leave": leave})
    monkeypatch.setattr(_private, "return_to_gpu", torch.cuda.set_device)
    four_gpus.current = 1
    gpu_for(torch.device("cuda", 3))
    try:
        with pytest.raises(_native.Error, match="failed too"):
            sw.comm_leave(None)
    finally:
        _native.decorate_calls(None)
    assert four_gpus.current == 1


def test_only_a_change_of_stream_is_passed_on(monkeypatch):
    streams, told = iter([0, 1 << 40, 1 << 40, 0]), []
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: next(streams), False)
    engine = SimpleNamespace(comm_set_stream=lambda _, stream: told.append(stream))
    monkeypatch.setattr("shardwright.torch._ranks.gpu.sw", engine)
    gpu = Gpu(torch.device("cuda", 0))
    for _ in range(4):
        gpu.follow_stream(None)
    assert told == [1 << 40, 0]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(RuntimeError, match=r"there is no GPU to use|this build has no CUDA"):
        FSDP(Net(), device_id=0)
