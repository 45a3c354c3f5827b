"""All ranks of a PyTorch script on the test hosts, which train until they are killed.

Start it on the switch. It imports PyTorch once and forks the ranks, each of which moves to its host
and gets the variables that torchrun would set. Rank 0 writes metrics.jsonl."""

import argparse
import ctypes
import importlib
import itertools
import json
import os
import socket
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

from bench import peer

CLONE_NEWUTS, CLONE_NEWNET = 0x04000000, 0x40000000


def move_to_host(name: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    with open(f"/run/netns/{name}") as namespace:
        if libc.setns(namespace.fileno(), CLONE_NEWNET) or libc.unshare(CLONE_NEWUTS):
            raise OSError(ctypes.get_errno(), f"can't move to {name}")
    socket.sethostname(name)


def join(rank: int, args: argparse.Namespace) -> None:
    host, local_rank = divmod(rank, args.ranks_per_host)
    size = args.hosts * args.ranks_per_host
    move_to_host(f"host{host + 1}")
    place = {"RANK": rank, "WORLD_SIZE": size, "GROUP_RANK": host, "LOCAL_RANK": local_rank}
    place["LOCAL_WORLD_SIZE"] = args.ranks_per_host
    os.environ.update({name: str(value) for name, value in place.items()})
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    store = (args.out / "store").absolute().as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=size)


def shard(model: Any, args: argparse.Namespace) -> None:
    fully_shard = importlib.import_module(args.module).fully_shard
    axes = {"shard": dist.get_world_size()}
    if args.strategy == "hsdp":
        axes = {"replicate": args.hosts, "shard": args.ranks_per_host}
    mesh = dist.device_mesh.init_device_mesh("cpu", (*axes.values(),), mesh_dim_names=(*axes,))
    for block in peer.blocks_of(model):
        fully_shard(block, mesh=mesh, reshard_after_forward=not args.keep_blocks)
    fully_shard(model, mesh=mesh)


def train(rank: int, model: Any, args: argparse.Namespace) -> None:
    join(rank, args)
    size = dist.get_world_size()
    shard(model, args)
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr)  # FSDP2 can't take the fused one
    samples = [json.loads(line)["input_ids"] for line in args.data.read_text().splitlines()]
    mine = itertools.cycle(torch.tensor([ids]) for ids in samples[rank::size])
    while True:
        started = time.perf_counter()
        mean = torch.zeros(())
        for index, ids in enumerate(itertools.islice(mine, args.microbatches)):
            is_last = index == args.microbatches - 1
            model.set_requires_all_reduce(is_last)
            if args.keep_blocks:
                model.set_reshard_after_backward(is_last)
            loss = model(input_ids=ids, labels=ids).loss / args.microbatches
            loss.backward()
            mean += loss.detach() / size
        optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(mean)
        if rank == 0:
            peer.record_step(args.out, mean.item(), time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["--model", "--data", "--out"]:
        parser.add_argument(name, type=Path, required=True)
    for name in ["--hosts", "--ranks-per-host", "--microbatches"]:
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--module", required=True, help="where fully_shard comes from")
    parser.add_argument("--keep-blocks", action="store_true", help="unsharded for the whole step")
    parser.add_argument("--strategy", choices=["fsdp", "hsdp"], required=True)
    parser.add_argument("--lr", type=float, required=True)
    args = parser.parse_args()
    importlib.import_module(args.module)
    torch.manual_seed(0)
    ranks = args.hosts * args.ranks_per_host
    start: Any = start_processes
    start(train, (peer.load_model(args.model), args), ranks, start_method="fork")


if __name__ == "__main__":
    main()
