"""One published study, in the forms that the pages quote."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from poslab import PoslabError
from poslab.evaluation.measures import AT_PAPERS_PENALTY, MEASURES
from poslab.report.document import spread
from poslab.report.effects import Finding
from poslab.report.embeddings import lost_by_shift
from poslab.report.lengths import ByLength
from poslab.report.load import Arm, FinishedRun, Study, load
from poslab.report.sections import series
from poslab.report.statistics import mean_and_margin
from poslab.report.write import Report

_SCORES: dict[str, Callable[[FinishedRun], float]] = {
    "perplexity": lambda run: run.results.sets["val"].perplexity,
    "validation_bleu": lambda run: run.results.sets["val"].bleu,
    "bleu": lambda run: run.bleu,
    "penalty": lambda run: run.results.search.length_penalty,
}


class Evidence:
    def __init__(self, study: Study) -> None:
        # The pages know an arm by its label alone.
        self.study = replace(study, arms=[replace(arm, name=arm.label) for arm in study.arms])
        self.arms = {arm.name: arm for arm in self.study.arms}
        self.config = study.first.config
        self.seeds = min(len(arm.runs) for arm in study.arms)
        self.by_length = ByLength(self.study)
        self._report = Report([self.study])

    @property
    def is_whole(self) -> bool:
        """Whether this level has all its planned runs."""
        return not self.study.own_absences

    @property
    def complete(self) -> list[str]:
        """The arms that have all their planned seeds at this level."""
        lacking = {self.study.label_of(absence.arm) for absence in self.study.own_absences}
        return [name for name in self.arms if name not in lacking]

    def summary(self, section: str) -> dict[str, Any]:
        built = self._report.section(section)
        assert built is not None
        return built.summary

    @property
    def findings(self) -> dict[str, Finding]:
        """Those on the test sets, by name."""
        built = self._report.section("quality")
        assert built is not None
        return {finding.contrast.name: finding for finding in built.findings["test_sets"]}

    @property
    def main(self) -> Finding | None:
        """The main contrast, on the pairs that the plan names, if both its arms have results."""
        sections = filter(None, map(self._report.section, ("quality", "limit")))
        every = (found for built in sections for own in built.findings.values() for found in own)
        return next((found for found in every if found.contrast.main and found.effect.seeds), None)

    def mean(self, arm: str, key: str) -> float:
        return fmean(self.scores(arm, key))

    def spread(self, arm: str, key: str, digits: int) -> str:
        return spread(self.scores(arm, key), digits)

    def scores(self, arm: str, key: str) -> list[float]:
        return list(map(_SCORES[key], self.arms[arm].runs.values()))

    def norm_ratios(self, arm: str) -> list[float]:
        """Token norm over position norm, from before the first step on: the mean over seeds."""
        return list(series(self.arms[arm], "embedding/norm_ratio")[1].mean(0))

    def named(self, part: str) -> list[str]:
        """The arms whose names hold this text, in the study's order."""
        return [name for name in self.arms if part in name]

    def best(self, arms: Iterable[str]) -> str:
        """The one of these arms with the highest mean test BLEU."""
        return max(arms, key=lambda arm: self.mean(arm, "bleu"))

    def changes_past(self, arm: str, name: str) -> list[float]:
        """What `poslab evaluate --name NAME` adds past the limit, in each seed."""
        folders = [run.folder.evaluation(name).path for run in self.arms[arm].runs.values()]
        (again,) = load(folders, declared=False)[0].arms
        score = partial(self.by_length.side_score, measure=MEASURES["bleu"], past=True)
        return list(score(again) - score(self.arms[arm]))

    def pooled(self, arm: Arm, measure: str, past: bool) -> float:
        """The mean over seeds, on the pairs past the limit or within it."""
        return float(self.by_length.side_score(arm, MEASURES[measure], past).mean())

    def best_at_papers_penalty(self, arms: list[Arm]) -> list[Arm]:
        """In the order of their mean BLEU past the limit, with the length penalty 0.6."""

        def score(arm: Arm) -> float:
            totals = self.by_length.side_totals(arm, AT_PAPERS_PENALTY, past=True)
            return float(MEASURES["bleu"].from_totals(totals).mean())

        return sorted(arms, key=score, reverse=True)

    def kept(self, arm: str, over: int, up_to: int) -> float:
        """The percentage of the best control's BLEU, between these lengths."""
        scores, longest = self.by_length, np.array(self.by_length.buckets.longest)
        among = (over < longest) & (longest <= up_to)
        best = max(scores.mean_over(control, among) for control in scores.controls)
        return 100 * scores.mean_over(self.arms[arm], among) / best

    def lag(self, arm: str) -> float:
        """How far the arm's uncapped control trails it within the limit, in BLEU."""
        capped, control = self.arms[arm], self.arms[f"uncapped {arm}"]
        return self.pooled(capped, "bleu", past=False) - self.pooled(control, "bleu", past=False)

    def ranked(self, past: bool) -> list[Arm]:
        """The best mean BLEU comes first."""
        return sorted(self.arms.values(), key=lambda arm: -self.pooled(arm, "bleu", past))

    def bleu_by_length(self, arm: Arm) -> dict[str, float]:
        """The mean over seeds."""
        means = self.by_length.bleu(arm).mean(0)
        return dict(zip(self.by_length.buckets.labels, means.tolist(), strict=True))

    def shift_loss(self, arm: str, shift: str) -> str:
        mean, margin = mean_and_margin(np.array(lost_by_shift(self.arms[arm])[shift]))
        return f"{fixed(mean, 1)} ({fixed(mean - margin, 1)} to {fixed(mean + margin, 1)})"

    def pair_moves(self, arm: str) -> np.ndarray:
        """How far each pair of dimensions moves from the first position to the second."""
        table = self.arms[arm].first.folder.arrays("diagnostics")["position_table"]
        return np.linalg.norm((table[1] - table[0]).reshape(-1, 2), axis=1)

    def effects(self, side: str | None = None) -> dict[str, dict[str, Any]]:
        """By name: those on the test sets, or those `within` or `past` the length limit."""
        if side is None:
            return {effect["name"]: effect for effect in self.summary("quality")["effects"]}
        return {e["name"]: e for e in self.summary("limit")["limit"]["effects"][side]}

    def effect(self, name: str, verdict: str, side: str | None = None) -> str:
        """An effect with its interval, for a sentence that relies on its having `verdict`."""
        effect = self.effects(side)[name]
        requires(effect["verdict"] == verdict, f"'{name}' is {effect['verdict']}, not {verdict}")
        return f"{signed(effect['estimate'])} BLEU (95% interval {interval(effect)})"


def requires(condition: bool, otherwise: str) -> str:
    """Tie a sentence of a page to the results, so that it cannot outlive them."""
    if not condition:
        raise PoslabError(f"The text no longer fits the results: {otherwise}.")
    return ""


def fixed(value: float, digits: int) -> str:
    return f"{value:z.{digits}f}".replace("-", "−")


def signed(value: float) -> str:
    return f"{value:+z.1f}".replace("-", "−")


def interval(effect: dict[str, Any]) -> str:
    """With a second digit for an end that would round to zero."""
    ends = effect["interval_95"]
    digits = 2 if any(0 < abs(end) < 0.05 for end in ends) else 1
    return " to ".join(f"{end:+z.{digits}f}".replace("-", "−") for end in ends)
