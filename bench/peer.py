"""One rank of a PyTorch script, which trains until it is killed. Rank 0 writes metrics.jsonl."""

import argparse
import importlib
import inspect
import itertools
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import transformers
from torch.distributed import fsdp
from torch.distributed.fsdp.wrap import ModuleWrapPolicy


class Output(NamedTuple):
    loss: torch.Tensor


class SmallLayer(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.linear = torch.nn.LayerNorm(width), torch.nn.Linear(width, width)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.gelu(self.linear(self.norm(hidden)))


class SmallLayers(torch.nn.Module):
    """So little arithmetic that a step is mostly the wrapper's own work."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        nn, width = torch.nn, config["hidden_size"]
        self.embed = nn.Embedding(config["vocab_size"], width)
        self.blocks = nn.ModuleList(SmallLayer(width) for _ in range(config["num_hidden_layers"]))
        self.head = nn.Linear(width, config["vocab_size"])

    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> Any:
        hidden = self.embed(input_ids)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        logits = self.head(hidden).flatten(0, 1).float()
        return Output(torch.nn.functional.cross_entropy(logits, labels.flatten()))


def load_model(folder: Path) -> Any:
    settings = json.loads((folder / "config.json").read_text())
    if settings["model_type"] == "small-layers":
        torch.manual_seed(0)
        return SmallLayers(settings)
    config = transformers.AutoConfig.from_pretrained(folder, use_cache=False)
    is_masked = config.model_type == "bert"
    kind: Any = (
        transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForCausalLM
    )
    if (folder / "model.safetensors").exists():
        return kind.from_pretrained(folder, config=config, dtype=torch.float32).train()
    return kind.from_config(config).train()


def blocks_of(model: Any) -> torch.nn.ModuleList:
    return next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))


def record_step(out: Path, loss: float, seconds: float) -> None:
    entry = {"event": "step", "loss": loss, "seconds": seconds, "time": time.time()}
    with (out / "metrics.jsonl").open("a") as file:
        file.write(json.dumps(entry) + "\n")


def wrap(model: Any, wrapper: str, low_precision: torch.dtype | None, device: torch.device) -> Any:
    ddp: Any = torch.nn.parallel.DistributedDataParallel
    fully_shard: Any = fsdp.fully_shard
    if wrapper.startswith("shardwright"):  # a change of import, and nothing else
        binding = importlib.import_module("shardwright.torch")
        ddp, fully_shard = binding.DistributedDataParallel, binding.fully_shard
    if wrapper.endswith("ddp"):
        is_renamed = "forward_sync_buffers" in inspect.signature(ddp).parameters  # in 2.13
        syncs_buffers = "forward_sync_buffers" if is_renamed else "broadcast_buffers"
        return ddp(model, gradient_as_bucket_view=True, **{syncs_buffers: False})
    blocks = blocks_of(model)
    if wrapper == "fsdp1":
        return fsdp.FullyShardedDataParallel(
            model,
            auto_wrap_policy=ModuleWrapPolicy([type(blocks[0])]),
            mixed_precision=fsdp.MixedPrecision(low_precision) if low_precision else None,
            device_id=device,
            use_orig_params=True,
        )
    mesh = dist.device_mesh.init_device_mesh(device.type, (dist.get_world_size(),))
    for unit in [*blocks, model]:
        fully_shard(unit, mesh=mesh, mp_policy=fsdp.MixedPrecisionPolicy(low_precision))
    return model


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["--model", "--data", "--out"]:
        parser.add_argument(name, type=Path, required=True)
    for name in ["--rank", "--ranks", "--samples"]:
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--wrapper", required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--compile-blocks", action="store_true")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    store = (args.out / "store").absolute().as_uri()
    device = torch.device("cuda", args.rank) if args.device == "cuda" else torch.device("cpu")
    if args.device == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if args.device == "cuda" else "gloo"
    dist.init_process_group(backend, init_method=store, rank=args.rank, world_size=args.ranks)
    low_precision = torch.bfloat16 if args.precision == "bf16" else None
    model = load_model(args.model).to(device)
    for block in blocks_of(model) if args.compile_blocks else ():
        block.compile()
    model = wrap(model, args.wrapper, low_precision, device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr, fused=True)
    forward = torch.compile(model) if args.compile else model
    autocasts = low_precision is not None and args.wrapper.endswith("ddp")
    records = [json.loads(line) for line in args.data.read_text().splitlines()]

    for step in itertools.count():
        first = (step * args.ranks + args.rank) * args.samples % len(records)
        mine = records[first : first + args.samples]
        batch = {key: torch.tensor([record[key] for record in mine]) for key in mine[0]}
        started = time.perf_counter()
        batch = {key: values.to(device) for key, values in batch.items()}
        with torch.autocast(device.type, torch.bfloat16, enabled=autocasts):
            loss = forward(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        mean = loss.detach().float() / args.ranks
        dist.all_reduce(mean)
        reported = mean.item()  # which waits for a GPU
        if args.rank == 0:
            record_step(args.out, reported, time.perf_counter() - started)


if __name__ == "__main__":
    main()
