"""transformers' Trainer, with all of its private names that the binding uses.

It leaves wrapping to Accelerate, and TRL's trainers are its subclasses.
"""

from typing import Any

from shardwright.torch._integrations.accelerate import (
    has_only_cpus,
    load_on_every_rank,
    refuse_other_engines,
)
from shardwright.torch._integrations.gathering import gathered
from shardwright.torch._integrations.patching import Library, arguments_of, shadowing
from shardwright.torch._refusal import refuse
from shardwright.torch._state.optimizer_shards import parameters_of
from shardwright.torch._tensor.sharded import ShardedTensor
from shardwright.torch._units.names import Wrapper


def serve(library: Library) -> None:
    @library.around("Trainer.__init__", "model")
    def make_trainer(original: Any, *args: Any, **kwargs: Any) -> None:
        """It reads the model's class and signature, and the parameters stay wrapped."""
        arguments = arguments_of(original, args, kwargs)
        while isinstance(arguments.get("model"), Wrapper):
            arguments["model"] = arguments["model"].module
        original(**arguments)

    @library.around("Trainer._save_optimizer_and_scheduler")
    def save_optimizer(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        optimizer = trainer.optimizer
        if not any(isinstance(param, ShardedTensor) for param in parameters_of(optimizer)):
            return original(trainer, *args, **kwargs)
        state = gathered(optimizer.state_dict(), trainer.args.should_save)
        with shadowing(optimizer, state_dict=lambda: state):
            return original(trainer, *args, **kwargs)


def take_over_arguments(library: Library) -> None:
    @library.around("TrainingArguments.__post_init__")
    def finish_arguments(original: Any, arguments: Any) -> None:
        refuse_other_engines({"deepspeed": arguments.deepspeed or None})
        arguments.use_cpu = arguments.use_cpu or has_only_cpus()  # or it refuses bf16
        original(arguments)
        if arguments.fsdp and arguments.fsdp_config.get("xla"):
            refuse("the FSDP option xla", "it runs on the CPU and on CUDA")
        load_on_every_rank()
