"""One rank of TRL's SFTTrainer with PEFT, which trains until it is killed."""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

import datasets  # type: ignore[import-untyped]
import peft
import tokenizers
import torch
import torch.distributed as dist
import transformers
from trl.trainer import sft_config, sft_trainer

from bench.peer import record_step
from bench.workloads import NO_LABEL

SFTTrainer: Any = sft_trainer.SFTTrainer


class StepRecorder(transformers.TrainerCallback):
    def __init__(self, out: Path) -> None:
        self.out, self.started = out, 0.0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_log(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        if state.is_world_process_zero:
            record_step(self.out, more["logs"]["loss"], time.perf_counter() - self.started)
        self.started = time.perf_counter()


class UnchunkedTrainer(SFTTrainer):  # type: ignore[misc]
    """With transformers' loss, and none of TRL's metrics."""

    compute_loss = transformers.Trainer.compute_loss


class SkippingTrainer(UnchunkedTrainer):
    """Computes logits only where some sample has a label, which no setting of TRL does on a CPU."""

    def compute_loss(self, model: Any, inputs: Any, *rest: Any, **named: Any) -> Any:
        following = inputs["labels"][:, 1:]
        kept = (following != NO_LABEL).any(0).nonzero()[:, 0]
        inputs |= {"logits_to_keep": kept, "shift_labels": following[:, kept].contiguous()}
        return super().compute_loss(model, inputs, *rest, **named)


def grouped(records: list[Any], batch_size: int, ranks: int, samples: int) -> list[Any]:
    """Sorts each step's chats by length, and deals them so that the ranks have equal work."""
    result = []
    for first in range(0, len(records), batch_size):
        step = sorted(records[first : first + batch_size], key=lambda each: -len(each["labels"]))
        for start in range(0, batch_size, ranks * samples):
            for rank in range(ranks):
                result += step[start + rank : start + ranks * samples : ranks]
    return result


def padding_tokenizer() -> Any:
    """The chats are tokens already, so a real tokenizer would only take memory."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0}, "<pad>"))
    wrap: Any = transformers.PreTrainedTokenizerFast
    return wrap(tokenizer_object=words, pad_token="<pad>", eos_token="<pad>")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["--model", "--data", "--out"]:
        parser.add_argument(name, type=Path, required=True)
    for name in ["--rank", "--ranks", "--samples", "--batch-size", "--lora-rank"]:
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--extras", nargs="*", default=[])
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    if args.ranks > 1:
        rank, ranks = str(args.rank), str(args.ranks)
        os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=ranks, LOCAL_WORLD_SIZE=ranks)
        os.environ["MASTER_ADDR"] = "127.0.0.1"  # which accelerate asks for, and nothing uses
        store = (args.out / "store").absolute().as_uri()
        dist.init_process_group("gloo", init_method=store, rank=args.rank, world_size=args.ranks)
    is_bf16 = args.precision == "bf16"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        args.model, dtype=torch.bfloat16 if is_bf16 else torch.float32
    )
    model.config.use_cache = False
    records = [json.loads(line) for line in args.data.read_text().splitlines()]
    settings = sft_config.SFTConfig(
        output_dir=str(args.out / "trl"),
        use_cpu=True,
        bf16=is_bf16,
        per_device_train_batch_size=args.samples,
        gradient_accumulation_steps=args.batch_size // (args.ranks * args.samples),
        train_sampling_strategy="sequential",
        padding_free="flat" in args.extras,
        max_length=None,
        gradient_checkpointing="recompute" in args.extras,
        torch_compile="compile" in args.extras,
        optim="adamw_torch_fused",
        learning_rate=args.lr,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        max_steps=10**9,
        ddp_find_unused_parameters=False,
        ddp_broadcast_buffers=False,
        dataloader_pin_memory=False,
        logging_steps=1,
        disable_tqdm=True,
        save_strategy="no",
        report_to="none",
    )
    trainers = {"unchunked": UnchunkedTrainer, "skipping": SkippingTrainer}
    trainer = next((trainers[name] for name in args.extras if name in trainers), SFTTrainer)
    trainer(
        model,
        settings,
        train_dataset=datasets.Dataset.from_list(
            grouped(records, args.batch_size, args.ranks, args.samples)
        ),
        processing_class=padding_tokenizer(),
        callbacks=[StepRecorder(args.out)],
        peft_config=peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=args.lora_rank,
            lora_alpha=2 * args.lora_rank,
            target_modules="all-linear",
        ),
    ).train()


if __name__ == "__main__":
    main()
