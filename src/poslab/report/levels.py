"""A study across its budgets and sizes: each effect by level, and what more steps move."""

import shlex
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from poslab.config import differences
from poslab.config.study import BUDGET
from poslab.report.document import Picture, Section, Table, spread
from poslab.report.effects import Contrast, Estimator, Finding, common_seeds
from poslab.report.figures import GREY, Styles, add_legend, lead_panel, plain
from poslab.report.lengths import counts_on
from poslab.report.load import Study, describe_level
from poslab.report.views import effects_tables, signed, with_span

ByLevel = list[tuple[Study, list[Finding]]]  # each level with its effects, the largest last


@dataclass(frozen=True)
class Doubling:
    sentence: str  # on what the last step up in the budget moved
    next_step: str
    summary: dict[str, Any]


def last_doubling(levels: list[Study], top: Study, main: Finding | None) -> Doubling | None:
    """From the next shorter budget of the same size. The two share seeds, so it is paired too."""
    ladder = [
        study for study in levels if study.rank[:-1] == top.rank[:-1] and study.rank <= top.rank
    ]
    if len(ladder) < 2:
        return None
    budgets = [study.first.config.train.max_steps for study in ladder]
    before, measure = {arm.name: arm for arm in ladder[-2].arms}, top.measure
    counts = counts_on(top, main.pairs if main else "test_sets")
    estimate, digits = Estimator(measure, counts), measure.digits - 1
    terms = main.contrast.terms if main else [(1, arm) for arm in top.arms]
    if main:  # on the same seeds, the arms' gains add up to the effect's
        seeds = common_seeds(own for _, arm in terms for own in (arm, before.get(arm.name, arm)))
        terms = [(w, replace(a, runs={s: a.runs[s] for s in seeds})) for w, a in terms if seeds]
    steps_up = {a.label: [(1.0, a), (-1.0, before[a.name])] for _, a in terms if a.name in before}
    moved = {label: estimate(Contrast("", "", up))[0].estimate for label, up in steps_up.items()}
    gains = {label: gain for label, gain in moved.items() if gain is not None}
    if not gains:
        return None
    listed = ", ".join(f"“{label}” by {signed(gain, digits)}" for label, gain in gains.items())
    step = "doubling" if budgets[-1] == 2 * budgets[-2] else "step up"
    sentence = (
        f"The last {step}, from {budgets[-2]:,} to {budgets[-1]:,} steps, moved the "
        f"{measure.name} of {listed}"
    )
    summary: dict[str, Any] = {"from": budgets[-2], "to": budgets[-1], "scores": gains}
    if main and len(gains) == len(terms):
        earlier = [(-weight, before[arm.name]) for weight, arm in terms]
        change, _ = estimate(Contrast("", "", [*terms, *earlier]))
        if change.estimate is not None:
            sentence += f", and the effect by {with_span(change, digits)}"
            interval = list(change.interval(0.95)) if change.seeds > 1 else None
            summary |= {"effect": change.estimate, "interval_95": interval}
    both = ([arm.settings | {BUDGET: 0} for _, arm in reversed(up)] for up in steps_up.values())
    if changed := sorted({phrase for pair in both for phrase in differences(*pair)}):
        sentence += f". The two budgets also differ in {', '.join(changed)}"
        summary["also_changed"] = changed
    further = f"{BUDGET}={','.join(map(str, [*budgets, 2 * budgets[-1]]))}"
    summary["next"] = command = _command(top, further)
    how = "repeat the command with" if command == further else "run"
    next_step = f"For the next doubling, {how}: {command}"
    return Doubling(f"{sentence}.", next_step, summary)


def _command(study: Study, further: str) -> str:
    plan = study.definition
    if plan is None or plan.command is None:
        return further
    # The seeds need naming only if all arms have the same: others can only come from the file.
    seeds = {arm.seeds for arm in plan.arms}
    named = [f"seed={','.join(map(str, seeds.pop()))}"] if len(seeds) == 1 else []
    return shlex.join(["poslab", "study", *named, further, *plan.command])


