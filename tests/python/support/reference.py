"""What the command must compute, in one process of PyTorch and transformers."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

from support.command import read_metrics
from support.models import NO_LABEL


class Lamb(torch.optim.Optimizer):
    """apex's FusedLAMB with its default switches, from its formulas."""

    def __init__(self, groups, lr, max_grad_norm, betas=(0.9, 0.999), eps=1e-6):
        super().__init__(groups, {"lr": lr, "betas": betas, "eps": eps})
        self.max_grad_norm = max_grad_norm
        self.count = 0

    @torch.no_grad()
    def step(self):
        self.count += 1
        gradients = [p.grad for group in self.param_groups for p in group["params"]]
        norm = torch.nn.utils.get_total_norm(gradients).item()
        divisor = max(1.0, norm / self.max_grad_norm) if self.max_grad_norm else 1.0
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for p in group["params"]:
                g, state = p.grad / divisor, self.state[p]
                state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * g
                state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * g * g
                m, v = state["m"] / (1 - beta1**self.count), state["v"] / (1 - beta2**self.count)
                update = m / (v.sqrt() + group["eps"]) + group["weight_decay"] * p
                adapts = group["weight_decay"] != 0 and p.norm() > 0 and update.norm() > 0
                p -= group["lr"] * (p.norm() / update.norm() if adapts else 1) * update


@dataclass
class Run:
    losses: list = field(default_factory=list)
    grad_norms: list = field(default_factory=list)
    rates: list = field(default_factory=list)
    weights: dict = field(default_factory=dict)
    ema: dict = field(default_factory=dict)


def load_model(folder):
    """In fp32 and without dropout. Missing or unexpected weights are an error."""
    is_masked = "bert" in transformers.AutoConfig.from_pretrained(folder).model_type
    kind = transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForCausalLM
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    return model.eval()


def collate(records):
    def padded(rows, value):
        rows = [torch.tensor(row) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=value)

    ids = [record["input_ids"] for record in records]
    return {
        "input_ids": padded(ids, 0),
        "attention_mask": padded([[1] * len(row) for row in ids], 0),
        "labels": padded([r.get("labels", r["input_ids"]) for r in records], NO_LABEL),
    }


def make_optimizers(model, optimizer, lr, weight_decay, max_grad_norm, **options):
    parameters = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if optimizer == "muon":
        blocks = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
        hidden = {p for p in blocks.parameters() if p.ndim > 1 and p.requires_grad}
        groups[0]["params"] = [p for p in groups[0]["params"] if p not in hidden]
        momentum = options.pop("momentum", 0.95)
        muon = torch.optim.Muon(
            list(hidden), lr, weight_decay, momentum, adjust_lr_fn="match_rms_adamw"
        )
        return [muon, torch.optim.AdamW(groups, lr, **options)]
    if optimizer == "lamb":
        return [Lamb(groups, lr, max_grad_norm, **options)]
    return [{"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[optimizer](groups, lr, **options)]


def make_scheduler(optimizer, schedule, warmup_steps, steps, power):
    if schedule == "polynomial":
        return transformers.get_polynomial_decay_schedule_with_warmup(
            optimizer, warmup_steps, steps, power=power
        )
    name = "constant_with_warmup" if schedule == "constant" else schedule
    return transformers.get_scheduler(name, optimizer, warmup_steps, steps)


def train(
    folder,
    records,
    *,
    steps,
    batch_size,
    optimizer,
    lr,
    weight_decay=0.01,
    schedule="linear",
    warmup_steps=0,
    power=1.0,
    max_grad_norm=1.0,
    ema=0.0,
    frozen=(),
    **options,
):
    """`shardwright train --no-shuffle --dropout 0 --precision fp32` with flags of these names.
    `frozen` has the beginnings of names."""
    model = load_model(folder)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not name.startswith(tuple(frozen)))
    optimizers = make_optimizers(model, optimizer, lr, weight_decay, max_grad_norm, **options)
    schedulers = [make_scheduler(each, schedule, warmup_steps, steps, power) for each in optimizers]
    batches = [records[i : i + batch_size] for i in range(0, len(records), batch_size)]
    run = Run(weights={name: p.detach() for name, p in model.named_parameters()})
    run.ema = {name: weights.clone() for name, weights in run.weights.items()}
    clips = max_grad_norm and optimizer != "lamb"
    for step in range(steps):
        loss = model(**collate(batches[step % len(batches)])).loss
        loss.backward()
        limit = max_grad_norm if clips else float("inf")
        run.grad_norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), limit).item())
        run.losses.append(loss.item())
        run.rates.append(schedulers[0].get_last_lr()[0])
        for each in optimizers + schedulers:
            each.step()
        model.zero_grad()
        for name, average in run.ema.items():
            average.lerp_(run.weights[name], 1 - ema)
    return run


def assert_weights_close(folder, expected, tolerance=1e-4):
    weights = load_file(Path(folder) / "model.safetensors")
    torch.testing.assert_close(weights, expected, rtol=0, atol=tolerance)


def assert_run_close(out, expected, tolerance=1e-4):
    """Holds the run that the command wrote to `out` against a result of train()."""
    steps = read_metrics(out)

    def column(key):
        return [step[key] for step in steps]

    assert column("step") == list(range(1, len(expected.losses) + 1))
    torch.testing.assert_close(column("loss"), expected.losses, rtol=0, atol=tolerance)
    torch.testing.assert_close(column("grad_norm"), expected.grad_norms, rtol=tolerance, atol=0)
    torch.testing.assert_close(column("lr"), expected.rates, rtol=1e-9, atol=1e-15)
    assert_weights_close(Path(out) / "model", expected.weights, tolerance)
