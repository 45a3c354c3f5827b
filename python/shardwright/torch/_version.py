"""Refuses a PyTorch that is too old, before an import from it fails in some obscure way."""

import re

import torch

OLDEST = (2, 8)

if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST:
    raise ImportError(
        f"shardwright.torch needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, and this is "
        f"{torch.__version__}; upgrade PyTorch"
    )
