"""Teaches a tiny Llama to count, with transformers' Trainer. It never names shardwright."""

import torch
import transformers

(arguments,) = transformers.HfArgumentParser(
    transformers.TrainingArguments
).parse_args_into_dataclasses()
transformers.set_seed(arguments.seed)
config = transformers.LlamaConfig(
    vocab_size=32,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=2,
    eos_token_id=None,
)
model = transformers.LlamaForCausalLM(config)
runs = [torch.arange(first, first + 8) for first in range(24)]
rows = [{"input_ids": run, "labels": run} for run in runs * 32]

trainer = transformers.Trainer(model, arguments, train_dataset=rows)
trainer.train(arguments.resume_from_checkpoint)
trainer.save_model()

if trainer.is_world_process_zero():
    print("The weights are of the class", type(model.lm_head.weight).__name__)
    tokens = model.generate(torch.tensor([[1, 2, 3]], device=model.device), max_new_tokens=4)
    print("1 2 3 continues with", *tokens[0, 3:].tolist())
