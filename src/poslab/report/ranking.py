"""The bench's table: all arms in the order of their scores, each with the guest's effect on it."""

import numpy as np

from poslab.report.document import Section, Table, spread
from poslab.report.effects import Finding
from poslab.report.lengths import counts_on, length_ratio
from poslab.report.load import Study
from poslab.report.views import PAIRS, with_span


def ranking(study: Study, findings: dict[str, list[Finding]]) -> Section | None:
    """Its first block is one sentence with the guests' ranks."""
    if not (present := [arm.label for arm in study.arms if arm.label in study.guests]):
        return None
    measure, section = study.measure, Section("Ranking", [], {"ranking": {}})
    sign, ranks = -1 if measure.higher_is_better else 1, dict[str, list[str]]()
    for pairs in [key for key in findings if key != "test_sets"] or ["test_sets"]:
        counts, place = counts_on(study, pairs), f" {PAIRS[pairs]}" * (pairs != "test_sets")
        scores, ratios = {}, {}
        for arm in study.arms:
            own, bleu = (
                np.stack([counts(run, key).sum(0, dtype=np.float64) for run in arm.runs.values()])
                for key in (measure.key, "bleu")
            )
            scores[arm.label], ratios[arm.label] = measure.from_totals(own), length_ratio(bleu)
        means = {label: sign * by_seed.mean() for label, by_seed in scores.items()}
        # A control has trained on long pairs, so it takes no rank. Equal scores share theirs.
        rivals = [arm.label for arm in study.arms if arm.config.length.capped]
        rank = {a: 1 + sum(int(means[b] < means[a]) for b in rivals) for a in rivals}
        rows = {
            label: {"Rank": str(rank.get(label, "control")), "Arm": label}
            | {measure.name + place: spread(scores[label]), "Length ratio": spread(ratios[label])}
            for label in sorted(means, key=means.__getitem__)
        }
        for finding in findings[pairs]:
            (_, guest), (_, other), *_ = finding.contrast.terms
            if guest.label in study.guests:
                effect = finding.effect
                verdict = (effect.verdict or "no verdict") + " (main)" * finding.contrast.main
                shown = with_span(effect, 2, bool(effect.verdict))
                rows[other.label][f"{guest.label} − arm"] = f"{shown}: {verdict}"
        size = len(counts(study.first, "bleu"))
        section.blocks.append(f"On {size:,} pairs{place}. ± is the standard deviation over seeds.")
        section.blocks.append(Table.of(list(rows.values()), text_columns=2))
        section.summary["ranking"][pairs] = rank
        for guest_label in rank.keys() & present:
            ranks.setdefault(guest_label, []).append(f"{rank[guest_label]} of {len(rank)}{place}")
    said = [f"“{label}” ranks {', and '.join(own)}" for label, own in sorted(ranks.items())]
    caveat = (
        "A rank goes by the mean alone. Brackets hold 95% intervals, and all but the main one are "
        "widened to hold together, so with few seeds only large gaps get a verdict."
    )
    section.blocks.insert(0, ". ".join([*said, caveat]))
    return section
