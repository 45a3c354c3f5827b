"""wrap_by_hand.py OUT: the same cases, as a script that imports shardwright would run them."""

import gc
import os

import common
import hugging_face
import with_lightning
from lightning.pytorch.strategies import ModelParallelStrategy

from shardwright.lightning import ShardwrightFabricStrategy, ShardwrightStrategy
from shardwright.torch import FSDPModule, FullyShardedDataParallel, fully_shard


class ShardingTask(with_lightning.Task):
    def configure_model(self):
        if not isinstance(self.net, FSDPModule):
            fully_shard(self.net)


gc.freeze()
hugging_face.trainer(wrap=FullyShardedDataParallel, use_cpu=True)
os.environ["ACCELERATE_USE_CPU"] = "true"
hugging_face.trainer(
    "trainer_bf16", fully_shard, bf16=True, gradient_checkpointing=True, use_cpu=True
)
hugging_face.sft(wrap=fully_shard)
hugging_face.loop(wrap=fully_shard)
with_lightning.fit(strategy=ShardwrightStrategy())
with_lightning.lightning_manual(wrap=fully_shard, strategy="ddp", devices=2)
with_lightning.fabric_loop(strategy=ShardwrightFabricStrategy("zero2"), is_empty=True)
with_lightning.fabric_loop("fabric_fsdp", fully_shard, devices=2)

common.OUT = with_lightning.OUT = common.OUT / "model-parallel"
for resume in (None, common.OUT):
    strategy = ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
    with_lightning.fit(kind=ShardingTask, resume=resume, strategy=strategy, devices=2)
