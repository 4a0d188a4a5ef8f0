"""A family of effects as a table, as a figure and as plain values."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from poslab.analysis.document import Table
from poslab.analysis.statistics import Effect
from poslab.analysis.style import GREY, add_legend, panels, plain


def effects_table(effects: list[Effect], title: str = "Effect") -> Table:
    header = [title, "Verdict", "BLEU", "95% interval", "90% interval", "p (Holm)"]
    return Table([*header, "Seeds", "Seeds needed"], list(map(_row, effects)), text_columns=2)


def _row(effect: Effect) -> list[str]:
    estimate = "" if effect.estimate is None else f"{effect.estimate:+z.2f}"
    if effect.verdict is None or effect.p_holm is None:
        reason = "one seed" if effect.seeds else "no common seed"
        return [effect.name, f"no verdict: {reason}", estimate, "", "", "", str(effect.seeds), ""]
    intervals = ["{:+z.2f} to {:+z.2f}".format(*effect.interval(level)) for level in (0.95, 0.9)]
    p = f"{effect.p_holm:.3f}" if effect.p_holm >= 0.001 else "below 0.001"
    needed = (
        str(effect.seeds_needed or "more test text") if effect.verdict == "inconclusive" else ""
    )
    return [effect.name, effect.verdict, estimate, *intervals, p, str(effect.seeds), needed]


def forest(judged: list[Effect], margin: float) -> Figure:
    figure, ((axes,),) = panels(1, 1, height=0.9 + 0.42 * len(judged))
    rows = np.arange(len(judged))
    axes.axvspan(-margin, margin, color=GREY, alpha=0.2, label=f"±{margin:g} BLEU")
    for level, width in ((0.95, 1), (0.9, 3)):
        low, high = zip(*(effect.interval(level) for effect in judged), strict=True)
        axes.hlines(rows, low, high, "black", linewidth=width, label=f"{level:.0%} interval")
    axes.plot([effect.estimate for effect in judged], rows, "o", color="white", mec="black")
    axes.set_yticks(rows, [plain(effect.name, 56) for effect in judged])
    axes.set(xlabel="difference in test BLEU", ylim=(len(judged) - 0.5, -0.5))
    if max(abs(end) for end in axes.get_xlim()) > 30 * margin:  # or the margin would vanish
        axes.set_xscale("symlog", linthresh=2 * margin, linscale=1)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel(f"difference in test BLEU (logarithmic past ±{2 * margin:g})")
    return add_legend(figure)


def effect_summary(effect: Effect) -> dict[str, Any]:
    keys = ("name", "estimate", "seeds", "p_holm", "verdict", "seeds_needed")
    levels = {"interval_95": 0.95, "interval_90": 0.9}
    intervals = {k: list(effect.interval(v)) if effect.verdict else None for k, v in levels.items()}
    return {key: getattr(effect, key) for key in keys} | intervals
