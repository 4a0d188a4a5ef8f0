"""Which differences between arms a study is about, estimated from its runs and judged."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from poslab.config.study import Level
from poslab.evaluation.measures import AT_PAPERS_PENALTY, BLEU, Measure, resampled
from poslab.report.load import LEAST_SCORE, Arm, FinishedRun, Study, varied_keys
from poslab.report.statistics import Effect, estimate_effect, judge
from poslab.store.folder import RunFolder

FEWEST_SENTENCES = 30  # a smaller set of pairs is too small to judge
_CEILING = 99
_PAPER_BASE = 10_000
_SCHEME_KEYS = ("position.name", "position._target_")


def factors(arms: list[Arm]) -> list[list[str]]:
    """What was swept or is fully crossed, besides the scheme. Keys that move together are one."""
    by_split: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for key in varied_keys(arms):
        if all(key in arm.settings for arm in arms):
            values = [repr(arm.settings[key]) for arm in arms]
            by_split[tuple(map(values.index, values))].append(key)
    swept = {part.partition("=")[0] for arm in arms for part in _parts(arm) if "=" in part}
    return [
        keys
        for keys in by_split.values()
        if not set(keys) & set(_SCHEME_KEYS)
        and (
            any(k in swept or k.partition(".")[0] in swept for k in keys) or _is_crossed(arms, keys)
        )
    ]


def references(arms: list[Arm]) -> list[tuple[Arm, Arm]]:
    """Each arm with the one that it is compared with: the baseline, in the same level."""
    held = factors(arms)
    scaling_held = any("scaling.exponent" in keys for keys in held)

    def kind(arm: Arm) -> tuple[str, ...]:
        """The scheme and the experiment."""
        scaling = "" if scaling_held else arm.config.scaling.name
        return arm.config.position["name"], scaling, *(p for p in _parts(arm) if "=" not in p)

    if held and len(set(map(kind, arms))) == 1:  # then one of the factors is what is studied
        studied = min(held, key=lambda keys: _closeness_to_positions(keys[0]))
        held.remove(studied)
        if "position.base" in studied:
            arms = sorted(arms, key=lambda arm: arm.settings["position.base"] != _PAPER_BASE)
    pairs = []
    for level in levels(arms, [key for keys in held for key in keys]).values():
        baselines = [arm for arm in level if kind(arm) == kind(arms[0])]
        for arm in level if baselines else []:
            if arm not in baselines:
                pairs.append((arm, min(baselines, key=lambda other: _distance(arm, other))))
            elif arm is not baselines[0]:
                pairs.append((arm, baselines[0]))
    return pairs


def levels(arms: list[Arm], keys: Iterable[str]) -> dict[str, list[Arm]]:
    """The arms that agree in all of `keys`."""
    found, keys = defaultdict(list), list(keys)
    for arm in arms:
        found[repr([arm.settings.get(key) for key in keys])].append(arm)
    return found


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _parts(arm: Arm) -> list[str]:
    """The experiment's name, and the swept overrides as `key=value`."""
    variant = arm.config.variant or ""
    name, equals, rest = variant.partition("=")
    head = name.split(",")
    if not equals:
        return list(filter(None, head))
    return [*head[:-1], *(p for p in f"{head[-1]}={rest}".split(",") if "=" in p)]


def _is_crossed(arms: list[Arm], keys: list[str]) -> bool:
    """Whether each level has the same arms, apart from these keys."""
    rests = [
        {repr([(k, v) for k, v in sorted(arm.settings.items()) if k not in keys]) for arm in level}
        for level in levels(arms, keys).values()
    ]
    return all(rest == rests[0] for rest in rests)


def _closeness_to_positions(key: str) -> int:
    return {"position": 0, "scaling": 1}.get(key.partition(".")[0], 2)


def _distance(arm: Arm, other: Arm) -> int:
    return sum(other.settings.get(key, value) != value for key, value in arm.settings.items())


class Contrast(NamedTuple):
    name: str  # in terms of the arms' names
    label: str  # and of their labels
    terms: list[tuple[float, Arm]]
    main: bool = False


