"""A rank's peak memory under shardwright's fully_shard and PyTorch's, for a Llama of 100 M.

Memory is the proportional set size (PSS), in which a page that several ranks map is split among
them. It is read from outside, and counted from when the process group has started. Each case runs
in new processes, and its figure is the largest peak of any rank. Large blocks go back to the system
when they are freed, so that what the heap keeps counts against neither."""

import ctypes
import gc
import mmap
import multiprocessing
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from bench import harness, tables
from bench.measure import RunFailed, proportional_bytes, resident_pages

TITLES = ["work", "shardwright, MiB", "FSDP2, MiB", "our share"]
CASES = {
    "setup": "set-up from the meta device",
    "checkpoint": "saving and loading, with AdamW",
    "lora-setup": "set-up with LoRA on a bf16 base",
    "lora-steps": "training with LoRA",
}
LLAMA = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 8, "vocab_size": 32000}
TINY = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 128}
TOKEN_COUNT = 2  # so that activations hide nothing, and processors without bf16 get through
POLL_INTERVAL_S = 0.001
# Reading the proportional size walks the page tables, so it waits for the resident one to change.
CHANGE_BYTES = 1 << 18
M_MMAP_THRESHOLD = -3


def set_up(fully_shard: Any, sizes: dict[str, int], has_lora: bool) -> Any:
    import peft
    import torch
    import transformers
    from torch.distributed.device_mesh import init_device_mesh

    config = transformers.AutoConfig.for_model("llama", **sizes, num_attention_heads=12)
    config.use_cache = False
    dtype = torch.bfloat16 if has_lora else torch.float32
    kind: Any = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        llama = model = kind.from_config(config, dtype=dtype)
        if has_lora:
            model = peft.get_peft_model(llama, peft.LoraConfig())
    mesh = init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    for unit in [llama.model.embed_tokens, *llama.model.layers, llama.lm_head, model]:
        fully_shard(unit, mesh=mesh)
    model.to_empty(device="cpu")
    llama.initialize_weights()
    return model


def work(case: str, fully_shard: Any, sizes: dict[str, int], folder: Path) -> None:
    import torch
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    model = set_up(fully_shard, sizes, has_lora=case.startswith("lora"))
    if case.endswith("setup"):
        return
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])
    if case == "checkpoint":
        weights, moments = get_state_dict(model, optimizer)
        for move in (dcp.save, dcp.load):  # type: ignore[attr-defined]
            move({"model": weights, "optimizer": moments}, checkpoint_id=folder / "checkpoint")
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
        return
    for _ in range(2):
        tokens = torch.randint(sizes["vocab_size"], (1, TOKEN_COUNT))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def run_rank(rank: int, rank_count: int, gate: Any, folder: Path, *arguments: Any) -> None:
    import torch.distributed as dist

    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=rank_count)
    dist.barrier()
    gate.wait()
    gate.wait()  # its size has been read in between
    work(*arguments, folder)  # type: ignore[call-arg]
    dist.barrier()
    os._exit(0)


def peak_bytes(rank_count: int, *arguments: Any) -> int:
    forking = multiprocessing.get_context("fork")
    gate = forking.Barrier(rank_count + 1, timeout=600)
    with harness.scratch_folder() as folder:
        ranks = [
            forking.Process(target=run_rank, args=(rank, rank_count, gate, folder, *arguments))
            for rank in range(rank_count)
        ]
        try:
            for rank in ranks:
                rank.start()
            gate.wait()
            starts = {rank.pid or 0: proportional_bytes(rank.pid or 0) for rank in ranks}
            gate.wait()
            peak, last_pages = 0, dict.fromkeys(starts, 0)
            while all(rank.exitcode is None for rank in ranks):
                for pid, start in starts.items():
                    pages = resident_pages(pid)
                    if abs(pages - last_pages[pid]) * mmap.PAGESIZE >= CHANGE_BYTES:
                        peak, last_pages[pid] = max(peak, proportional_bytes(pid) - start), pages
                time.sleep(POLL_INTERVAL_S)
            if any(rank.exitcode for rank in ranks):
                raise RunFailed(f"a rank failed in the case {arguments[0]}")
            return peak
        finally:
            for rank in ranks:
                if rank.pid is not None:
                    rank.kill()
                    rank.join()


def wrappers(command: Path) -> list[Any]:
    """Also imports all that the ranks need, so that none of it counts."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    os.environ["SHARDWRIGHT_BUILD"] = str(command.parent.resolve())
    import peft  # noqa: F401
    import torch
    import torch.distributed.checkpoint.state_dict
    import transformers.models.llama.modeling_llama  # noqa: F401
    from torch.distributed import fsdp

    import shardwright.torch

    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "DTensor random operators")
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 10)
    gc.collect()
    gc.freeze()  # or a rank's collector would copy the pages of every object
    return [shardwright.torch.fully_shard, fsdp.fully_shard]


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.set_defaults(ranks=4)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.allow_abbrev = False
    args, _ = parser.parse_known_args()  # `make bench-torch` gives it bench.binding's flags too
    both, rows = wrappers(args.shardwright), []
    for case in args.cases:
        harness.say(CASES[case])
        ours, theirs = (peak_bytes(args.ranks, case, w, TINY if args.tiny else LLAMA) for w in both)
        rows.append(
            [CASES[case], f"{ours / 2**20:.0f}", f"{theirs / 2**20:.0f}", f"{ours / theirs:.2f}"]
        )
        harness.save(args, "rank_memory", case, rows[-1:])
    print(tables.table(TITLES, rows))


if __name__ == "__main__":
    main()
