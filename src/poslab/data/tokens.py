"""Token ids in flat arrays, which can be memory-mapped."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

PAD, UNK, BOS, EOS = 0, 1, 2, 3


class Sequences:
    """Sentences of ids, each ending with EOS, stored end to end."""

    def __init__(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        self.ids, self.lengths = ids, lengths.astype(np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths

    @classmethod
    def from_lists(cls, sentences: Sequence[Sequence[int]]) -> "Sequences":
        """Store `sentences`, adding the EOS."""
        ids = np.fromiter(chain.from_iterable([*pieces, EOS] for pieces in sentences), "<i4")
        return cls(ids, np.array([len(pieces) + 1 for pieces in sentences]))

    @classmethod
    def open(cls, stem: Path) -> "Sequences":
        ids = np.memmap(stem.with_suffix(".ids"), "<i4", mode="r")
        return cls(ids, np.fromfile(stem.with_suffix(".lengths"), "<i4"))

    def append_to(self, stem: Path) -> None:
        for suffix, array in ((".ids", self.ids), (".lengths", self.lengths)):
            with stem.with_suffix(suffix).open("ab") as file:
                file.write(array.astype("<i4").tobytes())

    def padded(self, indexes: np.ndarray) -> np.ndarray:
        """These sentences as one [len(indexes), longest] array, padded on the right."""
        lengths = self.lengths[indexes]
        offsets = np.arange(lengths.max())
        real = offsets < lengths[:, None]
        result = np.full(real.shape, PAD, np.int64)
        result[real] = self.ids[(self._starts[indexes, None] + offsets)[real]]
        return result

    def joined(self, indexes: np.ndarray, sizes: np.ndarray) -> "Sequences":
        """New sentences, each made of the next `sizes[i]` of `indexes` with one EOS at the end."""
        ends = np.cumsum(sizes)
        lengths = self.lengths[indexes] - 1
        lengths[ends - 1] += 1
        shifts = self._starts[indexes] - (np.cumsum(lengths) - lengths)
        ids = self.ids[np.repeat(shifts, lengths) + np.arange(lengths.sum())]
        return Sequences(ids, np.add.reduceat(lengths, ends - sizes))


@dataclass(frozen=True)
class EncodedPairs:
    source: Sequences
    target: Sequences

    def __len__(self) -> int:
        return len(self.source.lengths)

    @property
    def longest(self) -> tuple[int, int]:
        """The most positions that a source and a target take."""
        return int(self.source.lengths.max()), int(self.target.lengths.max())

    @property
    def length_ratio(self) -> float:
        """Source tokens for each target token."""
        return float(self.source.lengths.sum() / self.target.lengths.sum())

    def widths(self, indexes: np.ndarray) -> np.ndarray:
        """The length of each pair's longer side."""
        return np.maximum(self.source.lengths[indexes], self.target.lengths[indexes])
