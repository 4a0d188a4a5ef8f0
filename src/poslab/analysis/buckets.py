"""Sentences grouped by the number of pieces on their longer side."""

from dataclasses import dataclass
from typing import Any

import numpy as np

FEWEST_SENTENCES = 30  # a smaller bucket is too small to judge
_DEFAULT_EDGES = [10, 15, 20, 25, 30, 40, 60, 100]


def bucketed_sets(results: dict[str, Any]) -> list[str]:
    """The sets that a run's scores by length are taken from."""
    return results.get("length", {}).get("bucketed_sets", sorted(results["test"]))


@dataclass(frozen=True)
class Buckets:
    """Only the buckets that have sentences."""

    members: np.ndarray  # [buckets, sentences], 1 where a sentence belongs
    shortest: list[int]
    longest: list[int]

    @classmethod
    def of(cls, sets: list[dict[str, np.ndarray]], edges: list[int] | None) -> "Buckets":
        """Bucket the sentences of these sets' counts. `edges` are the buckets' upper bounds."""
        lengths = np.concatenate(
            [np.maximum(s["source_pieces"], s["reference_pieces"]) for s in sets]
        )
        index = np.searchsorted(edges or _DEFAULT_EDGES, lengths)
        members = index == np.unique(index)[:, None]
        shortest, longest = ([int(pick(lengths[m])) for m in members] for pick in (min, max))
        return cls(members.astype(np.int64), shortest, longest)

    @property
    def sizes(self) -> list[int]:
        return self.members.sum(1).tolist()

    @property
    def too_small(self) -> np.ndarray:
        return self.members.sum(1) < FEWEST_SENTENCES

    @property
    def labels(self) -> list[str]:
        ranges = zip(self.shortest, self.longest, strict=True)
        return [str(high) if low == high else f"{low}–{high}" for low, high in ranges]

    def totals(self, counts: np.ndarray) -> np.ndarray:
        """[..., sentences, n] summed into [..., buckets, n]."""
        return self.members @ counts
