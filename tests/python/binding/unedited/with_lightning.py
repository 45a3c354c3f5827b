"""Lightning's Trainer and Fabric, used as if there were no shardwright."""

import lightning
import torch
from common import (
    GLOBAL_BATCH,
    MICRO_BATCH,
    OUT,
    RANK_COUNT,
    Watch,
    momenta,
    record,
    sgd,
    share_held,
    weights,
)
from lightning.fabric import strategies as fabric_strategies
from lightning.pytorch import strategies
from torch import nn

WIDTH = 48


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(self.up(x).tanh())


def network():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block(), nn.Linear(WIDTH, WIDTH))


def loader():
    """An epoch is one step, so its order doesn't matter."""
    rows = torch.randn(GLOBAL_BATCH, WIDTH, generator=torch.manual_seed(1))
    return torch.utils.data.DataLoader(rows, MICRO_BATCH)


def loss_of(model, batch):
    return (model(batch).float() - batch.flip(1)).square().mean()


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.norms = network(), []

    def training_step(self, batch):
        return loss_of(self.net, batch)

    def validation_step(self, batch):
        self.log("loss", loss_of(self.net, batch), sync_dist=True)

    def on_before_optimizer_step(self, optimizer):
        self.norms.append(nn.utils.get_total_norm([p.grad for p in self.parameters()]).item())

    def configure_optimizers(self):
        return sgd(self)


class ManualTask(Task):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, number):
        optimizer = self.optimizers()
        with optimizer.toggle_model(sync_grad=number == 1):
            self.manual_backward(loss_of(self.net, batch) / 2)
        if number == 1:
            optimizer.step()
            optimizer.zero_grad()


def fit(name="lightning", wrap=lambda model: model, resume=None, kind=Task, **options):
    task = kind()
    start, watch = weights(task), Watch(task.net[0].up)
    task.net = wrap(task.net)
    if task.automatic_optimization:
        options |= {"accumulate_grad_batches": 2, "gradient_clip_val": 0.2}
    saving = lightning.pytorch.callbacks.ModelCheckpoint(OUT / name, "{epoch}", save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=4, callbacks=saving, **quiet, **options)
    trainer.fit(task, loader(), loader(), ckpt_path=resume and resume / name / "epoch=1.ckpt")
    seen = watch.seen()
    record(
        name,
        start=start,
        weights=weights(task),
        norms=task.norms,
        evaluated=trainer.validate(task, loader(), verbose=False)[0]["loss"],
        held=share_held(task.parameters()),
        state_held=share_held(momenta(trainer.optimizers[0])),
        **seen,
    )


def lightning_bf16():
    fit("lightning_bf16", precision="bf16-mixed")


def lightning_manual(**options):
    fit("lightning_manual", kind=ManualTask, **options)


def lightning_fsdp():
    fsdp = strategies.FSDPStrategy(
        auto_wrap_policy={Block}, activation_checkpointing_policy={Block}
    )
    fit("lightning_fsdp", strategy=fsdp if RANK_COUNT > 1 else "auto")


def fabric_loop(name="fabric", wrap=lambda model: model, resume=None, is_empty=False, **options):
    fabric = lightning.Fabric(**options)
    fabric.launch()
    with fabric.init_module(empty_init=is_empty):
        net = network()
    start, watch = weights(net), Watch(net[0].up)
    model, optimizer = fabric.setup(wrap(net), sgd(net))
    batches = fabric.setup_dataloaders(loader())
    state, norms = {"model": model, "optimizer": optimizer, "step": 0}, []
    if resume is not None:
        fabric.load(resume / name / "state.ckpt", state)
    while state["step"] < 4:
        for number, batch in enumerate(batches):
            with fabric.no_backward_sync(model, enabled=number == 0):
                fabric.backward(loss_of(model, batch) / 2)
        norms.append(fabric.clip_gradients(model, optimizer, max_norm=0.2).item())
        optimizer.step()
        optimizer.zero_grad()
        state["step"] += 1
        if state["step"] == 2:
            fabric.save(OUT / name / "state.ckpt", state)
    record(
        name,
        start=start,
        weights=weights(net),
        norms=norms,
        held=share_held(model.parameters()),
        state_held=share_held(momenta(optimizer)),
        **watch.seen(),
    )


def fabric_bf16():
    fabric_loop("fabric_bf16", precision="bf16-mixed")


def fabric_fsdp():
    fsdp = {"strategy": fabric_strategies.FSDPStrategy(), "is_empty": True}
    fabric_loop("fabric_fsdp", **(fsdp if RANK_COUNT > 1 else {}))


CASES = {"lightning": fit, "fabric": fabric_loop} | {
    each.__name__: each
    for each in (lightning_bf16, lightning_manual, lightning_fsdp, fabric_bf16, fabric_fsdp)
}
