"""The engine's gradients are dense. This remembers what it takes to make one sparse again."""

import torch

from shardwright.torch._ranks.world import World
from shardwright.torch._tensor.sharded import whole_of


class SparseRows:
    """SparseAdam moves every row that was looked up, also one whose gradient is zero."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._are_used: dict[int, torch.Tensor] = {}  # by the parameter's index

    def note(self, index: int, grad: torch.Tensor) -> None:
        are_used = self._are_used.setdefault(index, self._no_rows(grad))
        are_used[grad.coalesce().indices()[0].cpu()] = True

    def forget(self, index: int) -> None:
        self._are_used.pop(index, None)

    def sparse(self, index: int, grad: torch.Tensor) -> torch.Tensor:
        """The rows of the averaged `grad` that any rank has used. Collective."""
        dense = whole_of(grad)
        are_used = self._world.allgather(self._are_used.pop(index, self._no_rows(grad))).any(0)
        are_used = are_used.to(dense.device) | dense.reshape(len(dense), -1).any(1)
        rows = are_used.nonzero().T
        return torch.sparse_coo_tensor(rows, dense[rows[0]], dense.shape, check_invariants=False)

    @staticmethod
    def _no_rows(grad: torch.Tensor) -> torch.Tensor:
        return torch.zeros(len(grad), dtype=torch.bool, device="cpu")
