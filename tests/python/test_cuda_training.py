"""`--device cuda` beside the CPU: on the doubles of CUDA, or with SW_TEST_DEVICE=cuda on a GPU.

It needs no package but NumPy, so that it runs on a machine that has only PyTorch.
"""

import functools
import json
import os
import re
import shutil
import statistics
import subprocess

import numpy as np
import pytest

from support import models
from support.command import BUILD, Command, read_metrics, weights_digest

ON_GPU = os.environ.get("SW_TEST_DEVICE") == "cuda"
emulated_only = pytest.mark.skipif(ON_GPU, reason="it sets up the doubles")

VOCAB_SIZE = models.VOCAB_SIZE
LONGEST = 150  # more than one block of attention
COMMON = {"vocab_size": VOCAB_SIZE, "initializer_range": 0.2}
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 52,
    "num_hidden_layers": 2,
    "max_position_embeddings": LONGEST,
}
CONFIGS = {
    "bert": {**COMMON, **SIZES, "num_attention_heads": 2},
    "gpt2": {**COMMON, "n_embd": 32, "n_layer": 2, "n_head": 1, "n_positions": LONGEST},
    "llama": {
        **COMMON,
        **SIZES,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "attention_dropout": 0.1,
    },
}
# With dropout, whose masks are the same on every device. Adam would hide a wrong factor.
RECIPE = {
    "optimizer": "sgd",
    "lr": 0.05,
    "max_grad_norm": 0,
    "steps": 2,
    "batch_size": 6,
    "micro_batch_size": 2,
    "no_checkpoints": True,
}
ROUNDOFF = {"bf16": 2**-8, "fp16": 2**-11}


@pytest.fixture(scope="module")
def command():
    path = BUILD / ("shardwright" if ON_GPU else "shardwright-emulated")
    if not ON_GPU and not path.exists():
        pytest.skip("this build has no CUDA")
    return Command(path)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    ids = [1 + i * i % (VOCAB_SIZE - 1) for i in range(LONGEST)]
    records = [*models.make_records(11, VOCAB_SIZE), {"input_ids": ids, "labels": ids[::-1]}]
    return models.write_records(tmp_path_factory.mktemp("data") / "records.jsonl", records)


@pytest.fixture(scope="module")
def start_of(command, data, tmp_path_factory):
    """A model folder whose biases and norms have left their initial values."""

    @functools.cache
    def make(kind):
        folder = tmp_path_factory.mktemp(kind)
        (folder / "config.json").write_text(json.dumps({"model_type": kind, **CONFIGS[kind]}))
        settings = {**RECIPE, "optimizer": "adamw", "lr": 0.02, "device": "cpu"}
        command("train", model=folder, data=data, out=folder / "run", **settings)
        return folder / "run" / "model"

    return make


@pytest.fixture(scope="module")
def train(command, start_of, data, tmp_path_factory):
    @functools.cache
    def run(kind, precision, device="cuda", ranks=1, gpus=None, **settings):
        out = tmp_path_factory.mktemp("run")
        env = {"CUDA_VISIBLE_DEVICES": gpus} if gpus else {}
        settings = {**RECIPE, "precision": precision, "device": device, "ranks": ranks, **settings}
        command("train", model=start_of(kind), data=data, out=out, env=env, **settings)
        return out

    return run


def read_weights(folder):
    content = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    tensors = json.loads(content[8:start])
    tensors.pop("__metadata__", None)
    return {
        name: np.frombuffer(content[start:][slice(*tensor["data_offsets"])], np.float32)
        for name, tensor in tensors.items()
    }


def update_errors(start, run, expected_run):
    """For each tensor, the error of its update as a share of that update."""
    before, ours, theirs = map(read_weights, [start, run / "model", expected_run / "model"])
    sizes = {name: np.linalg.norm(theirs[name] - before[name]) for name in before}
    # The keys' bias has no true gradient.
    floor = 0.01 * np.median(list(sizes.values()))
    return {
        name: np.linalg.norm(ours[name] - theirs[name]) / (sizes[name] + floor) for name in ours
    }


def losses(run):
    return [step["loss"] for step in read_metrics(run)]


def outcome(run):
    return weights_digest(run), [(step["loss"], step["grad_norm"]) for step in read_metrics(run)]


@pytest.mark.parametrize("kind", CONFIGS)
def test_fp32_agrees_with_the_cpu(train, start_of, kind):
    ours, theirs = train(kind, "fp32"), train(kind, "fp32", "cpu")
    assert losses(ours) == pytest.approx(losses(theirs), rel=1e-5)
    assert max(update_errors(start_of(kind), ours, theirs).values()) < 1e-3


