"""Which elements of a tensor each rank owns."""

import functools

from shardwright.torch._ranks.mesh import Mesh


class Cut:
    """Shard i of a flattened tensor is elements [bounds[i], bounds[i + 1])."""

    def __init__(self, mesh: Mesh, bounds: tuple[int, ...]) -> None:
        self.mesh, self.bounds, self.total = mesh, bounds, bounds[-1]
        self.start, self.stop = bounds[mesh.shard_index : mesh.shard_index + 2]

    def filled_shards(self) -> list[int]:
        return [i for i in range(self.mesh.shard_count) if self.bounds[i] < self.bounds[i + 1]]


# Equal cuts are one object, so `is` compares them, and with the same answer on every rank.
cut_of = functools.cache(Cut)
