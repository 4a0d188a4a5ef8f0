"""Which differences between arms a study is about."""

from typing import NamedTuple

import numpy as np

from poslab.analysis.statistics import Effect, estimate_effect, judge
from poslab.analysis.study import Arm, Study

_PAPER_BASE = 10_000


class Contrast(NamedTuple):
    name: str
    terms: list[tuple[float, Arm]]


def effects(study: Study) -> list[Effect]:
    """The study's one family of comparisons, each paired by seed."""
    return judge([_estimate(contrast) for contrast in _choose(study)], study.margin)


def _estimate(contrast: Contrast) -> Effect:
    terms = contrast.terms
    seeds = sorted(set.intersection(*(set(arm.runs) for _, arm in terms)))
    by_seed = [sum(weight * arm.runs[seed].bleu for weight, arm in terms) for seed in seeds]
    resampled = [sum(weight * arm.runs[seed].resampled for weight, arm in terms) for seed in seeds]
    sentences = len(terms[0][1].first.test_counts)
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
    weights = {
        f"{b} − {a}, with √d" + (" (row E)" if positions == ["sinusoidal", "learned"] else ""): (
            -1,
            1,
            0,
            0,
        ),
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
