"""One rank of a PyTorch peer, which trains until it is killed. Rank 0 writes metrics.jsonl."""

import argparse
import itertools
import json
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch.distributed import fsdp
from torch.distributed.fsdp.wrap import ModuleWrapPolicy


def load_model(folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, use_cache=False)
    is_masked = config.model_type == "bert"
    kind: Any = (
        transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForCausalLM
    )
    if (folder / "model.safetensors").exists():
        return kind.from_pretrained(folder, config=config, dtype=torch.float32).train()
    return kind.from_config(config).train()


def wrap(model: Any, wrapper: str, low_precision: torch.dtype | None) -> Any:
    if wrapper == "ddp":
        return torch.nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True, forward_sync_buffers=False
        )
    blocks = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    if wrapper == "fsdp1":
        return fsdp.FullyShardedDataParallel(
            model,
            auto_wrap_policy=ModuleWrapPolicy([type(blocks[0])]),
            mixed_precision=fsdp.MixedPrecision(low_precision) if low_precision else None,
            device_id=torch.device("cpu"),
            use_orig_params=True,
        )
    mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
    for unit in [*blocks, model]:
        fsdp.fully_shard(unit, mesh=mesh, mp_policy=fsdp.MixedPrecisionPolicy(low_precision))
    return model


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["--model", "--data", "--out"]:
        parser.add_argument(name, type=Path, required=True)
    for name in ["--rank", "--ranks", "--samples"]:
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--wrapper", choices=["ddp", "fsdp1", "fsdp2"], required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--compile", action="store_true")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    store = (args.out / "store").absolute().as_uri()
    dist.init_process_group("gloo", init_method=store, rank=args.rank, world_size=args.ranks)
    low_precision = torch.bfloat16 if args.precision == "bf16" else None
    model = wrap(load_model(args.model), args.wrapper, low_precision)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr, fused=True)
    forward = torch.compile(model) if args.compile else model
    autocasts = low_precision is not None and args.wrapper == "ddp"
    records = [json.loads(line) for line in args.data.read_text().splitlines()]

    for step in itertools.count():
        started = time.perf_counter()
        first = (step * args.ranks + args.rank) * args.samples % len(records)
        mine = records[first : first + args.samples]
        batch = {key: torch.tensor([record[key] for record in mine]) for key in mine[0]}
        with torch.autocast("cpu", torch.bfloat16, enabled=autocasts):
            loss = forward(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        mean = loss.detach().float() / args.ranks
        dist.all_reduce(mean)
        seconds = time.perf_counter() - started
        if args.rank == 0:
            entry = {"event": "step", "loss": mean.item(), "seconds": seconds, "time": time.time()}
            with (args.out / "metrics.jsonl").open("a") as file:
                file.write(json.dumps(entry) + "\n")


if __name__ == "__main__":
    main()