def families(study: Study, pairs: str) -> list[tuple[list[Contrast], int]]:
    """The contrasts that are judged together, each family with its planned size.

    The main contrast stands alone. Arms beyond a study's plan make a family of their own, so they
    change none of the planned verdicts.
    """
    arms, declared, beyond = study.arms, study.comparisons.contrasts, []
    if study.chosen_baseline is not None:
        found = [_difference(arm, study.baseline) for arm in arms if arm is not study.baseline]
        declared, found = (), found * (study.baseline.name == study.chosen_baseline)
    elif planned := [arm for arm in arms if arm.declared]:
        pairs_beyond = (p for p in references(arms) if not (p[0].declared and p[1].declared))
        beyond = [_difference(*pair) for pair in pairs_beyond]
        found = _declared(study) if declared else _inferred(planned)
    else:
        declared, found = (), _inferred(arms)
    # An only contrast is the main one, unless others are lacking because their arms are.
    is_whole = {absence.arm for absence in study.own_absences} <= {arm.name for arm in arms}
    only = len(declared) == 1 or (not declared and len(found) == 1 and is_whole)
    judged_here = pairs == main_pairs(study)
    found = [c._replace(main=judged_here and (c.main or only)) for c in found]
    main, others = ([c for c in found if c.main == wanted] for wanted in (True, False))
    size = len(declared) - (judged_here and any(c.main for c in declared))
    found_families = [(main, 1), (others, max(size, len(others))), (beyond, len(beyond))]
    return [family for family in found_families if family[0]]


def main_pairs(study: Study) -> str:
    """The pairs that the answer is about. Without a plan: those past the limit, if enough are."""
    if study.definition:
        return study.definition.main_on
    run, limit = study.first, study.first.config.length.limit
    if not (limit and run.has_tests):
        return "test_sets"
    past = run.counts(run.results.bucketed_sets, "source_pieces") > limit
    return "past_limit" if min(past.sum(), (~past).sum()) >= FEWEST_SENTENCES else "test_sets"


def _declared(study: Study) -> list[Contrast]:
    arms, found = {arm.label: arm for arm in study.arms if arm.declared}, []
    for contrast in study.comparisons.contrasts:
        if contrast.terms.keys() <= arms.keys():  # the others' runs are listed as absent
            terms = [(weight, arms[label]) for label, weight in contrast.terms.items() if weight]
            own = (
                Contrast(contrast.name, contrast.name, terms)
                if contrast.name
                else _difference(terms[0][1], terms[1][1])
            )
            found.append(own._replace(main=contrast.main))
    return found


def _inferred(arms: list[Arm]) -> list[Contrast]:
    return _factorial(arms) or [_difference(*pair) for pair in references(arms)]


def _difference(arm: Arm, other: Arm) -> Contrast:
    return Contrast(
        f"{arm.name} − {other.name}", f"{arm.label} − {other.label}", [(1, arm), (-1, other)]
    )


def _factorial(arms: list[Arm]) -> list[Contrast]:
    """The effects of two schemes crossed with √d and no scaling, if the arms are just that."""
    cells = {(arm.config.position["name"], arm.config.scaling.name): arm for arm in arms}
    positions = list(dict.fromkeys(position for position, _ in cells))
    order = [(position, scaling) for scaling in ("sqrt_d", "none") for position in positions]
    if len(arms) != 4 or set(cells) != set(order) or len(order) != 4:
        return []
    row_e = " (row E)" if positions == ["sinusoidal", "learned"] else ""
    weights = {
        "{1} − {0}, with √d" + row_e: (-1, 1, 0, 0),
        "Position: {1} − {0}, mean of both scalings": (-0.5, 0.5, -0.5, 0.5),
        "Scaling: √d − none, mean of both schemes": (0.5, 0.5, -0.5, -0.5),
        "Interaction: √d's effect on {1} − on {0}": (-1, 1, 1, -1),
        "√d − none, {0}": (1, 0, -1, 0),
        "√d − none, {1}": (0, 1, 0, -1),
    }
    return [
        Contrast(
            name.format(*positions),
            name.format(*(cells[cell].label for cell in order)),
            [(weight, cells[cell]) for weight, cell in zip(row, order, strict=True) if weight],
            main=index == 0,
        )
        for index, (name, row) in enumerate(weights.items())
    ]


Counts = Callable[[FinishedRun, str], np.ndarray]  # [sentences, n] of a run, by the measure's key


def on_test_sets(run: FinishedRun, key: str) -> np.ndarray:
    return run.counts(run.main_sets, key)


