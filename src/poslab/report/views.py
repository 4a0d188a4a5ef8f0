"""The tables and figures that several sections share: of effects, and with a line for each arm."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from poslab.report.document import Picture, Table
from poslab.report.effects import Finding
from poslab.report.figures import GREY, add_legend, lead_panel, panels, plain
from poslab.report.load import Arm, Study, describe_level
from poslab.report.statistics import Effect

PAIRS = {
    "test_sets": "test sets",
    "within_limit": "within the limit",
    "past_limit": "past the limit",
}


def signed(value: float, digits: int) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def span(effect: Effect, level: float, digits: int, margin: float = 0) -> str:
    """An interval, with enough digits to show on which side of zero and of the margin it ends."""
    ends, marks = effect.interval(level), (-margin, 0, margin)
    while digits < 6 and any(round(end, digits) in marks and end not in marks for end in ends):
        digits += 1
    return " to ".join(signed(end, digits) for end in ends)


def with_span(effect: Effect, digits: int, judged: bool = True) -> str:
    if effect.estimate is None:
        return ""
    interval = f" ({span(effect, 0.95, digits)})" if judged and effect.seeds > 1 else ""
    return signed(effect.estimate, digits) + interval


def effects_tables(found: list[Finding], study: Study, title: str = "Effect") -> list[Table]:
    """The planned effects, and then the others."""
    planned = [finding for finding in found if finding.planned]
    others = [finding for finding in found if not finding.planned]
    beyond = f"{title}, not in the study's plan" if study.definition else title
    titled = [(planned, title), (others, beyond)]
    return [Table.of([_row(f, study, name) for f in own], 4) for own, name in titled if own]


def _row(finding: Finding, study: Study, title: str) -> dict[str, str]:
    effect, beside, digits = finding.effect, finding.at_papers_penalty, study.measure.digits
    judged, needed = bool(effect.verdict), str(effect.seeds_needed or "more test text")
    return {
        title: finding.contrast.label + " (main)" * finding.contrast.main,
        "Level": describe_level(finding.level),
        "Pairs": PAIRS[finding.pairs] if study.first.config.length.limit else "",
        "Verdict": effect.verdict or f"no verdict: {effect.reason}",
        "Seeds": str(effect.seeds),
        study.measure.name: with_span(effect, digits, judged=False),
        "95% interval": span(effect, 0.95, digits) if judged else "",
        "90% interval": span(effect, 0.9, digits, study.margin) if judged else "",
        "p": _rounded_down(effect.p_value()) if judged else "",
        "Seeds needed": needed if effect.verdict == "inconclusive" else "",
        "At length penalty 0.6": with_span(beside, digits, judged) if beside else "",
    }


def _rounded_down(p: float) -> str:
    return f"{int(1000 * p) / 1000:.3f}" if p >= 0.001 else "below 0.001"


def forest(name: str, found: list[Finding], study: Study) -> Picture:
    """Effects with their seeds. Each label stands above its row, so the figure is narrow."""

    def draw() -> Figure:
        figure, axes = lead_panel(height=0.9 + 0.62 * len(found))
        margin, above = study.margin, axes.get_yaxis_transform()
        axes.axvspan(-margin, margin, color=GREY, alpha=0.2, lw=0, label=f"margin, ±{margin:g}")
        axes.axvline(0, color=GREY, linewidth=0.8)
        for row, finding in enumerate(found):
            effect, seeds, label = finding.effect, finding.by_seed, finding.contrast.label
            axes.text(0.01, row - 0.2, plain(label, 64), transform=above, size=9, in_layout=False)
            axes.plot(seeds, [row + 0.2] * len(seeds), "|", c="#0072B2", mew=1.5, label="one seed")
            for level, width in ((0.95, 1), (0.9, 3)) if effect.verdict else ():
                low, high = effect.interval(level)
                axes.hlines(row, low, high, "black", lw=width, label=f"{level:.0%} interval")
            axes.plot(seeds.mean(), row, "o", color="white", mec="black")
        axes.set(yticks=[], ylim=(len(found) - 0.55, -0.65))
        axes.set_xlabel(f"difference in {study.measure.name}")
        axes.spines["left"].set_visible(False)
        return add_legend(figure)

    caption = "Differences are paired by seed. The intervals cover seeds and test sentences."
    return Picture(name, caption, draw)


def effect_summary(finding: Finding) -> dict[str, Any]:
    effect, contrast, beside = finding.effect, finding.contrast, finding.at_papers_penalty

    def interval(of: Effect, level: float) -> list[float] | None:
        return list(of.interval(level)) if effect.verdict else None

    keys = ("name", "estimate", "seeds", "verdict", "reason", "seeds_needed", "family")
    return {key: getattr(effect, key) for key in keys} | {
        "interval_95": interval(effect, 0.95),
        "interval_90": interval(effect, 0.9),
        "p": effect.p_value() if effect.verdict else None,
        "label": contrast.label,
        "level": finding.level,
        "pairs": finding.pairs,
        "main": contrast.main,
        "planned": finding.planned,
        "at_penalty_0.6": beside
        and {"estimate": beside.estimate, "interval_95": interval(beside, 0.95)},
    }


MOST_LINES = 5


class Plot(NamedTuple):
    name: str
    title: str  # says what a grid of small panels shows
    draw: Callable[[Axes, list[Arm]], None]


def pictures(
    study: Study, name: str, caption: str, plots: list[Plot], arms: list[Arm] | None = None
) -> list[Picture]:
    """One figure with all of `plots`, or with many arms one figure for each."""
    arms = study.arms if arms is None else arms
    if len(arms) <= MOST_LINES:
        return [Picture(name, caption, partial(_side_by_side, plots, arms))]
    baseline = study.baseline if study.baseline in arms else arms[0]
    return [
        Picture(
            f"{name}_{plot.name}",
            f"{plot.title}: each arm beside {baseline.label}. {caption}",
            partial(_grid, plot, arms, baseline),
        )
        for plot in plots
    ]


def _side_by_side(plots: list[Plot], arms: list[Arm]) -> Figure:
    figure, (row,) = panels(1, len(plots), height=3.8 if len(plots) == 2 else 3.4)
    for axes, plot in zip(row, plots, strict=True):
        plot.draw(axes, arms)
    return add_legend(figure)


def _grid(plot: Plot, arms: list[Arm], baseline: Arm) -> Figure:
    others = [arm for arm in arms if arm is not baseline]
    columns = 3 if len(others) in (5, 6, 9) else 4
    figure, grid = panels(-(-len(others) // columns), columns, height=2.1)
    used = list(grid.flat)[: len(others)]
    for axes, arm in zip(used, others, strict=True):
        plot.draw(axes, [baseline, arm])
        axes.set_title(plain(arm.label, 30), loc="left", fontsize=9, fontweight="bold")
    for axes in list(grid.flat)[len(others) :]:
        axes.remove()
    figure.supylabel(used[0].get_ylabel(), fontsize=9)
    figure.supxlabel(used[0].get_xlabel(), fontsize=9)
    # All panels get one scale, so that they can be compared by eye.
    logarithmic = [axes for axes in used if axes.get_yscale() == "log"]
    limits = [limit for axes in logarithmic or used for limit in axes.get_ylim()]
    lowest = (
        min(min(limits), *(y for a in used for line in a.lines for y in line.get_ydata() if y > 0))
        if logarithmic
        else min(limits)
    )
    scaled = (logarithmic or used)[0]
    for axes in used:
        if axes is not scaled:
            axes.sharey(scaled)
        axes.set(xlabel="", ylabel="")
        # Lengths are wide labels, and their counts stand in the table.
        if any("\n" in tick.get_text() for tick in axes.get_xticklabels()):
            ticks = [tick.get_text().partition("\n")[0] for tick in axes.get_xticklabels()]
            axes.set_xticklabels(ticks, rotation=45, ha="right", rotation_mode="anchor")
    scaled.set_ylim(lowest, max(limits))
    handles, labels = used[0].get_legend_handles_labels()
    own = plain(others[0].label)
    shared = {label: handle for label, handle in zip(labels, handles, strict=True) if label != own}
    figure.legend(
        shared.values(), shared, loc="outside upper right", ncols=3, frameon=False, fontsize=9
    )
    figure.set_figheight(figure.get_figheight() + 0.5)
    return figure
