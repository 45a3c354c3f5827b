"""save_checkpoint and load_checkpoint."""

import json

import pytest
import torch
import torch.distributed as dist
from torch import nn
from toy import Block, Net, assert_same_weights, every_kind, loss_of, pair

from shardwright.torch import EMA, Error, FusedLAMB, GradScaler, load_checkpoint, save_checkpoint
from support.ranks import on_ranks


class Stateful(Block):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.precise = nn.Parameter(torch.ones(1, dtype=torch.float64))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        self.calls += 1
        return nn.functional.dropout(super().forward(x), 0.2) * self.gain * self.precise.float()


class Run:
    def __init__(self, kind, name, seed, **options):
        self.model = pair(kind, lambda: Net(Stateful), seed, **options)[0]
        params = [param for param in self.model.parameters() if param.dtype is torch.float32]
        others = [param for param in self.model.parameters() if param.dtype is torch.float64]
        make = FusedLAMB if name == "lamb" else getattr(torch.optim, name)
        self.optimizers = [make(params, lr=0.01), torch.optim.SGD(others, 0.01, 0.9)]
        self.parts = {
            "ema": EMA(self.model, 0.5),
            "scheduler": torch.optim.lr_scheduler.MultiStepLR(self.optimizers[0], [1, 3]),
            "scaler": GradScaler("cpu", growth_interval=3),
        }

    def train(self, steps):
        for step in steps:
            self.model.zero_grad()
            self.parts["scaler"].scale(loss_of(self.model, step, None)).backward()
            for optimizer in self.optimizers:
                self.parts["scaler"].step(optimizer)
            for name, method in [("scaler", "update"), ("scheduler", "step"), ("ema", "update")]:
                getattr(self.parts[name], method)()

    def save(self, path, **options):
        save_checkpoint(path, self.model, self.optimizers, **self.parts, **options)

    def load(self, path):
        return load_checkpoint(path, self.model, self.optimizers, **self.parts)


@pytest.mark.parametrize("kinds", [("class", "ddp"), ("ddp", "fully_shard")], ids="-".join)
@pytest.mark.parametrize("name", ["lamb", "AdamW", "NAdam"])
@on_ranks(2)
def test_a_resumed_run_ends_with_the_same_bits(kinds, name, tmp_path):
    extra = {"epoch": 3, "best": float("inf"), 5: (torch.arange(3), None), "$": "text"}
    run = Run(kinds[0], name, 0)
    torch.manual_seed(dist.get_rank())
    run.train(range(2))
    run.save(tmp_path / "saved", extra=extra)
    run.train(range(2, 4))
    resumed = Run(kinds[1], name, 1)
    assert repr(resumed.load(tmp_path / "saved")) == repr(extra)
    resumed.train(range(2, 4))
    assert_same_weights(resumed.model, run.model, rtol=0, atol=0)
    assert_same_weights(resumed.parts["ema"], run.parts["ema"], rtol=0, atol=0)
    assert resumed.parts["scaler"].get_scale() == run.parts["scaler"].get_scale() == 2**17


@pytest.mark.parametrize("name", ["lamb", "AdamW"])
@on_ranks(3)
def test_a_checkpoint_opens_on_fewer_ranks(name, tmp_path):
    group = dist.new_group([0, 2])
    run = Run("class", name, 0)
    run.train(range(2))
    run.save(tmp_path / "saved")
    expected = run.optimizers[0].state[run.model.first.weight]["exp_avg"].full_tensor()
    if dist.get_rank() != 1:
        resumed = Run("class", name, 1, process_group=group)
        resumed.load(tmp_path / "saved")
        assert_same_weights(resumed.model, run.model, rtol=0, atol=0)
        state = resumed.optimizers[0].state[resumed.model.first.weight]
        assert torch.equal(state["exp_avg"], expected)
    dist.barrier()


@every_kind
@on_ranks(2)
def test_a_series_keeps_the_newest_and_passes_over_damage(kind, tmp_path):
    model, reference = pair(kind)
    with pytest.raises(FileNotFoundError):
        load_checkpoint(tmp_path / "series", model)
    for step in range(3):
        save_checkpoint(tmp_path / f"series/step-{step:06}", model, extra=step, keep=2)
    assert sorted(path.name for path in tmp_path.glob("series/step*")) == [
        "step-000001",
        "step-000002",
    ]
    assert load_checkpoint(tmp_path / "series", model) == 2
    if dist.get_rank() == 0:
        damaged = max(tmp_path.glob("series/step-000002/*.safetensors"))
        damaged.write_bytes(damaged.read_bytes()[:-1] + b"!")
    dist.barrier()
    with pytest.raises(Error, match=r"step-000002.*safetensors"):
        load_checkpoint(tmp_path / "series/step-000002", model)
    assert_same_weights(model, reference)
    assert load_checkpoint(tmp_path / "series", model) == 1


@on_ranks(2)
def test_what_doesn_t_fit_changes_nothing(tmp_path):
    saved = pair("class", seed=1)[0]
    save_checkpoint(tmp_path / "saved", saved, torch.optim.SGD(saved.parameters()))
    model, reference = pair("class")
    with pytest.raises(Error, match="has a SGD, not Adam"):
        load_checkpoint(tmp_path / "saved", model, torch.optim.Adam(model.parameters()))
    with pytest.raises(Error, match="has 0 scalers"):
        load_checkpoint(tmp_path / "saved", model, scaler=GradScaler("cpu"))
    with pytest.raises(Error, match="weight"):
        load_checkpoint(tmp_path / "saved", pair("class", Block)[0])
    with pytest.raises((TypeError, Error), match=r"extra\.when is a object"):
        save_checkpoint(tmp_path / "saved", model, extra={"when": dist.get_rank() or object()})
    assert_same_weights(model, reference)


@on_ranks(2)
def check_the_binding_opens(folder, expected_folder, saved_again):
    from shardwright.torch import FusedAdam, fully_shard
    from support.reference import load_model

    expected = load_model(expected_folder)
    model = fully_shard(type(expected)(expected.config))
    optimizer = FusedAdam(model.parameters())
    load_checkpoint(folder, model, optimizer)
    assert_same_weights(model, expected, rtol=0, atol=0)
    assert optimizer.param_groups[0]["step"] == 2
    assert all(state["exp_avg_sq"].sum() > 0 for state in list(optimizer.state.values())[:3])
    save_checkpoint(saved_again, model, optimizer)


def test_the_format_is_the_trainer_s(shardwright, small_bert, records_file, tmp_path):
    from support.reference import load_model

    out = tmp_path / "run"
    shardwright("train", model=small_bert, data=records_file, steps=2, ranks=3, out=out)
    check_the_binding_opens(
        folder=out / "checkpoints", expected_folder=out / "model", saved_again=tmp_path / "again"
    )
    shardwright("inspect", tmp_path / "again")
    shardwright("export", tmp_path / "again", out=tmp_path / "exported")
    assert json.loads((tmp_path / "exported/config.json").read_text())["model_type"] == "bert"
    assert_same_weights(
        load_model(tmp_path / "exported"), load_model(out / "model"), rtol=0, atol=0
    )
