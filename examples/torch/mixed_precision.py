"""BERT under DDP in fp16: LAMB, warm-up, loss scaling, accumulation, and a resume.

torchrun --nproc-per-node 2 mixed_precision.py checkpoints [STEP_TO_STOP_AT]
"""

import contextlib
import sys

import torch
import torch.distributed as dist
import transformers
from ranks import join_ranks

from shardwright.torch import (
    DistributedDataParallel,
    FusedLAMB,
    GradScaler,
    load_checkpoint,
    save_checkpoint,
)

STEPS, MICRO_BATCHES, VOCABULARY, MASK, NO_LABEL = 12, 2, 40, 1, -100
folder, last_step = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else STEPS


def micro_batch(step: int, number: int) -> dict[str, torch.Tensor]:
    """Rows that repeat one word, with a random number of them masked."""
    seed = (step * MICRO_BATCHES + number) * dist.get_world_size() + dist.get_rank()
    random = torch.Generator().manual_seed(seed)
    ids = torch.randint(2, 10, (8, 1), generator=random).expand(8, 16)
    masked = torch.rand(8, 16, generator=random) < 0.15
    return {
        "input_ids": ids.masked_fill(masked, MASK).to(device),
        "labels": ids.masked_fill(~masked, NO_LABEL).to(device),
    }


device = join_ranks()
torch.manual_seed(dist.get_rank())
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
config = transformers.BertConfig(vocab_size=VOCABULARY, num_hidden_layers=2, **sizes)
model = DistributedDataParallel(
    transformers.BertForMaskedLM(config), [device], find_unused_parameters=True
)

decayed = [param for param in model.parameters() if param.dim() > 1]
exempt = [param for param in model.parameters() if param.dim() <= 1]  # biases and LayerNorm
optimizer = FusedLAMB([{"params": decayed}, {"params": exempt, "weight_decay": 0.0}], lr=0.05)
scheduler = transformers.get_polynomial_decay_schedule_with_warmup(optimizer, 2, STEPS, power=0.5)
scaler = GradScaler(device.type)

steps_done = 0
with contextlib.suppress(FileNotFoundError):
    steps_done = load_checkpoint(folder, model, optimizer, scheduler=scheduler, scaler=scaler)

for step in range(steps_done + 1, last_step + 1):
    batches = [micro_batch(step, number) for number in range(MICRO_BATCHES)]
    counts = [int((batch["labels"] != NO_LABEL).sum()) for batch in batches]
    weight = model.token_weight(sum(counts))  # a mean of means is wrong when the counts differ
    reported = torch.zeros((), device=device)
    for batch, count in zip(batches, counts, strict=True):
        with contextlib.nullcontext() if batch is batches[-1] else model.no_sync():
            with torch.autocast(device.type, torch.float16):
                loss = model(**batch).loss.float() * count * weight
            scaler.scale(loss).backward()  # on every micro-batch, and after the weighting
        reported += loss.detach() / dist.get_world_size()
    scaler.step(optimizer)
    scaler.update()
    scheduler.step()
    optimizer.zero_grad()

    dist.all_reduce(reported)  # loss.mean() would not reach the other ranks
    if dist.get_rank() == 0:
        print(f"step {step}: loss {reported:.6f}")
    if step % 5 == 0 or step == last_step:
        path = f"{folder}/step-{step:06}"
        save_checkpoint(
            path, model, optimizer, scheduler=scheduler, scaler=scaler, extra=step, keep=2
        )
dist.destroy_process_group()