@dataclass(frozen=True)
class Finding:
    contrast: Contrast
    effect: Effect
    by_seed: np.ndarray
    planned: bool  # declared before the runs, and not chosen from them or beside them
    pairs: str
    level: Level
    at_papers_penalty: Effect | None  # where validation data chose each run's length penalty


def common_seeds(arms: Iterable[Arm]) -> list[int]:
    return sorted(set.intersection(*(set(arm.runs) for arm in arms)))


class Estimator:
    """Estimates contrasts in one measure on one choice of sentences, paired by seed."""

    def __init__(self, measure: Measure, counts: Counts = on_test_sets, key: str = "") -> None:
        self._measure, self._counts, self._key = measure, counts, key or measure.key
        self._scores: dict[RunFolder, np.ndarray] = {}

    def _score(self, run: FinishedRun) -> np.ndarray:
        """The score, then its resamples."""
        if run.folder not in self._scores:
            rows, score = self._counts(run, self._key), self._measure.from_totals
            total = score(rows.sum(0, dtype=np.float64))
            self._scores[run.folder] = np.append(total, resampled(rows, score))
        return self._scores[run.folder]

    def mean(self, arm: Arm) -> float:
        return float(np.mean([self._score(run)[0] for run in arm.runs.values()]))

    def __call__(self, contrast: Contrast, family: int = 1) -> tuple[Effect, np.ndarray]:
        """The effect without a verdict, and each seed's difference."""
        terms = contrast.terms
        seeds = common_seeds(arm for _, arm in terms)
        sums = [sum(w * self._score(arm.runs[seed]) for w, arm in terms) for seed in seeds]
        both = np.array(sums) if sums else np.empty((0, 1))
        sentences = len(self._counts(terms[0][1].first, self._key))
        effect = estimate_effect(contrast.name, both[:, 0], both[:, 1:], sentences)
        most = 100 * sum(w for w, _ in terms if w > 0) if self._measure.higher_is_better else np.inf
        return replace(effect, family=family, bound=most), both[:, 0]


def findings(
    study: Study, pairs: str = "test_sets", counts: Counts = on_test_sets
) -> list[Finding]:
    """Each contrast with its verdict, the main one first. Nothing else gives a verdict."""
    estimate, found = Estimator(study.measure, counts), []
    papers = Estimator(BLEU, counts, AT_PAPERS_PENALTY)
    chosen = all(AT_PAPERS_PENALTY in r.set_counts(next(iter(r.main_sets))) for r in study.runs)
    declared = study.definition is not None and not study.is_later_view
    for family, size in families(study, pairs):
        for contrast in family:
            effect, by_seed = estimate(contrast, size)
            reason = why_unlearned(study, [arm.name for _, arm in contrast.terms])
            means = [estimate.mean(arm) for _, arm in contrast.terms]
            if study.measure.higher_is_better and max(means) < LEAST_SCORE:
                reason = reason or "no arm scores on these pairs"
            elif study.measure.higher_is_better and min(means) > _CEILING:
                reason = (
                    reason or f"every arm scores above {_CEILING}, where no difference can show"
                )
            effect = replace(effect, reason=reason) if reason else judge(effect, study.margin)
            planned = declared and all(arm.declared for _, arm in contrast.terms)
            beside = papers(contrast, size)[0] if chosen and study.measure == BLEU else None
            found.append(Finding(contrast, effect, by_seed, planned, pairs, study.level, beside))
    return found


def why_unlearned(study: Study, names: list[str], level: Level | None = None) -> str | None:
    """Which seeds of these arms did not learn. Beside them, a verdict would be about luck."""
    arms = {arm.name: arm for arm in study.arms if level in (None, study.level)}
    said = []
    for name in names:
        absent = [a for a in study.absences if (a.arm, a.level) == (name, level or study.level)]
        diverged = [absence.seed for absence in absent if absence.status == "diverged"]
        runs, stuck = (arms[name].runs, arms[name].unlearned) if name in arms else ({}, [])
        if failed := sorted([*stuck, *diverged]):
            total, verb = len(runs) + len(diverged), "did not learn" if stuck else "diverged"
            seeds = f"seed{'s' * (len(failed) > 1)} {', '.join(map(str, failed))}"
            share = f"{len(failed)} of {total} seeds" if total > 1 else "the one seed"
            said.append(f"{share} of “{study.label_of(name)}” {verb} ({seeds})")
    return "; ".join(said) or None
