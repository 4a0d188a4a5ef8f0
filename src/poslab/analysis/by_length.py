"""An arm's scores in each length bucket, and how far it keeps up with the control."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poslab.analysis.buckets import FEWEST_SENTENCES, Buckets, bucketed_sets
from poslab.analysis.study import Arm, Result, Study
from poslab.evaluation.bootstrap import bleu_from_totals

KEPT_SHARE = 0.9
LOWEST_CONTROL_BLEU = 5.0  # a share of less than this is noise
_MOST_POINTS = 32


class Reach(NamedTuple):
    length: int | None  # None if the arm falls short even within the limit
    open_ended: bool  # it kept up in every bucket that could be judged


@dataclass(frozen=True)
class ByLength:
    study: Study

    @property
    def limit(self) -> int | None:
        return self.study.first.results.get("length", {}).get("limit")

    @property
    def sets(self) -> list[str]:
        return bucketed_sets(self.study.first.results)

    @cached_property
    def buckets(self) -> Buckets:
        first = self.study.first
        edges = first.results.get("length", {}).get("edges")
        return Buckets.of([first.set_counts(name) for name in self.sets], edges)

    @property
    def control(self) -> Arm | None:
        uncapped = (arm for arm in self.study.arms if not arm.config.length.capped)
        return next(uncapped, None) if self.limit else None

    def totals(self, arm: Arm) -> np.ndarray:
        """Summed BLEU counts [seeds, buckets, 10]."""
        return self.buckets.totals(np.stack([run.counts(self.sets) for run in arm.runs.values()]))

    def bleu(self, arm: Arm) -> np.ndarray:
        return bleu_from_totals(self.totals(arm))

    def length_ratio(self, arm: Arm) -> np.ndarray:
        totals = self.totals(arm)
        return totals[..., 0] / np.maximum(totals[..., 1], 1)

    def cap_share(self, arm: Arm) -> np.ndarray:
        hits = np.stack([run.counts(self.sets, "hit_cap") for run in arm.runs.values()])
        return self.buckets.totals(hits[..., None])[..., 0] / self.buckets.sizes

    def position_loss(self, arm: Arm) -> tuple[np.ndarray, np.ndarray]:
        """Positions from 1, and the mean loss [seeds, positions], as far as enough sentences reach.

        If there are many, neighbours are pooled, but never across the limit.
        """
        sums = np.stack([self._position_sums(run) for run in arm.runs.values()])
        count = int((sums[0, 1] >= FEWEST_SENTENCES).sum())
        if not count:
            return np.empty(0), np.empty((len(sums), 0))
        width = -(-count // _MOST_POINTS)
        starts = np.unique([0, *range((self.limit or 0) % width, count, width)])
        pooled = np.add.reduceat(sums[..., :count], starts, axis=-1)
        return (starts + 1 + np.append(starts[1:], count)) / 2, pooled[:, 0] / pooled[:, 1]

    def side(self, past: bool) -> np.ndarray:
        """Which sentences lie past the limit, or within it."""
        assert self.limit is not None
        return self.buckets.members[(np.array(self.buckets.longest) > self.limit) == past].any(0)

    def side_counts(self, run: Result, past: bool) -> np.ndarray:
        return run.counts(self.sets)[self.side(past)]

    def side_totals(self, arm: Arm, past: bool) -> np.ndarray:
        """Summed BLEU counts [seeds, 10]."""
        return np.stack([self.side_counts(run, past).sum(0) for run in arm.runs.values()])

    def loss_past(self, arm: Arm) -> np.ndarray:
        """For each seed, the mean loss of the target pieces at positions past the limit."""
        sums = np.stack([self._position_sums(run) for run in arm.runs.values()])
        loss, pieces = sums[..., self.limit :].sum(-1).T
        return loss / np.where(pieces, pieces, np.nan)

    def _position_sums(self, run: Result) -> np.ndarray:
        """The summed loss and the number of pieces [2, positions]."""
        sets = [run.set_counts(name) for name in self.sets]
        sums = np.zeros((2, max(len(counts["position_loss"]) for counts in sets)))
        for counts in sets:
            both = np.stack([counts["position_loss"], counts["position_pieces"]])
            sums[:, : both.shape[1]] += both
        return sums

    def reach(self, arm: Arm) -> Reach:
        """The longest length up to which `arm` keeps 90% of the control's BLEU without a gap.

        The buckets within the limit count as one. Those that cannot be judged are passed over.
        """
        assert self.control is not None and self.limit is not None
        longest = np.array(self.buckets.longest)
        own, control = self.totals(arm), self.totals(self.control)
        steps = [longest <= self.limit, *(longest == n for n in longest if n > self.limit)]
        reached = None
        for step in steps:
            mine, best = (bleu_from_totals(t[:, step].sum(1)).mean() for t in (own, control))
            if self.buckets.members[step].sum() < FEWEST_SENTENCES or best < LOWEST_CONTROL_BLEU:
                continue
            if mine < KEPT_SHARE * best:
                return Reach(reached, False)
            reached = int(longest[step].max())
        return Reach(reached, True)
