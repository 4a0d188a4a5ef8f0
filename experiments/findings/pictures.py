"""The pages' figures. Each file carries a digest of what it plots, which fonts do not change."""

import hashlib
import io
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from PIL import Image

from experiments.findings.evidence import Evidence
from experiments.findings.ladder import Ladder
from poslab.evaluation.measures import BLEU
from poslab.report.figures import Styles, add_legend, keep_within, panels
from poslab.report.lengths import draw_by_bucket
from poslab.report.levels import draw_by_level
from poslab.report.statistics import mean_and_margin
from poslab.store.files import write_atomically

_DIGEST_KEY = "Plotted values"
_RATIOS = (0.1, 0.3, 1, 3, 10)


def bleu_and_length(evidence: Evidence, arms: list[str]) -> Figure:
    """These arms' BLEU by length, and the length of their outputs."""
    figure, ((left, right),) = panels(1, 2)
    scores, shown = evidence.by_length, [evidence.arms[arm] for arm in arms]
    draw = partial(draw_by_bucket, arms=shown, scores=scores, styles=Styles(arms))
    draw(left, values=scores.bleu, label="BLEU")
    draw(right, values=scores.length_ratio, label="output length / reference length", top=2)
    for axes in figure.axes:
        axes.tick_params(axis="x", labelsize=6.5)
    return add_legend(figure)


def ranking(evidence: Evidence) -> Figure:
    """Each arm's BLEU on both sides of the limit, in the order of the score past it."""
    figure, (row,) = panels(1, 2, height=4.6)
    arms, styles = evidence.ranked(past=True), Styles(["capped", "control"])
    for axes, past in zip(row, (False, True), strict=True):
        for place, arm in enumerate(arms):
            by_seed = evidence.by_length.side_score(arm, BLEU, past)
            mean, margin = mean_and_margin(by_seed)
            style = styles.of("capped" if arm.config.length.capped else "control")
            style["label"] = f"trained on {'short' if arm.config.length.capped else 'all'} pairs"
            axes.plot(mean, place, **style | {"linestyle": "none"})
            axes.hlines(place, mean - margin, mean + margin, style["color"], linewidth=0.9)
        axes.set_yticks(range(len(arms)), [arm.label * (not past) for arm in arms])
        axes.set(xlabel="BLEU", ylim=(len(arms) - 0.5, -0.5))
        keep_within(axes, 0)
        side = "Past" if past else "Within"
        _title(axes, f"{side} the limit, after {evidence.config.train.max_steps:,} steps")
    return add_legend(figure)


def gap_by_budget(ladders: dict[str, Ladder], beside: str) -> Figure:
    """The main contrast against the budget, and the seeds of the arm `beside`, for each corpus."""
    figure, (row,) = panels(1, len(ladders), height=3)
    main = "plain table"
    other = Styles([main, beside]).of(beside)
    for axes, (title, ladder) in zip(row, ladders.items(), strict=True):
        levels = [evidence.study for evidence in ladder.budgets.values()]
        draw_by_level(axes, list(ladder.main.values()), levels, main)
        gaps = [own.findings[f"{beside} − sinusoidal"].by_seed for own in ladder.budgets.values()]
        spots = axes.get_xticks() + 0.05
        axes.plot(spots, [by_seed.mean() for by_seed in gaps], **other)
        for spot, by_seed in zip(spots, gaps, strict=True):
            axes.plot([spot] * len(by_seed), by_seed, ".", color=other["color"], markersize=4)
        axes.set_ylabel("table − sinusoids, test BLEU")
        _title(axes, f"{title}, {ladder.seeds} seeds")
    ends = [end for axes in row for end in axes.get_ylim()]
    for axes in row:
        axes.set_ylim(min(ends), max(ends))
    return add_legend(figure)


def by_norm_ratio(evidence: Evidence, lines: dict[str, list[str]], close_up: float) -> Figure:
    """Test BLEU against the first norm ratio. `lines` names the arms that each line joins.

    The second panel shows only the runs within `close_up` BLEU of the best.
    """
    figure, (row,) = panels(1, 2, height=3.3)
    styles = Styles(list(lines))
    for axes in row:
        for name, arms in lines.items():
            ratios = [evidence.norm_ratios(arm)[0] for arm in arms]
            by_seed = np.array([evidence.scores(arm, "bleu") for arm in arms])
            style = styles.of(name) | ({"linestyle": "none"} if len(arms) == 1 else {})
            axes.plot(ratios, by_seed.mean(1), **style | {"markersize": 6})
            axes.plot(ratios, by_seed, ".", color=style["color"], markersize=4, alpha=0.7)
        axes.set(xscale="log", xlabel="tokens' norm over positions' at the start", ylabel="BLEU")
        axes.set_xticks(_RATIOS, list(map(str, _RATIOS)))
        axes.xaxis.set_minor_locator(NullLocator())
    best = max(run.bleu for run in evidence.study.runs)
    row[1].set_ylim(best - close_up, best + close_up / 10)
    _title(row[0], "All runs")
    _title(row[1], "Close up")
    return add_legend(figure)


def _title(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")


def digest(figure: Figure) -> str:
    found = hashlib.sha256()
    for axes in figure.axes:
        if axes.get_label() == "<colorbar>":
            continue
        arrays = [line.get_xydata() for line in axes.lines]
        arrays += [path.vertices for group in axes.collections for path in group.get_paths()]
        arrays += [image.get_array() for image in axes.images]
        arrays += [[bar.get_height() for bar in bars] for bars in axes.containers]
        for array in arrays:
            found.update(np.round(1000 * np.nan_to_num(np.asarray(array, float))).astype(int))
        words = [axes.get_xlabel(), axes.get_ylabel(), *axes.get_legend_handles_labels()[1]]
        found.update("\n".join(words).encode())
    return found.hexdigest()


def save(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format="png", metadata={"Software": None, _DIGEST_KEY: digest(figure)})
    write_atomically(path, content.getvalue())


def stored_digest(path: Path) -> str | None:
    if not path.exists():
        return None
    with Image.open(path) as image:
        return image.info.get(_DIGEST_KEY)
