"""The figures of the training benchmark."""

from dataclasses import dataclass
from statistics import median
from typing import Any

from bench.contenders import OURS
from bench.measure import Measurement
from bench.workloads import WORKLOADS

ALL_LABELLED = f"{OURS}, all labelled"
BF16_STATE = f"{OURS} --optimizer-state bf16"
INT8 = f"{OURS}, int8"


@dataclass(frozen=True)
class Comparison:
    model: str
    precision: str
    limit_seconds: list[float]
    timed: dict[str, Measurement]  # these took turns
    others: dict[str, Measurement]  # these ran alone, for a trial or for their memory

    @property
    def title(self) -> str:
        return f"{WORKLOADS[self.model].title}, {self.precision}"

    @property
    def ours(self) -> Measurement:
        return self.timed[OURS]

    @property
    def fastest_peer(self) -> tuple[str, Measurement] | None:
        peers = [each for each in self.timed.items() if not each[0].startswith(OURS)]
        return min(peers, key=lambda each: each[1].seconds, default=None)

    @property
    def leanest_peer(self) -> tuple[str, Measurement] | None:
        """None unless a peer shards, since DDP alone would flatter us."""
        everyone = [*self.timed.items(), *self.others.items()]
        peers = [each for each in everyone if not each[0].startswith(OURS)]
        if all(name.startswith("ddp") for name, _ in peers):
            return None
        return min(peers, key=lambda each: each[1].peak_bytes)

    @property
    def limit_share(self) -> float:
        return median(self.limit_seconds) / self.ours.seconds


def comparisons_in(record: dict[str, Any]) -> list[Comparison]:
    comparisons = []
    for _, figures in sorted(record["figures"].items()):
        runs = {
            kind: {name: Measurement(**run) for name, run in figures[kind].items()}
            for kind in ["timed", "others"]
        }
        comparisons.append(Comparison(**figures | runs))
    return comparisons
