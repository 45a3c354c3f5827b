"""`plan` against counts made by hand. Its peak is measured by bench/plan_memory.py."""

import json

import pytest

from support import reference
from support.command import ROOT


@pytest.fixture
def plan_for(shardwright, tmp_path):
    def run(layers, width, **settings):
        config = {"model_type": "bert", "num_hidden_layers": layers, "hidden_size": width}
        config |= {"intermediate_size": 4 * width, "num_attention_heads": 32}
        (tmp_path / "config.json").write_text(json.dumps(config))
        # Far too little for the model, and for any table with an entry for each rank and block.
        limits = ["prlimit", f"--as={2**29}", "--cpu=10"]
        return shardwright.json("plan", "--json", model=tmp_path, launcher=limits, **settings)

    return run


def state_bytes(strategy):
    return sum(strategy[f"{kind}_bytes"] for kind in ["weight", "gradient", "optimizer"])


def test_parameters_and_table(shardwright, small_bert):
    parameters = reference.load_model(small_bert).num_parameters()
    assert shardwright.json("plan", "--json", model=small_bert)["parameters"] == parameters
    table = shardwright("plan", model=small_bert, ranks=4, mesh="2x2").stdout
    assert table.startswith(f"{parameters:,} parameters")
    rows = {line[:16].strip(): line[16:].split() for line in table.splitlines()[3:]}
    assert rows[""] == ["ddp", "zero1", "zero2", "fsdp", "hsdp"]
    assert rows["mesh"] == ["4x1", "1x4", "1x4", "1x4", "2x2"]


def test_seventy_billion_on_1024_ranks(plan_for):
    plan = plan_for(87, 8192, ranks=1024, ranks_per_host=8, precision="fp32", batch_size=4096)
    whole = 16 * plan["parameters"]
    assert plan["parameters"] == pytest.approx(70e9, rel=0.01)
    for name, shards in [("ddp", 1), ("hsdp", 8), ("fsdp", 1024)]:
        assert state_bytes(plan["strategies"][name]) == pytest.approx(whole / shards, rel=0.002)


def test_the_zero_papers_example_as_the_docs_explain_it(shardwright, tmp_path):
    config = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 11008}
    config |= {"num_hidden_layers": 36, "num_attention_heads": 32, "vocab_size": 26000}
    (tmp_path / "config.json").write_text(json.dumps(config))
    cluster = {"ranks": 64, "ranks_per_host": 8, "batch_size": 256, "precision": "bf16"}
    plan = shardwright.json("plan", "--json", model=tmp_path, **cluster)
    docs = (ROOT / "docs/planning.md").read_text()
    # Bytes a parameter that each rank holds whole, and that are sharded.
    for name, whole, sharded in [
        ("ddp", 18, 0),
        ("zero1", 6, 18),
        ("zero2", 2, 18),
        ("fsdp", 0, 18),
    ]:
        size = state_bytes(plan["strategies"][name])
        assert size == pytest.approx(plan["parameters"] * (whole + sharded / 64), rel=0.002)
        assert f"| {size / 1e9:.1f} GB |" in docs


def test_muon_and_frozen_parameters_need_less_state(shardwright, small_bert):
    sizes = {name: p.shape for name, p in reference.load_model(small_bert).named_parameters()}
    trained = {name: shape for name, shape in sizes.items() if ".layer.0." not in name}
    hidden = [shape for name, shape in trained.items() if ".layer." in name and len(shape) == 2]
    settings = {"optimizer": "muon", "freeze": "*.layer.0", "precision": "fp32"}
    plan = shardwright.json("plan", "--json", model=small_bert, **settings)["strategies"]["fsdp"]
    whole, gradient, muon = (
        4 * sum(shape.numel() for shape in shapes)
        for shapes in [sizes.values(), trained.values(), hidden]
    )
    assert (plan["weight_bytes"], plan["gradient_bytes"]) == (whole, gradient)
    assert plan["optimizer_bytes"] == 2 * gradient - muon


@pytest.mark.parametrize(
    "settings, slots", [({"optimizer": "sgd"}, 0), ({"optimizer": "sgd", "momentum": 0.9}, 1)]
)
def test_optimizer_state_and_ema(plan_for, settings, slots):
    plan = plan_for(4, 1024, ranks=4, strategy="fsdp", precision="fp32", ema=0.9, **settings)
    (fsdp,) = plan["strategies"].values()
    assert fsdp["optimizer_bytes"] == pytest.approx(slots * plan["parameters"], rel=0.002)
    assert fsdp["ema_bytes"] == pytest.approx(plan["parameters"], rel=0.002)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_state_in_bf16_takes_half(plan_for, optimizer):
    wide, narrow = (
        plan_for(4, 1024, optimizer=optimizer, optimizer_state=state)["strategies"]["fsdp"]
        for state in ["fp32", "bf16"]
    )
    assert wide["optimizer_bytes"] == 2 * narrow["optimizer_bytes"]
    assert wide["peak_bytes"] - narrow["peak_bytes"] == narrow["optimizer_bytes"]


def test_freezing_spares_a_gpu_what_it_spares_the_cpu(plan_for):
    settings = {"strategy": "fsdp", "precision": "bf16", "freeze": "*.attention"}
    on_cpu, on_gpu = (
        plan_for(4, 1024, device=device, **settings)["strategies"]["fsdp"]
        for device in ["cpu", "cuda"]
    )
    for name in ["gradient_bytes", "optimizer_bytes"]:
        assert on_gpu[name] == pytest.approx(on_cpu[name], rel=0.002)


def test_an_impossible_cluster_is_refused(shardwright):
    assert "--ranks-per-host" in shardwright.error("plan", model="mlp", ranks=8, ranks_per_host=3)
    assert "--mesh" in shardwright.error("plan", model="mlp", ranks=8, mesh="3x3")
