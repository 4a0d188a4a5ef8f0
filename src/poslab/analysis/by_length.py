"""An arm's scores in each length bucket, and how far it keeps up with the control."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poslab.analysis.arms import Arm
from poslab.analysis.buckets import FEWEST_SENTENCES, Buckets
from poslab.analysis.finished import FinishedRun
from poslab.analysis.study import Study
from poslab.config.study import DEFAULT_MARGINS
from poslab.evaluation.measures import BLEU, Measure

KEPT_SHARE = 0.9
LOWEST_CONTROL_SCORE = 5.0  # a share of less than this is noise
_MOST_POINTS = 32


class Reach(NamedTuple):
    length: int | None  # None if the arm falls short even within the limit
    open_ended: bool  # it kept up in every bucket that could be judged


@dataclass(frozen=True)
class ByLength:
    study: Study

    @property
    def limit(self) -> int | None:
        length = self.study.first.results.length
        return length.limit if length else None

    @property
    def sets(self) -> list[str]:
        return self.study.first.results.bucketed_sets

    @property
    def by_source(self) -> bool:
        """Whether a pair's length is its source's, or that of its longer side."""
        if declared := self.study.comparisons.length_of:
            return declared == "source"
        return any(run.results.format_version != 1 for run in self.study.runs)

    @cached_property
    def _kept(self) -> np.ndarray:
        """Not the pairs set aside for a long reference alone: they would bias a bucket."""
        first = self.study.first
        sources = first.counts(self.sets, "source_pieces")
        if not self.by_source or self.limit is None:
            return np.ones(len(sources), bool)
        aside = set(first.results.data.split_from_training) - first.results.test.keys()
        sizes = [first.results.sets[name].sentences for name in self.sets]
        return ~np.repeat([name in aside for name in self.sets], sizes) | (sources > self.limit)

    def counts(self, run: FinishedRun, key: str) -> np.ndarray:
        return run.counts(self.sets, key)[self._kept]

    @cached_property
    def buckets(self) -> Buckets:
        first = self.study.first
        lengths = self.counts(first, "source_pieces")
        if not self.by_source:
            lengths = np.maximum(lengths, self.counts(first, "reference_pieces"))
        return Buckets.of(lengths, first.results.length.edges if first.results.length else None)

    @property
    def controls(self) -> list[Arm]:
        return [arm for arm in self.study.arms if self.limit and not arm.config.length.capped]

    def totals(self, arm: Arm, key: str) -> np.ndarray:
        """Summed counts [seeds, buckets, n]."""
        return self.buckets.totals(np.stack([self.counts(run, key) for run in arm.runs.values()]))

    def score(self, arm: Arm, measure: Measure | None = None) -> np.ndarray:
        """[seeds, buckets], in the study's measure by default."""
        measure = measure or self.study.measure
        return measure.from_totals(self.totals(arm, measure.key))

    def bleu(self, arm: Arm) -> np.ndarray:
        return self.score(arm, BLEU)

    def length_ratio(self, arm: Arm) -> np.ndarray:
        return length_ratio(self.totals(arm, "bleu"))

    def brevity_penalty(self, arm: Arm) -> np.ndarray:
        return brevity_penalty(self.totals(arm, "bleu"))

    def cap_share(self, arm: Arm) -> np.ndarray:
        hits = np.stack([self.counts(run, "hit_cap") for run in arm.runs.values()])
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

    def side_counts(self, run: FinishedRun, key: str, past: bool) -> np.ndarray:
        return self.counts(run, key)[self.side(past)]

    def side_totals(self, arm: Arm, key: str, past: bool) -> np.ndarray:
        """Summed counts [seeds, n]."""
        return np.stack([self.side_counts(run, key, past).sum(0) for run in arm.runs.values()])

    def side_score(self, arm: Arm, measure: Measure, past: bool) -> np.ndarray:
        """[seeds]"""
        return measure.from_totals(self.side_totals(arm, measure.key, past))

    def loss_past(self, arm: Arm) -> np.ndarray:
        """For each seed, the mean loss of the target pieces at positions past the limit."""
        sums = np.stack([self._position_sums(run) for run in arm.runs.values()])
        loss, pieces = sums[..., self.limit :].sum(-1).T
        return loss / np.where(pieces, pieces, np.nan)

    def _position_sums(self, run: FinishedRun) -> np.ndarray:
        """The summed loss and the number of pieces [2, positions]."""
        sets = [run.set_counts(name) for name in self.sets]
        sums = np.zeros((2, max(len(counts["position_loss"]) for counts in sets)))
        for counts in sets:
            both = np.stack([counts["position_loss"], counts["position_pieces"]])
            sums[:, : both.shape[1]] += both
        return sums

    @property
    def reach_measure(self) -> Measure:
        """A share of a loss would mean nothing."""
        return self.study.measure if self.study.measure.higher_is_better else BLEU

    def mean_over(self, arm: Arm, buckets: np.ndarray | list[bool]) -> float:
        totals = self.totals(arm, self.reach_measure.key)[:, buckets].sum(1)
        return float(self.reach_measure.from_totals(totals).mean())

    @cached_property
    def bars(self) -> dict[int, tuple[np.ndarray, float]]:
        """By each length that can be judged: its buckets, and the best control's score in them.

        The buckets within the limit count as one.
        """
        assert self.controls and self.limit is not None
        longest = np.array(self.buckets.longest)
        steps = [longest <= self.limit, *(longest == n for n in longest if n > self.limit)]
        found = {}
        for step in steps:
            best = max(self.mean_over(control, step) for control in self.controls)
            enough = self.buckets.members[step].sum() >= FEWEST_SENTENCES
            if enough and best >= LOWEST_CONTROL_SCORE:
                found[int(longest[step].max())] = (step, best)
        return found

    def reach(self, arm: Arm) -> Reach:
        """The longest length up to which `arm` keeps 90% of each bar without a gap."""
        reached = None
        for length, (step, best) in self.bars.items():
            if self.mean_over(arm, step) < KEPT_SHARE * best:
                return Reach(reached, False)
            reached = length
        return Reach(reached, True)

    def ahead_of_controls(self) -> tuple[Arm, float] | None:
        """The best capped arm within the limit and its lead, if it leads every control there."""
        assert self.controls and self.limit is not None
        within = np.array(self.buckets.longest) <= self.limit
        capped = [arm for arm in self.study.arms if arm.config.length.capped]
        best = max(capped, key=lambda arm: self.mean_over(arm, within), default=None)
        if best is None:
            return None
        lead = self.mean_over(best, within) - max(self.mean_over(c, within) for c in self.controls)
        return (best, lead) if lead > DEFAULT_MARGINS[self.reach_measure.key] else None


def length_ratio(bleu_totals: np.ndarray) -> np.ndarray:
    return bleu_totals[..., 0] / np.maximum(bleu_totals[..., 1], 1)


def brevity_penalty(bleu_totals: np.ndarray) -> np.ndarray:
    """The factor that BLEU loses for outputs that are too short."""
    return np.exp(np.minimum(0, 1 - bleu_totals[..., 1] / np.maximum(bleu_totals[..., 0], 1)))
