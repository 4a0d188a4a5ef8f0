"""Which differences between arms a study is about."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from poslab.analysis.statistics import Effect, estimate_effect, judge
from poslab.analysis.study import Arm, Result, Study
from poslab.evaluation.bootstrap import bleu_from_totals, resampled_bleu

_PAPER_BASE = 10_000

Counts = Callable[[Result], np.ndarray]  # a run's BLEU counts [sentences, 10]


class _Scores(NamedTuple):
    bleu: float
    resampled: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray) -> "_Scores":
        return cls(float(bleu_from_totals(counts.sum(0))), resampled_bleu(counts))


class Contrast(NamedTuple):
    name: str
    terms: list[tuple[float, Arm]]


def effects(study: Study, counts: Counts = attrgetter("test_counts")) -> list[Effect]:
    """One family of comparisons, each paired by seed, on the sentences that `counts` gives."""
    contrasts = _choose(study)
    scores = {
        arm.name: {seed: _Scores.of(counts(run)) for seed, run in arm.runs.items()}
        for arm in (study.arms if contrasts else [])
    }
    sentences = len(counts(study.first))
    return judge([_estimate(contrast, scores, sentences) for contrast in contrasts], study.margin)


def _estimate(contrast: Contrast, scores: dict[str, dict[int, _Scores]], sentences: int) -> Effect:
    terms = [(weight, scores[arm.name]) for weight, arm in contrast.terms]
    seeds = sorted(set.intersection(*(set(runs) for _, runs in terms)))
    by_seed = [sum(weight * runs[seed].bleu for weight, runs in terms) for seed in seeds]
    resampled = [sum(weight * runs[seed].resampled for weight, runs in terms) for seed in seeds]
    return estimate_effect(contrast.name, np.array(by_seed), np.array(resampled), sentences)


def _choose(study: Study) -> list[Contrast]:
    arms, baseline = study.arms, study.baseline
    if study.chosen_baseline is None:
        if grid := _factorial(arms):
            return grid
        if study.name == "scaling":  # each arm against the paper's, under the same optimiser
            first = {arm.config.optim.name: arm for arm in reversed(arms)}
            pairs = ((arm, first[arm.config.optim.name]) for arm in arms)
            return [_difference(arm, other) for arm, other in pairs if arm is not other]
        if study.name == "wavelength":
            usual = (arm for arm in arms if arm.config.position.get("base") == _PAPER_BASE)
            baseline = next(usual, baseline)
    return [_difference(arm, baseline) for arm in arms if arm is not baseline]


def _difference(arm: Arm, baseline: Arm) -> Contrast:
    return Contrast(f"{arm.name} − {baseline.name}", [(1, arm), (-1, baseline)])


def _factorial(arms: list[Arm]) -> list[Contrast]:
    """The effects of two schemes crossed with √d and no scaling, if the arms are just that."""
    cells = {(arm.config.position["name"], arm.config.scaling.name): arm for arm in arms}
    positions = list(dict.fromkeys(position for position, _ in cells))
    order = [(position, scaling) for scaling in ("sqrt_d", "none") for position in positions]
    if len(arms) != 4 or set(cells) != set(order) or len(order) != 4:
        return []
    a, b = positions
    row_e = " (row E)" if positions == ["sinusoidal", "learned"] else ""
    weights = {
        f"{b} − {a}, with √d{row_e}": (-1, 1, 0, 0),
        f"Position: {b} − {a}, mean of both scalings": (-0.5, 0.5, -0.5, 0.5),
        "Scaling: √d − none, mean of both schemes": (0.5, 0.5, -0.5, -0.5),
        f"Interaction: √d's effect on {b} − on {a}": (-1, 1, 1, -1),
        f"√d − none, {a}": (1, 0, -1, 0),
        f"√d − none, {b}": (0, 1, 0, -1),
    }
    return [
        Contrast(name, [(w, cells[cell]) for w, cell in zip(row, order, strict=True) if w])
        for name, row in weights.items()
    ]
