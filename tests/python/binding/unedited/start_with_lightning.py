"""start_with_lightning.py OUT: run with no torchrun, so that Lightning starts the second rank."""

import os

os.environ.update(RANK=os.environ.get("LOCAL_RANK", "0"), WORLD_SIZE="2")  # for common.py

import with_lightning

del os.environ["RANK"]
with_lightning.fit(devices=2)