@pytest.mark.parametrize("kind, precision", [*((k, "bf16") for k in CONFIGS), ("gpt2", "fp16")])
def test_16_bits_are_as_near_to_fp32_as_on_the_cpu(train, start_of, kind, precision):
    """Rounding errors are random, and any last bit draws them anew. So each tensor's is taken over
    several seeds, and the closest bound is on the mean over all tensors."""
    settings = {"loss_scale": 1024} if precision == "fp16" else {}

    def errors_on(device):
        draws = []
        for seed in range(4):
            exact = train(kind, "fp32", "cpu", seed=seed)
            run = train(kind, precision, device, seed=seed, **settings)
            assert losses(run) == pytest.approx(losses(exact), rel=5e-3)
            draws.append(update_errors(start_of(kind), run, exact))
        errors = {name: np.mean([draw[name] for draw in draws]) for name in draws[0]}
        # The keys' bias moves by rounding alone, in PyTorch too, and by several times as much in
        # one run as in the next. It must stay below the floor.
        for name in [name for name in errors if name.endswith("key.bias")]:
            assert errors.pop(name) < 1, name
        return errors

    ours, theirs = errors_on("cuda"), errors_on("cpu")
    assert max(theirs.values()) < 25 * ROUNDOFF[precision]
    ratios = {name: ours[name] / theirs[name] for name in ours}
    assert {name: ratio for name, ratio in ratios.items() if not ratio < 2} == {}
    assert statistics.geometric_mean(ratios.values()) < 1.25


@pytest.mark.parametrize(
    "kind, precision, layout",
    [
        ("bert", "bf16", {"ranks": 2}),
        ("gpt2", "bf16", {"ranks": 2, "recompute": True}),
        ("llama", "bf16", {"ranks": 2, "strategy": "ddp"}),
        ("llama", "fp32", {"ranks": 3, "strategy": "zero2"}),
    ],
    ids=str,
)
def test_same_bits_on_any_number_of_ranks(train, kind, precision, layout):
    assert outcome(train(kind, precision, **layout)) == outcome(train(kind, precision))


def test_muon_multiplies_on_the_device(train, start_of):
    settings = {"optimizer": "muon", "lr": 0.001, "steps": 1, "eps": 1e-4}
    ours, theirs = train("gpt2", "fp32", **settings), train("gpt2", "fp32", "cpu", **settings)
    # Its iteration is in bf16, and magnifies a last bit of the gradient.
    assert max(update_errors(start_of("gpt2"), ours, theirs).values()) < 0.1


def test_an_offloaded_run_resumes_on_other_ranks(command, start_of, data, train, tmp_path):
    settings = {"optimizer": "adamw", "lr": 0.01, "ema": 0.5}
    whole = train("gpt2", "bf16", **settings)
    files = {"model": start_of("gpt2"), "data": data, "out": tmp_path}
    settings = {**RECIPE, **files, **settings, "device": "cuda", "no_checkpoints": False}
    command("train", **settings, ranks=2, offload_optimizer=True, stop_after=1, status=None)
    assert len(read_metrics(tmp_path)) == 1
    command("train", **settings, ranks=1, resume=True)
    assert outcome(tmp_path) == outcome(whole)
    assert weights_digest(tmp_path, "model-ema") == weights_digest(whole, "model-ema")


def test_eval_agrees_with_the_cpu(command, start_of, data):
    settings = {"model": start_of("llama"), "data": data, "precision": "fp32"}
    ours, theirs = (command.json("eval", device=each, **settings) for each in ["cuda", "cpu"])
    assert ours == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize("kind, text", [("bert", "ba be [MASK] bo"), ("llama", "ba be")])
def test_predict_agrees_with_the_cpu(command, start_of, tmp_path, kind, text):
    model = shutil.copytree(start_of(kind), tmp_path / "model")
    (model / "vocab.txt").write_text("\n".join(models.SPECIAL_TOKENS + models.WORDS) + "\n")
    settings = {"model": model, "precision": "fp32", "top": 3}
    if kind != "bert":
        settings["max_new_tokens"] = 3
    ours, theirs = (command("predict", text, device=d, **settings).stdout for d in ["cuda", "cpu"])
    number = re.compile(r"\d\.\d{4}")
    assert number.sub("", ours) == number.sub("", theirs)
    chances = [[float(each) for each in number.findall(output)] for output in (ours, theirs)]
    assert chances[0] and chances[0] == pytest.approx(chances[1], abs=1.1e-4)


