"""by_pytorch.py OUT: a loop under each of PyTorch's wrappers, for enable() to replace."""

import sys

import torch
import torch.distributed as dist
from common import RANK, RANK_COUNT, record, sgd, share_held
from torch import nn
from torch.distributed._composable import replicate
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import OptimStateKeyType, fully_shard
from torch.nn.parallel.distributed import DistributedDataParallel as DDP


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32))


def trained(model, ranks):
    optimizer, rows = sgd(model), torch.randn(RANK_COUNT, 4, 32, generator=torch.manual_seed(1))
    for _ in range(2):
        optimizer.zero_grad()
        model(rows[ranks]).square().mean().backward()
        optimizer.step()
    return model, optimizer


def main():
    dist.init_process_group("gloo")
    expected = trained(network(), slice(None))[0].state_dict()
    seen = {}
    for name, wrap in {"ddp": DDP, "fsdp": FSDP, "fully_shard": fully_shard}.items():
        model, optimizer = trained(wrap(network()), RANK)
        state = model.state_dict()
        model.load_state_dict(state)
        if name == "ddp":
            assert list(state) == [key for key, _ in model.named_parameters()]
            assert list(get_model_state_dict(model)) == list(expected)
            torch.compile(model, backend="eager")(torch.ones(32))
            state = {key[7:]: value for key, value in state.items()}
        if name == "fsdp":
            named = FSDP.optim_state_dict(model, optimizer)
            numbered = FSDP.rekey_optim_state_dict(named, OptimStateKeyType.PARAM_ID, network())
            assert sorted(numbered["state"]) == [0, 1, 2, 3]
        torch.testing.assert_close(dict(state), dict(expected))
        seen[name] = wrap.__module__.partition(".")[0], share_held(model.parameters())
    torch.testing.assert_close(trained(replicate(network()), RANK)[0].state_dict(), expected)
    libraries = {"accelerate", "transformers", "lightning", "trl", "peft"} & set(sys.modules)
    record("wrappers", **seen, argv=sys.argv, libraries=sorted(libraries))


if __name__ == "__main__":
    main()
