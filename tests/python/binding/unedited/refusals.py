"""Settings of the libraries that shardwright can't honour. Each error must hold the first word."""

import os
from unittest import mock

import accelerate
import lightning
import transformers as tf
from accelerate import FullyShardedDataParallelPlugin as Plugin
from accelerate import ParallelismConfig
from common import OUT, record
from lightning.pytorch.plugins import FSDPPrecision
from lightning.pytorch.strategies import ModelParallelStrategy


def with_variable(name):
    with mock.patch.dict(os.environ, {name: "true"}):
        accelerate.Accelerator()


def in_parallel(**sizes):
    accelerate.Accelerator(parallelism_config=ParallelismConfig(**sizes))


OFFLOADING = {"activation_checkpointing": True, "activation_checkpointing_offload": True}
ATTEMPTS = {
    "DeepSpeed in Trainer": lambda: tf.TrainingArguments(OUT, deepspeed={"zero_optimization": {}}),
    "DeepSpeed in Accelerate": lambda: with_variable("ACCELERATE_USE_DEEPSPEED"),
    "DeepSpeed in Lightning": lambda: lightning.Trainer(strategy="deepspeed_stage_3"),
    "DeepSpeed in Fabric": lambda: lightning.Fabric(strategy="deepspeed"),
    "Megatron": lambda: with_variable("ACCELERATE_USE_MEGATRON_LM"),
    "fp8": lambda: accelerate.Accelerator(mixed_precision="fp8"),
    "xla": lambda: tf.TrainingArguments(OUT, fsdp=True, fsdp_config={"xla": True}),
    "tp_size": lambda: in_parallel(tp_size=3),
    "cp_size": lambda: in_parallel(cp_size=3),
    "tensor_parallel_size": lambda: lightning.Trainer(strategy=ModelParallelStrategy()),
    "FSDPPrecision": lambda: lightning.Trainer(strategy="fsdp", plugins=FSDPPrecision("bf16-true")),
    "activation_checkpointing_offload": lambda: accelerate.Accelerator(
        fsdp_plugin=Plugin(fsdp_version=2, **OFFLOADING)
    ),
}


def record_all():
    messages = dict.fromkeys(ATTEMPTS, "no error")
    for label, attempt in ATTEMPTS.items():
        try:
            attempt()
        except NotImplementedError as error:
            messages[label] = str(error)
    record("refusals", **messages)