@emulated_only
def test_the_default_is_a_rank_on_each_gpu(command, start_of, data, train, tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": "0,1", "SHARDWRIGHT_NCCL": "0"}
    files = {"model": start_of("bert"), "data": data, "out": tmp_path}
    said = command("train", **files, **RECIPE, device=None, env=env).stderr
    assert said.count("has not run on a GPU") == 1
    assert re.search(r"Ranks +2 ", said) and "precision bf16" in said
    assert outcome(tmp_path) == outcome(train("bert", "bf16"))


@emulated_only
def test_out_of_memory_names_the_size_and_the_flags(command, start_of, tmp_path):
    records = [{"input_ids": [1] * LONGEST}] * 1000
    data = models.write_records(tmp_path / "many.jsonl", records)
    settings = {"model": start_of("gpt2"), "data": data, "out": tmp_path / "run", "device": "cuda"}
    sizes = {"batch_size": 1000, "micro_batch_size": 1000}
    env = {"SW_EMULATION_MEMORY_MIB": "100"}
    result = command("train", **settings, **sizes, env=env, status=None)
    assert result.returncode not in (0, 2)
    assert re.search(r"warning: each rank needs .* with --micro-batch-size \d+", result.stderr)
    error = result.stderr.splitlines()[-1]
    assert re.search(r"activations.* out of memory on GPU 0.* [\d.]+ MiB.*--recompute", error)


WITH_TRIAL = {"SHARDWRIGHT_TEST_TRIAL": "1"}


@emulated_only
@pytest.mark.parametrize("verb", ["train", "eval", "predict"])
def test_a_wrong_kernel_stops_all_ranks_before_a_step(command, start_of, data, tmp_path, verb):
    model = shutil.copytree(start_of("bert"), tmp_path / "model")
    (model / "vocab.txt").write_text("\n".join(models.SPECIAL_TOKENS + models.WORDS) + "\n")
    words, settings = [], {"model": model, "device": "cuda", "precision": "fp16"}
    env = {"SW_EMULATION_IDLE_RANK": "0", **WITH_TRIAL}
    if verb == "predict":
        words = ["ba [MASK]"]
    else:
        settings["data"] = data
    if verb == "train":
        settings |= {"out": tmp_path / "run", "ranks": 2}
        env["SW_EMULATION_UNGUARDED"] = "1"  # which is faster, for the rank that passes
    result = command(verb, *words, **settings, env=env, status=1)
    assert len(re.findall(r"failed its trial on GPU 0: (zero|copy) \(fp16", result.stderr)) == 1
    assert not result.stdout and "step 1" not in result.stderr


@emulated_only
def test_sound_kernels_pass_their_trial(command, start_of, data):
    settings = {"model": start_of("gpt2"), "data": data, "device": "cuda"}
    env = {"SW_EMULATION_UNGUARDED": "1"}
    tried = command.json("eval", **settings, env=env | WITH_TRIAL)
    assert tried == command.json("eval", **settings, env=env)


@emulated_only
def test_check_reports_the_machine_and_every_wrong_kernel(command):
    env = {"SW_EMULATION_IDLE_RANK": "0", "SW_EMULATION_UNGUARDED": "1"}
    report = command("check", device="cuda", env=env, status=1).stdout
    assert re.search(r"GPUs +ok +an emulated GPU, compute capability 8.0, 80 GiB; 1 in use", report)
    assert re.search(r"versions +ok .* runtime 1\d\.\d, cuBLASLt .*, NCCL not used", report)
    assert re.search(r"engine kernels +FAILED .*add differs", report)
    assert re.search(r"model kernels +FAILED .*Also: .*column sum", report)


@emulated_only
def test_an_old_driver_is_told_which_one_is_needed(command):
    message = command.error("check", device="cuda", env={"SW_EMULATION_DRIVER": "11080"})
    assert re.search("for CUDA 11, .*(12, which needs driver 525|13, .* driver 580)", message)


def test_without_a_gpu_only_a_plan_takes_cuda(shardwright, start_of, data):
    settings = {"model": start_of("bert"), "device": "cuda", "env": {"CUDA_VISIBLE_DEVICES": ""}}
    assert re.match(
        "--device cuda: .*(no GPU|no CUDA)", shardwright.error("eval", data=data, **settings)
    )
    kept, offloaded = (
        shardwright.json("plan", json=True, offload_optimizer=each, **settings)
        for each in (False, True)
    )
    assert kept["precision"] == "bf16"
    assert kept["strategies"]["fsdp"]["optimizer_bytes"] > 0
    assert offloaded["strategies"]["fsdp"]["optimizer_bytes"] == 0


def test_a_build_starts_without_cuda_libraries(shardwright):
    for path in [shardwright.path, BUILD / "libshardwright.so"]:
        needed = subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout
        assert "libc.so" in needed
        assert not re.search("lib(cuda|cublas|nccl)", needed)
    assert "libstdc++" not in needed
