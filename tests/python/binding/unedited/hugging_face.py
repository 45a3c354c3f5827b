"""Trainer, TRL, PEFT and Accelerate, used as if there were no shardwright."""

import accelerate
import datasets
import peft
import tokenizers
import torch
import transformers as tf
import trl
from common import (
    GLOBAL_BATCH,
    MICRO_BATCH,
    OUT,
    RANK,
    RANK_COUNT,
    Watch,
    momenta,
    record,
    sgd,
    share_held,
    weights,
)

VOCABULARY = 48
ROW_COUNT = 4 * GLOBAL_BATCH


def llama(seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = tf.LlamaConfig(
        vocab_size=VOCABULARY, num_hidden_layers=2, tie_word_embeddings=True, **sizes
    )
    return tf.LlamaForCausalLM(config)


def tokenizer():
    words = {"<pad>": 0, "<s>": 1, "</s>": 2} | {f"w{n}": n for n in range(3, VOCABULARY)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<pad>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="</s>")


def token_rows(seed=0):
    return torch.randint(3, VOCABULARY, (ROW_COUNT, 8), generator=torch.manual_seed(seed))


def labelled_rows():
    """Rows differ in their number of labels, so that a mean of means would be wrong."""
    return [
        {"input_ids": row, "labels": row.masked_fill(torch.arange(8) < number % 6, -100)}
        for number, row in enumerate(token_rows())
    ]


def texts(seed):
    rows = enumerate(token_rows(seed).tolist())
    return ["".join(f" w{token}" for token in row[: 3 + number % 5]) for number, row in rows]


def settings(name, **changes):
    return {
        "output_dir": str(OUT / name),
        "max_steps": 4,
        "per_device_train_batch_size": MICRO_BATCH,
        "gradient_accumulation_steps": 2,
        "per_device_eval_batch_size": MICRO_BATCH,
        "max_grad_norm": 0.2,
        "logging_steps": 1,
        "save_steps": 2,
        "report_to": "none",
        "disable_tqdm": True,
        "bf16": False,
        "use_cpu": RANK_COUNT == 1,  # several ranks must get there without being told
    } | changes


def finish(name, trainer, start, resume=None, **more):
    model = trainer.model
    watch = Watch(next(m for key, m in model.named_modules() if key.endswith("0.mlp.up_proj")))
    checkpoint = None if resume is None else str(resume / name / "checkpoint-2")
    trainer.train(checkpoint)
    seen = watch.seen()
    logs = [each for each in trainer.state.log_history if "grad_norm" in each]
    trainer.save_model(OUT / name / "model")
    prompt = token_rows()[:2, :3]
    record(
        name,
        start=start,
        weights=weights(model),
        norms=[each["grad_norm"] for each in logs],
        losses=[each["loss"] for each in logs],
        evaluated=trainer.evaluate()["eval_loss"],
        generated=model.generate(prompt, max_new_tokens=3, do_sample=False) if RANK == 0 else None,
        held=share_held(model.parameters()),
        state_held=share_held(momenta(trainer.optimizer)),
        **seen,
        **more,
    )


def trainer(name="trainer", wrap=lambda model: model, resume=None, **changes):
    model, rows = llama(), labelled_rows()
    start = weights(model)
    model = wrap(model)
    arguments = tf.TrainingArguments(**settings(name, **changes))
    optimizers = sgd(model), None
    made = tf.Trainer(model, arguments, None, rows, rows[:GLOBAL_BATCH], optimizers=optimizers)
    if name == "trainer_best":
        made.evaluate()  # which prepares the model before training does
    finish(name, made, start, resume)


def trainer_bf16():
    trainer("trainer_bf16", bf16=True, gradient_checkpointing=True)


def trainer_best():
    best = {"load_best_model_at_end": True, "greater_is_better": True}
    trainer("trainer_best", eval_strategy="steps", eval_steps=2, **best)


def trainer_fsdp():
    fsdp = {"fsdp": True, "fsdp_config": {"activation_checkpointing": True}}
    trainer("trainer_fsdp", **(fsdp if RANK_COUNT > 1 else {"gradient_checkpointing": True}))


def trainer_compiled():
    trainer("trainer_compiled", torch_compile_backend="aot_eager")


def sft(name="sft", wrap=lambda model: model, resume=None, **options):
    data = datasets.Dataset.from_dict({"text": texts(0)})
    arguments = trl.SFTConfig(**settings(name))
    held_out = data.select(range(0, ROW_COUNT, 5)[:6])  # of one length: it takes a mean of means
    made = trl.SFTTrainer(wrap(llama()), arguments, None, data, held_out, tokenizer(), **options)
    made.optimizer = sgd(made.model)
    finish(name, made, weights(made.model), resume)


def lora(**options):
    config = peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj", "down_proj"])
    sft("lora", peft_config=config, **options)


def dpo():
    columns = {"prompt": texts(1), "chosen": texts(2), "rejected": texts(3)}
    data, model = datasets.Dataset.from_dict(columns), llama()
    made = trl.DPOTrainer(
        model,
        llama(seed=1),
        trl.DPOConfig(**settings("dpo", max_grad_norm=0.02)),
        train_dataset=data,
        eval_dataset=data.take(GLOBAL_BATCH),
        processing_class=tokenizer(),
        optimizers=(sgd(model), None),
    )
    finish("dpo", made, weights(model), reference_held=share_held(made.ref_model.parameters()))


def loop(name="accelerate", wrap=lambda model: model, resume=None, **options):
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = accelerate.Accelerator(gradient_accumulation_steps=2, **options)
    model = llama()
    start, watch = weights(model), Watch(model.model.layers[0].mlp.up_proj)
    model = wrap(model)
    loader = torch.utils.data.DataLoader(token_rows(), MICRO_BATCH)
    model, optimizer, loader = accelerator.prepare(model, sgd(model), loader)
    if resume is not None:
        accelerator.load_state(resume / name / "state")
        loader = accelerator.skip_first_batches(loader, 4)
    norms = []
    for ids in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(ids, labels=ids, use_cache=False).loss)
            if accelerator.sync_gradients:
                norms.append(accelerator.clip_grad_norm_(model.parameters(), 0.2).item())
            optimizer.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients and len(norms) == 2:
            accelerator.save_state(OUT / name / "state")
    inner = accelerator.unwrap_model(model)
    accelerator.save_model(model, OUT / name / "model")
    record(
        name,
        start=start,
        weights=weights(inner),
        norms=norms,
        held=share_held(model.parameters()),
        state_held=share_held(momenta(optimizer)),
        first_name=next(iter(model.state_dict())),
        is_unwrapped=isinstance(inner, tf.LlamaForCausalLM),
        **watch.seen(),
    )


def accelerate_bf16():
    loop("accelerate_bf16", mixed_precision="bf16")


def accelerate_fsdp():
    plugin = accelerate.FullyShardedDataParallelPlugin(
        sharding_strategy="SHARD_GRAD_OP", auto_wrap_policy="transformer_based_wrap"
    )
    sizes = accelerate.ParallelismConfig(dp_shard_size=RANK_COUNT)
    options = {"fsdp_plugin": plugin, "parallelism_config": sizes}
    loop("accelerate_fsdp", **(options if RANK_COUNT > 1 else {}))


CASES = {"accelerate": loop} | {
    each.__name__: each
    for each in (
        *(trainer, trainer_bf16, trainer_best, trainer_fsdp, trainer_compiled, sft, lora, dpo),
        *(accelerate_bf16, accelerate_fsdp),
    )
}
