"""wrap_by_hand.py OUT: the same cases, as a script that imports shardwright would run them."""

import gc
import os

import hugging_face
import with_lightning

from shardwright.lightning import ShardwrightFabricStrategy, ShardwrightStrategy
from shardwright.torch import FullyShardedDataParallel, fully_shard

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
with_lightning.fabric_loop(strategy=ShardwrightFabricStrategy("zero2"))
with_lightning.fabric_loop("fabric_fsdp", fully_shard, devices=2)
