"""The data behind a sharded tensor: this rank's elements, and the way to the others'."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import torch

from shardwright._abi import Status
from shardwright._native import Error
from shardwright.torch._engine.cut import Cut, cut_of
from shardwright.torch._engine.model import Engine
from shardwright.torch._ranks.mesh import Mesh


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How one rank alone can work out all of a tensor that was derived from weights."""

    make: Callable[[], torch.Tensor]
    sources: tuple[tuple["Weights", int], ...]  # with the versions that it holds for
    cost: int

    def is_current(self) -> bool:
        return all(weights.version == version for weights, version in self.sources)


@contextlib.contextmanager
def needing_all_ranks(mesh: Mesh, what: str) -> Iterator[None]:
    try:
        mesh.world.check_same("the sharded tensor that is being read", what)
        yield
    except Error as error:
        if error.status != Status.MISMATCH:
            raise
        raise Error(
            f"{error}. Only weights can be read by one rank alone: {what} needs every rank to "
            "make the same call. Compute it on all ranks, and log or save it on one",
            error.status,
        ) from None


class Shards:
    """A gradient, optimizer state, or anything else that is cut as some weights are."""

    engine: Engine | None = None  # only weights have one
    recipe: Recipe | None = None
    is_blank = False  # it has never been given values
    is_placeholder = False  # it has values only since FullyShardedDataParallel leaves none blank
    exported_as = (0, "")  # the id of the last state dict that got a copy, and the key
    # In a summon, writes go to this rank's own whole copy, which is made when first needed.
    is_summoned = False
    own_copy: torch.Tensor | None = None
    own_copy_was_written = False

    def __init__(self, cut: Cut, buffer: torch.Tensor, dtype: torch.dtype, label: str) -> None:
        self.cut, self.dtype, self.label = cut, dtype, label
        self.buffer = buffer  # the engine's are fp32 whatever `dtype` is, unless masterless

    def local(self) -> torch.Tensor:
        return self.buffer if self.buffer.dtype is self.dtype else self.buffer.to(self.dtype)

    def current_recipe(self) -> Recipe | None:
        if self.recipe is not None and not self.recipe.is_current():
            self.recipe = None
        return self.recipe

    def is_own_temporary(self) -> bool:
        """Whether it was just derived from weights, which other ranks need not have done too."""
        return self.recipe is not None and self.current_recipe() is not None

    def can_be_read_alone(self) -> bool:
        return (
            self.own_copy is not None
            or self.cut.mesh.shard_count == 1
            or self.current_recipe() is not None
        )

    def whole(self) -> torch.Tensor:
        """Flat, and only for reading. Collective unless can_be_read_alone()."""
        return self._read() if self.own_copy is None else self.own_copy

    def pinned(self) -> torch.Tensor:
        """whole(), in memory that stays until the weights change. Only for weights."""
        raise NotImplementedError

    def _read(self) -> torch.Tensor:
        cut = self.cut
        if cut.mesh.shard_count == 1:
            return self.local()
        recipe = self.current_recipe()
        if recipe is not None:
            return recipe.make()
        whole = self.buffer.new_empty(cut.total, dtype=self.dtype)
        whole[cut.start : cut.stop] = self.buffer
        with needing_all_ranks(cut.mesh, self.label):
            for shard in cut.filled_shards():
                cut.mesh.world.broadcast(whole[cut.bounds[shard] : cut.bounds[shard + 1]], shard)
        return whole

    def begin_write(self) -> None:
        self.recipe = None
        self.is_blank = False

    def end_write(self) -> None:
        pass

    def write_local(self, values: torch.Tensor) -> None:
        self.begin_write()
        try:
            self.buffer.copy_(values)
        finally:
            self.end_write()

    def write_whole(self, whole: torch.Tensor) -> None:
        """Takes over the flat tensor `whole`."""
        if self.is_summoned:
            self.own_copy, self.own_copy_was_written = whole, True
        elif self.is_own_temporary():  # the other ranks' may get other values
            self.cut = cut_of(Mesh(self.cut.mesh.world, 1), (0, self.cut.total))
            self.buffer, self.recipe, self.is_blank = whole, None, False
        else:
            self.write_local(whole[self.cut.start : self.cut.stop])


class Weights(Shards):
    """A parameter's master weights, in the engine."""

    engine: Engine

    def __init__(
        self, engine: Engine, index: int, cut: Cut, buffer: torch.Tensor, dtype: torch.dtype
    ) -> None:
        super().__init__(cut, buffer, dtype, engine.names[index])
        self.engine, self.index = engine, index
        self.version = 0

    def current_recipe(self) -> Recipe:
        return Recipe(self._read, ((self, self.version),), 1)

    def can_be_read_alone(self) -> bool:
        return True

    def _read(self) -> torch.Tensor:
        return self.engine.read(self.index, self.dtype)

    def pinned(self) -> torch.Tensor:
        return self.engine.pin(self.index, self.dtype) if self.own_copy is None else self.own_copy

    def begin_write(self) -> None:
        self.engine.begin_write(self.index)
        self.version += 1
        self.is_blank = self.is_placeholder = False

    def end_write(self) -> None:
        self.engine.end_write()

    def hand_over(self, heir: Shards | None) -> Shards:
        """Gives its place in the engine to `heir` or a new object, and keeps a copy of its values,
        as a script expects of `backup = p.data; p.data = other`."""
        heir = heir or object.__new__(Weights)
        heir.__class__, heir.__dict__ = Weights, dict(vars(self))
        self.version += 1
        self.buffer = self.buffer.to(self.dtype, copy=True)
        self.label = f"an earlier .data of {self.label}"
        self.__class__ = Shards  # type: ignore[assignment]
        del self.engine
        return heir


class CastWeights(Shards):
    """Weights as a forward under mixed precision sees them."""

    def __init__(self, weights: Weights, dtype: torch.dtype) -> None:
        super().__init__(weights.cut, weights.buffer, dtype, weights.label)
        self.engine, self.weights = weights.engine, weights
        self.is_blank, self.is_summoned = weights.is_blank, weights.is_summoned

    def current_recipe(self) -> Recipe:
        return Recipe(self._read, ((self.weights, self.weights.version),), 1)

    def _read(self) -> torch.Tensor:
        if self.weights.own_copy is not None:
            return self.weights.own_copy.to(self.dtype)
        return self.weights.engine.read(self.weights.index, self.dtype)

    def pinned(self) -> torch.Tensor:
        if self.weights.own_copy is None:
            return self.weights.engine.pin(self.weights.index, self.dtype)
        self.own_copy = self.whole()
        return self.own_copy

    def begin_write(self) -> None:
        raise RuntimeError(
            f"{self.label} can't be changed in a forward under mixed precision, which sees a "
            "rounded copy; change it before or after the forward"
        )
