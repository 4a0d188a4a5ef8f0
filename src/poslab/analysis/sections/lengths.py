"""BLEU by length and, for runs with a length limit, the whole extrapolation protocol."""

from collections.abc import Callable

import numpy as np

from poslab.analysis import length_figures
from poslab.analysis.arms import Arm
from poslab.analysis.buckets import FEWEST_SENTENCES
from poslab.analysis.by_length import KEPT_SHARE, LOWEST_CONTROL_SCORE, ByLength, Reach
from poslab.analysis.document import Section, Table, spread
from poslab.analysis.study import Study
from poslab.analysis.style import Styles
from poslab.store.results import SetScores


def build(study: Study, styles: Styles) -> Section:
    scores = ByLength(study)
    buckets, measure = scores.buckets, study.measure
    section = Section("Length extrapolation" if scores.limit else f"{measure.name} by length", [])
    counted = "in a source" if scores.by_source else "on a pair's longer side"
    intro = f"A length is the number of pieces {counted}. Sets: {', '.join(scores.sets)}."
    if scores.limit is None:
        intro += " Training had no length limit, so this shows difficulty and not extrapolation."
    else:
        intro += f" The training limit is {scores.limit} pieces."
    section.blocks.append(intro)
    if scores.limit:
        _add_reach(section, scores)
    section.blocks.extend(length_figures.scores_by_length(scores, styles))
    if small := [label for label, s in zip(buckets.labels, buckets.too_small, strict=True) if s]:
        section.blocks.append(
            f"Too small to judge, with under {FEWEST_SENTENCES} sentences, and shaded in the "
            f"figures: {', '.join(small)}."
        )
    section.blocks.append(_bucket_table(scores, measure.name, scores.score, measure.digits - 1))
    if scores.limit:
        section.blocks.append(_bucket_table(scores, "Brevity penalty", scores.brevity_penalty, 2))
        section.blocks.extend(length_figures.stopping(scores, styles))
        section.blocks.extend(length_figures.long_attention(scores))
        _add_joined(section, study)
    plotted: dict[str, Callable[[Arm], np.ndarray]] = {
        measure.key: scores.score,
        "bleu": scores.bleu,
        "length_ratio": scores.length_ratio,
        "brevity_penalty": scores.brevity_penalty,
        "cap_share": scores.cap_share,
    }
    section.summary["by_length"] = {
        "limit": scores.limit,
        "buckets": buckets.labels,
        "sentences": buckets.sizes,
        "too_small": buckets.too_small.tolist(),
        "length_of": "source" if scores.by_source else "longer_side",
    } | {
        key: {arm.name: by_bucket(arm).mean(0).tolist() for arm in study.arms}
        for key, by_bucket in plotted.items()
    }
    return section


def _bucket_table(
    scores: ByLength, title: str, by_bucket: Callable[[Arm], np.ndarray], digits: int
) -> Table:
    rows = [[a.label, *(spread(b, digits) for b in by_bucket(a).T)] for a in scores.study.arms]
    return Table(
        [title, *scores.buckets.labels], [["sentences", *map(str, scores.buckets.sizes)], *rows]
    )


def _add_reach(section: Section, scores: ByLength) -> None:
    arms, controls = scores.study.arms, scores.controls
    policies = [
        f"{a.label}: {a.config.position['beyond']}" for a in arms if "beyond" in a.config.position
    ]
    if policies:
        section.blocks.append(f"Policy past a learned table's trained rows. {'; '.join(policies)}.")
    if not controls:
        section.blocks.append(
            "There is no uncapped control among these runs, so a fall with length may only mean "
            "that long sentences are harder. Add experiment=uncapped."
        )
        return
    capped, name = [arm for arm in arms if arm.config.length.capped], scores.reach_measure.name
    reaches = {arm.name: scores.reach(arm) for arm in capped}
    section.blocks.append(
        f"Trained on all lengths with the same budget: {'; '.join(c.label for c in controls)}. "
        f"Reach is the longest length up to which an arm keeps {KEPT_SHARE:.0%} of the best such "
        f"control's {name}. Buckets that are too small, or where no control scores "
        f"{LOWEST_CONTROL_SCORE:g}, are passed over."
    )
    if ahead := scores.ahead_of_controls():
        section.blocks.append(
            f"Within the limit even the best control trails {ahead[0].label} by {ahead[1]:.1f} "
            f"{scores.reach_measure.unit}. It sets a low bar, which lengthens every arm's reach."
        )
    if max(scores.bars, default=0) <= (scores.limit or 0):
        section.blocks.append(
            "Every bucket past the limit is passed over, so no reach below shows that an arm "
            "extrapolates. Read the scores by length."
        )
    rows = [[arm.label, _say(reaches[arm.name])] for arm in capped]
    section.blocks.append(Table(["Arm", "Reach, in pieces"], rows))
    section.summary["reach"] = {name: reach._asdict() for name, reach in reaches.items()}


def _say(reach: Reach) -> str:
    if reach.length is None:
        return "cannot be judged" if reach.open_ended else "falls short within the limit"
    return f"{reach.length} or more" if reach.open_ended else str(reach.length)


def _add_joined(section: Section, study: Study) -> None:
    def sets(arm: Arm) -> list[dict[str, SetScores]]:
        return [run.results.sets for run in arm.runs.values()]

    joined = {name: s for name, s in sets(study.arms[0])[0].items() if s.joined}
    if not joined or any(joined.keys() - sets(arm)[0].keys() for arm in study.arms):
        return
    section.blocks.append(
        "Joined sentences: BLEU of k test sentences translated as one input, and in brackets of "
        "the same sentences one by one, which is what a user could do instead and so the score to "
        "reach. Each is within the limit, so only the total length is new."
    )
    header = ["Arm", *(f"k = {s.joined} ({s.sentences} inputs)" for s in joined.values())]
    rows, summary = [], section.summary.setdefault("joined", {})
    for arm in study.arms:
        row, summary[arm.name] = [arm.label], {}
        for name in joined:
            by_seed = {
                k: [getattr(s[name], k) for s in sets(arm)] for k in ("bleu", "bleu_separately")
            }
            row.append("{} ({})".format(*(spread(values, 1) for values in by_seed.values())))
            summary[arm.name][name] = {k: float(np.mean(values)) for k, values in by_seed.items()}
        rows.append(row)
    section.blocks.append(Table(header, rows))