def across_levels(levels: ByLevel, doubling: Doubling | None) -> Section:
    top = levels[-1][0]
    measure, sets = top.measure, "Test" if top.first.has_tests else "Validation"
    scores = [{arm.label: arm.scores(measure) for arm in study.arms} for study, _ in levels]
    rows = [
        {f"{sets} {measure.name}": describe_level(study.level)}
        | {label: spread(by_seed, measure.digits) for label, by_seed in own.items()}
        for (study, _), own in zip(levels, scores, strict=True)
    ]
    section = Section("Budgets and sizes", [Table.of(rows)])
    section.blocks.append(
        "Each effect is paired within its level. The budgets of one seed have the same start and "
        "batches, so they are no independent evidence. The sections below show one level."
    )
    found = [finding for _, own in levels for finding in own]
    names = list(dict.fromkeys(finding.contrast.name for finding in found))
    found.sort(key=lambda finding: names.index(finding.contrast.name))
    section.blocks.extend(effects_tables(found, top))
    section.summary["levels"] = [
        {"level": study.level, "scores": {label: float(s.mean()) for label, s in own.items()}}
        for (study, _), own in zip(levels, scores, strict=True)
    ]
    if doubling:
        section.blocks.insert(0, doubling.next_step)
        section.summary["last_doubling"] = doubling.summary
    return section


def effects_by_level(levels: ByLevel) -> Picture | None:
    """Each effect against the budget, with a line for each size."""
    points: dict[str, list[Finding]] = defaultdict(list)
    for finding in (f for _, own in reversed(levels) for f in own if f.effect.seeds):
        points[finding.contrast.label].insert(0, finding)
    if not points:
        return None
    caption = (
        "Each effect by level, paired by seed, with its 95% interval. The grey band is the margin "
        "of equivalence. An open mark has no verdict."
    )
    return Picture("answer", caption, partial(_figure, points, [study for study, _ in levels]))


def _figure(points: dict[str, list[Finding]], levels: list[Study]) -> Figure:
    """The first effect gets a row to itself, and the others half a row each."""
    figure, axes = lead_panel(2.4 + 1.5 * (len(points) // 2))
    axes.remove()
    rows = 1 + len(points) // 2
    grid = figure.add_gridspec(rows, 2, height_ratios=[2] + [1] * (rows - 1))
    places = [grid[0, :], *(grid[1 + n // 2, n % 2] for n in range(len(points) - 1))]
    for number, (place, (label, found)) in enumerate(zip(places, points.items(), strict=True)):
        axes = figure.add_subplot(place)
        draw_by_level(axes, found, levels)
        axes.set_title(plain(label, 34 if number else 60), loc="left", fontsize=7 if number else 9)
        axes.tick_params(labelsize=7 if number else 9)
        if number:
            axes.set(xlabel="", ylabel="")
    return add_legend(figure) if len({study.rank[:-1] for study in levels}) > 1 else figure


def draw_by_level(axes: Axes, found: list[Finding], levels: list[Study], name: str = "") -> None:
    """One effect against the budget or, if there is only one, against the size.

    `name` is for the legend, where the levels give a line none.
    """
    top, along = levels[-1], len({study.rank[-1] for study in levels}) > 1

    def place(level: dict[str, Any]) -> tuple[str, str]:
        """The line that a level is on, and its tick."""
        size = describe_level({key: value for key, value in level.items() if key != BUDGET})
        return (size or name, f"{level[BUDGET]:,}") if along else (name or "effect", size)

    in_order = sorted(levels, key=lambda study: study.rank[::-1]) if along else levels
    ticks = list(dict.fromkeys(place(study.level)[1] for study in in_order))
    lines = list(dict.fromkeys(place(study.level)[0] for study in levels))
    budgets = sorted({study.rank[-1] for study in levels})
    spots = np.log2(budgets) if along else np.arange(len(ticks))
    axes.axhspan(-top.margin, top.margin, color=GREY, alpha=0.2, lw=0)
    axes.axhline(0, color=GREY, linewidth=0.8)
    for number, line in enumerate(lines):
        own, style = [f for f in found if place(f.level)[0] == line], Styles(lines).of(line)
        aside = 0.04 * (number - (len(lines) - 1) / 2)
        x = [spots[ticks.index(place(finding.level)[1])] + aside for finding in own]
        axes.plot(x, [finding.by_seed.mean() for finding in own], **style)
        for at, finding in zip(x, own, strict=True):
            if finding.effect.verdict:
                axes.vlines(at, *finding.effect.interval(0.95), style["color"], linewidth=1.2)
            else:
                axes.plot(
                    at, finding.by_seed.mean(), style["marker"], mfc="white", mec=style["color"]
                )
    axes.set_xticks(spots, [plain(tick, 20) for tick in ticks])
    axes.set_xlim(spots[0] - 0.3, spots[-1] + 0.3)
    axes.set(xlabel="training steps" if along else "", ylabel=f"difference in {top.measure.name}")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
