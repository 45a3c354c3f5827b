"""One rank of PyTorch's side of checkpoint.py: MODEL_FOLDER RANK RANKS. It reads and answers the
same lines as checkpoint_ranks.c."""

import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from bench.peer import load_model, wrap

dcp: Any = torch.distributed.checkpoint


def seconds_for(action: str, path: str, model: Any, optimizer: torch.optim.Optimizer) -> float:
    started = time.perf_counter()
    weights, moments = get_state_dict(model, optimizer)
    state = {"model": weights, "optimizer": moments}
    if action == "background":
        future = dcp.async_save(state, checkpoint_id=path)
        paused = time.perf_counter() - started
        future.result()
        return paused
    if action == "save":
        dcp.save(state, checkpoint_id=path)
    elif action == "load":
        dcp.load(state, checkpoint_id=path)
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
    dist.barrier()
    return time.perf_counter() - started


def main() -> None:
    folder, rank, ranks = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    model = wrap(load_model(folder), "fsdp2", None, torch.device("cpu"))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for parameter in model.parameters():
        parameter.grad = parameter.detach().clone()
    optimizer.step()
    optimizer.zero_grad()
    while True:
        lines = [sys.stdin.readline() if rank == 0 else ""]
        dist.broadcast_object_list(lines)
        if not lines[0]:
            break
        action, path = lines[0].rstrip("\n").split(" ", 1)
        seconds = seconds_for(action, path, model, optimizer)
        if rank == 0:
            print(seconds, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
