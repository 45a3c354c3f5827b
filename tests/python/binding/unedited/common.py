"""What the scripts in this folder share. Each case saves what it saw, for a test to compare."""

import copy
import os
import sys
from pathlib import Path

import torch

RANK, RANK_COUNT = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
GLOBAL_BATCH = 12
MICRO_BATCH = GLOBAL_BATCH // 2 // RANK_COUNT  # for two micro-batches a step
OUT = Path(sys.argv[1])


def sgd(model):
    params = [param for param in model.parameters() if param.requires_grad]
    return torch.optim.SGD(params, lr=0.3, momentum=0.9, weight_decay=0.01)


def weights(model):
    return copy.deepcopy(dict(model.state_dict()))


def share_held(tensors):
    """Of all elements, by this rank."""
    tensors = list(tensors)
    held = sum(getattr(each, "to_local", each.detach)().numel() for each in tensors)
    return held / sum(each.numel() for each in tensors)


def momenta(optimizer):
    return [state["momentum_buffer"] for state in optimizer.state.values()]


class Watch:
    """The types in which a layer computes, and how often it runs while gradients are on."""

    def __init__(self, layer):
        self.dtypes, self.call_count = set(), 0
        layer.register_forward_hook(self.note)

    def note(self, _layer, _inputs, output):
        self.dtypes.add(str(output.dtype))
        self.call_count += torch.is_grad_enabled()

    def seen(self):
        return {"dtypes": sorted(self.dtypes), "call_count": self.call_count}


def record(name, **seen):
    OUT.mkdir(parents=True, exist_ok=True)
    torch.save(seen, OUT / f"{name}.{RANK}.pt")
