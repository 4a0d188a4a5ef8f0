"""The pages' figures. Each file carries a digest of what it plots, which fonts do not change."""

import hashlib
import io
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from PIL import Image

from experiments.findings.evidence import Evidence
from experiments.findings.ladder import Ladder
from poslab.report.figures import Styles, add_legend, panels
from poslab.report.lengths import draw_by_bucket
from poslab.report.levels import draw_by_level
from poslab.store.files import write_atomically

_DIGEST_KEY = "Plotted values"
_RATIOS = (0.1, 0.3, 1, 3, 10)


def side_by_side(studies: dict[str, Evidence], arms: list[str]) -> Figure:
    """These arms' BLEU by length, with a titled panel for each study."""
    figure, (row,) = panels(1, len(studies))
    for axes, (title, evidence) in zip(row, studies.items(), strict=True):
        scores, shown = evidence.by_length, [evidence.arms[arm] for arm in arms]
        draw_by_bucket(axes, shown, scores, Styles(arms), scores.bleu, "BLEU")
        axes.tick_params(axis="x", labelsize=7)
        _title(axes, title)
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
