"""The pairs within the training limit and past it, each pooled, with effects and verdicts."""

from functools import partial

import numpy as np

from poslab.analysis.buckets import FEWEST_SENTENCES
from poslab.analysis.by_length import ByLength
from poslab.analysis.contrasts import effects
from poslab.analysis.document import Section, Table, spread
from poslab.analysis.effect_views import effect_summary, effects_table
from poslab.analysis.study import Arm, Study
from poslab.analysis.style import Styles
from poslab.evaluation.bootstrap import bleu_from_totals

_SIDES = {"within": False, "past": True}
_COLUMNS = {
    "bleu_within": "BLEU within",
    "bleu_past": "BLEU past",
    "length_ratio_past": "Length ratio past",
    "loss_past": "Loss past",
}


def build(study: Study, styles: Styles) -> Section | None:
    scores = ByLength(study)
    if scores.limit is None:
        return None
    sizes = {side: int(scores.side(past).sum()) for side, past in _SIDES.items()}
    if min(sizes.values()) < FEWEST_SENTENCES:
        return None
    measured = {arm.name: _measure(scores, arm) for arm in study.arms}
    found = {
        side: effects(study, partial(scores.side_counts, past=past))
        for side, past in _SIDES.items()
    }
    guide = (
        f"{sizes['within']:,} pairs lie within the limit and {sizes['past']:,} past it. The loss "
        "is per target piece at the positions past the limit, given the right prefix, so stopping "
        "early does not affect it. Each table of effects is one family for Holm's correction."
    )
    rows = [[name, *(spread(values[key]) for key in _COLUMNS)] for name, values in measured.items()]
    section = Section("Within the limit and past it", [guide])
    section.blocks.append(Table(["Arm", *_COLUMNS.values()], rows))
    section.blocks.extend(effects_table(e, f"Effect {s} the limit") for s, e in found.items() if e)
    section.summary["limit"] = {
        "sentences": sizes,
        "arms": {
            name: {key: float(v.mean()) for key, v in values.items() if np.isfinite(v).all()}
            for name, values in measured.items()
        },
        "effects": {side: list(map(effect_summary, family)) for side, family in found.items()},
    }
    return section


def _measure(scores: ByLength, arm: Arm) -> dict[str, np.ndarray]:
    within, past = scores.side_totals(arm, past=False), scores.side_totals(arm, past=True)
    return {
        "bleu_within": bleu_from_totals(within),
        "bleu_past": bleu_from_totals(past),
        "length_ratio_past": past[:, 0] / np.maximum(past[:, 1], 1),
        "loss_past": scores.loss_past(arm),
    }
