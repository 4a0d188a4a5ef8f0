"""The `scaling` study: does √d act through the norm ratio or through the learning rate?"""

import numpy as np

from poslab.analysis.document import Picture, Section, Table, spread
from poslab.analysis.sections.curves import series
from poslab.analysis.statistics import mean_and_margin
from poslab.analysis.study import Study
from poslab.analysis.style import Styles, add_legend, keep_within, panels


def build(study: Study, styles: Styles) -> Section | None:
    arms = [arm for arm in study.arms if series(arm, "embedding/norm_ratio")[0]]
    if study.name != "scaling" or not arms:
        return None
    figure, ((by_ratio, by_rate),) = panels(1, 2)
    rows, summary = [], {}
    for arm in arms:
        ratios = series(arm, "embedding/norm_ratio")[1].mean(0)
        # Adam moves each weight by about the learning rate, whatever its size.
        scale, size = (
            arm.config.model.d_model**arm.config.scaling.exponent,
            arm.config.model.d_model,
        )
        initial_std = series(arm, "embedding/token_norm")[1][:, 0].mean() / scale / size**0.5
        rate = float(series(arm, "train/lr")[1].max() / initial_std)
        bleu = np.array([run.bleu for run in arm.runs.values()])
        mean, margin = mean_and_margin(bleu)
        style = styles.of(arm.name) | {"linestyle": "", "markersize": 7}
        for axes, x in ((by_ratio, ratios[0]), (by_rate, rate)):
            axes.plot(x, mean, **style)
            axes.vlines(x, mean - margin, mean + margin, style["color"], linewidth=0.8)
        rows.append(
            [arm.name, f"{ratios[0]:.2f}", f"{ratios[-1]:.2f}", f"{rate:.3f}", spread(bleu)]
        )
        summary[arm.name] = {
            "first_ratio": ratios[0],
            "last_ratio": ratios[-1],
            "relative_rate": rate,
        }
    for axes, label in (
        (by_ratio, "token norm / position norm at the start"),
        (by_rate, "relative rate"),
    ):
        axes.set(xscale="log", xlabel=label, ylabel="test BLEU")
        keep_within(axes, -3, 103)
    header = ["Arm", "Norm ratio, start", "Norm ratio, end", "Relative rate", "Test BLEU"]
    guide = (
        "Multiplying by √d does two things: it raises the tokens' norm against the positions', and "
        "it lets small, quickly changing weights stand for large vectors. The relative rate is the "
        "peak learning rate over the token weights' initial size. unit_tokens has the paper's "
        "ratio at a rate √d times lower. small_sinusoids has the paper's ratio and rate in an "
        "input that is √d times smaller. If the ratio is what matters, both match the scaled arm. "
        "If the rate is, unit_tokens falls behind. The effects above test each arm."
    )
    picture = Picture(
        "scaling", "Test BLEU against each explanation, with 95% intervals.", add_legend(figure)
    )
    return Section("Why √d", [guide, Table(header, rows), picture], {"scaling": summary})
