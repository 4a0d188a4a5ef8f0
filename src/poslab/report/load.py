"""The runs of a comparison, in arms and levels, and what is to be compared."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from poslab.config import Config, differences
from poslab.config.settings import identities
from poslab.config.study import (
    BUDGET,
    DEFAULT_MARGINS,
    LEVEL_KEYS,
    SIZES,
    Comparisons,
    Definition,
    Level,
    without_keys,
)
from poslab.data.corpora.base import corpus_class
from poslab.errors import PoslabError, suggest
from poslab.evaluation.measures import BLEU, MEASURES, Measure, repeats
from poslab.store.files import Record, read_metrics
from poslab.store.folder import RunFolder, find_runs
from poslab.store.results import Results, SetScores
from poslab.store.studies import definition_file, read_definition

LEAST_SCORE, _STUCK_SHARE = 2.0, 0.2  # see `Arm.unlearned`
_WIDEST_LOSS_MARGIN = 0.1
_NOT_OF_AN_ARM = ("seed", "data.", "eval.diagnostics", "train.validation_only")
_BY_SENTENCE = ("bleu", "source_pieces", "reference_pieces", "hit_cap")


@dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    config: Config
    results: Results
    # What makes an arm, with a scheme's defaults filled in. Fingerprints stand for the data keys.
    settings: dict[str, Any]
    # By set, the rows whose source a pooled score has counted already.
    repeated: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def set_counts(self) -> Callable[[str], dict[str, np.ndarray]]:
        """A set's arrays by its name. Each file is read once."""
        return cache(self._read_counts)

    def counts(self, sets: Iterable[str], key: str = "bleu") -> np.ndarray:
        """The rows of these sets, with each source once."""
        found = [(self.set_counts(name)[key], self.repeated.get(name)) for name in sets]
        return np.concatenate([rows if again is None else rows[~again] for rows, again in found])

    @property
    def has_tests(self) -> bool:
        return bool(self.results.test)

    @property
    def main_sets(self) -> dict[str, SetScores]:
        """The test sets, or the validation set of a run that has none."""
        return dict(sorted(self.results.test.items())) or {"val": self.results.sets["val"]}

    def has(self, measure: Measure) -> bool:
        return all(measure.key in self.set_counts(name) for name in self.main_sets)

    def score(self, measure: Measure) -> float:
        """On the main sets, pooled."""
        totals = self.counts(self.main_sets, measure.key).sum(0, dtype=np.float64)
        return float(measure.from_totals(totals))

    @property
    def bleu(self) -> float:
        return self.score(BLEU)

    @property
    def seen_in_training(self) -> dict[str, int]:
        """By test set, the sources that training had. A later evaluation counts anew."""
        at_first = {name: own.sources_in_training for name, own in self.results.data.sets.items()}
        seen = (
            (name, at_first.get(name) if s.sources_in_training is None else s.sources_in_training)
            for name, s in self.results.test.items()
        )
        return {name: count for name, count in seen if count}

    @property
    def is_synthetic(self) -> bool:
        stored = self.results.data.synthetic
        return corpus_class(self.config.data).synthetic if stored is None else stored

    @cached_property
    def metrics(self) -> list[Record]:
        return read_metrics(self.folder.metrics)

    @property
    def entry(self) -> "Entry":
        signatures = {scores.bleu_signature for scores in self.main_sets.values()}
        # sacreBLEU's version does not change a score, and two machines may differ in it.
        signature = ", ".join(sorted({re.sub(r"\|version:[^|]*", "", s) for s in signatures}))
        return Entry(self.config, self.results.fingerprints, self.folder.path, signature)

    @property
    def conditions(self) -> dict[str, Any]:
        return self.entry.conditions | {BUDGET: self.config.train.max_steps}

    @property
    def skill(self) -> float:
        """The best BLEU or exact match on any set. BLEU alone is 0 for very short outputs."""
        return max(max(s.bleu, s.exact_match or 0) for s in self.results.sets.values())

    def _read_counts(self, name: str) -> dict[str, np.ndarray]:
        """Verdicts rest on the counts, so they must give the scores in results.json."""
        counts, scores = self.folder.counts(name), self.results.sets.get(name)
        fits = (
            scores is not None
            and {"position_loss", "position_pieces"} <= counts.keys()
            and all(len(counts.get(key, ())) == scores.sentences for key in _BY_SENTENCE)
            and all(_gives(counts[key], MEASURES[key], scores) for key in MEASURES.keys() & counts)
        )
        if not fits:
            raise PoslabError(
                f"{self.folder.path}: the counts of the set '{name}' do not give the scores in "
                "results.json. One of them is damaged, or comes from another run."
            )
        return counts


def _gives(counts: np.ndarray, measure: Measure, scores: SetScores) -> bool:
    stored = getattr(scores, measure.key)
    found = float(measure.from_totals(counts.sum(0, dtype=np.float64)))
    return stored is not None and math.isclose(found, stored, rel_tol=1e-6, abs_tol=1e-9)


_SCHEME_LABELS = {
    "none": "no positions",
    "rope": "RoPE",
    "cross_rope": "cross-attention RoPE",
    "alibi": "ALiBi",
    "shaw": "Shaw",
    "t5": "T5",
    "cope": "CoPE",
    "fire": "FIRE",
}
_POSITION_ORDER = ("sinusoidal", "learned", "rope", "alibi", "shaw", "t5")


@dataclass(frozen=True)
class Arm:
    name: str  # for programs: in folder names and in summary.json
    label: str  # for readers
    runs: dict[int, FinishedRun]  # by seed, ascending
    declared: bool = False

    @property
    def first(self) -> FinishedRun:
        return next(iter(self.runs.values()))

    @property
    def config(self) -> Config:
        return self.first.config

    @property
    def settings(self) -> dict[str, Any]:
        return self.first.settings

    def scores(self, measure: Measure) -> np.ndarray:
        return np.array([run.score(measure) for run in self.runs.values()])

    @property
    def unlearned(self) -> list[int]:
        """The seeds that score next to nothing, or a small part of what another seed does."""
        least = max(LEAST_SCORE, _STUCK_SHARE * max(run.skill for run in self.runs.values()))
        return [seed for seed, run in self.runs.items() if run.skill < least]


def varied_keys(arms: list[Arm]) -> list[str]:
    """The settings whose values differ among those of these arms that have them."""
    keys = dict.fromkeys(key for arm in arms for key in arm.settings)
    return [k for k in keys if len({repr(a.settings[k]) for a in arms if k in a.settings}) > 1]


def _group_into_arms(runs: list[FinishedRun], definition: Definition | None) -> list[Arm]:
    """The runs of one level. The declared arms come first, in their order."""
    groups: dict[str, dict[int, FinishedRun]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: run.config.seed):
        groups[repr(sorted(run.settings.items()))][run.config.seed] = run
    unnamed = [Arm("", "", by_seed) for by_seed in groups.values()]
    named = {_name(arm, unnamed, definition): arm for arm in unnamed}
    planned = {arm.name: arm.label for arm in definition.arms} if definition else {}
    _refuse_split(named, planned, definition)
    arms = [Arm(n, label, named.pop(n).runs, True) for n, label in planned.items() if n in named]
    arms += sorted((Arm(n, _label(arm, n), arm.runs) for n, arm in named.items()), key=_order)
    uses = Counter(arm.label for arm in arms)
    return [a if a.declared or uses[a.label] == 1 else replace(a, label=a.name) for a in arms]


def arm_name(config: Config, definition: Definition | None) -> str:
    """What the runs of one arm are called at every level."""
    if definition and any(arm.name == config.arm for arm in definition.arms):
        return config.arm
    return without_keys(config.arm, [BUDGET, *(definition.level_keys if definition else ())])


def _name(arm: Arm, everyone: list[Arm], definition: Definition | None) -> str:
    """With the settings that tell it from its namesakes, and those that others were swept over."""
    own, names = (
        arm_name(arm.config, definition),
        [arm_name(a.config, definition) for a in everyone],
    )
    namesakes = [other.settings for other, name in zip(everyone, names, strict=True) if name == own]
    keys = {k for other in namesakes for k in other if other[k] != arm.settings.get(k)}
    keys |= {k for other in namesakes for k in arm.settings if other.get(k) != arm.settings[k]}
    if not definition and "=" not in own:
        swept = (re.findall(r",([\w.]+)=", name) for name in names if name.startswith(f"{own},"))
        keys |= {key for found in swept for key in found if key in arm.settings}
    return ",".join([own, *(f"{key}={arm.settings.get(key)}" for key in sorted(keys))])


def _label(arm: Arm, name: str) -> str:
    """Such as "RoPE without √d, d_model 64"."""
    config = arm.config
    if config.study.label and set(name.split(",")) <= set(config.arm.split(",")):
        return config.study.label
    scheme, scaling = config.position["name"], config.scaling
    label = _SCHEME_LABELS.get(scheme, scheme.replace("_", " "))
    label += {0.5: "", 0: " without √d"}.get(scaling.exponent, f" with d^{scaling.exponent:g}")
    for part in re.split(r",(?![^[]*\])", name.removeprefix(f"{scheme}-{scaling.name}"))[1:]:
        key, equals, value = part.partition("=")
        if not equals:
            label += f", {part.removeprefix(f'{scheme}_').replace('_', ' ')}"
        elif key != "scaling.exponent":
            label += f", {key.removesuffix('.name').rpartition('.')[2]} {value}"
    return label


def _refuse_split(
    named: dict[str, Arm], planned: dict[str, str], definition: Definition | None
) -> None:
    for name, arm in named.items():
        if name != (own := arm_name(arm.config, definition)) and own in planned:
            raise PoslabError(
                f"The runs of the arm '{planned[own]}' differ in more than their seeds: "
                f"{arm.first.folder.path} has {name.removeprefix(own + ',')}. "
                "Move the runs that are not part of the study to another folder."
            )


def _order(arm: Arm) -> tuple[Any, ...]:
    """The paper's two arms first, so that they keep their colours, and the control last."""
    config = arm.config
    position = config.position["name"]
    rank = _POSITION_ORDER.index(position) if position in _POSITION_ORDER else len(_POSITION_ORDER)
    unscaled, offset = config.scaling.name != "sqrt_d", bool(config.position.get("max_offset"))
    group = (not config.length.capped, config.optim.name, unscaled, offset)
    return (*group, rank, len(arm.name), arm.name)


@dataclass(frozen=True)
class Absence:
    """A run that has no result."""

    arm: str
    seed: int
    status: str
    reason: str
    level: Level


@dataclass(frozen=True)
class Study:
    """One level of a comparison: its runs have one budget and one size."""

    arms: list[Arm]
    level: Level  # empty if the comparison has no levels
    rank: tuple[int, ...]  # by size, and then by budget
    root: Path
    definition: Definition | None
    measure: Measure
    margin: float
    # These are of all levels.
    absences: list[Absence]
    ranks: dict[str, tuple[int, ...]]  # by each level's `repr`, also of those without a result
    notes: list[str]  # on how the measure and the margin were settled
    chosen_baseline: str | None = None  # an arm's name. It replaces any declared contrasts.
    is_later_view: bool = False  # what it compares, or how, was chosen after the results

    def viewed(self, baseline: str | None, measure: str | None, margin: float | None) -> "Study":
        """The same runs, against another baseline or in another measure or margin."""
        if measure is not None and measure not in MEASURES:
            raise PoslabError(
                f"There is no measure called '{measure}'. {suggest(measure, MEASURES)}"
            )
        if margin is not None and not 0 < margin < math.inf:
            raise PoslabError(f"The margin must be a number above 0, not {margin}.")
        chosen = MEASURES[measure or self.measure.key]
        if lacking := next((run for run in self.runs if not run.has(chosen)), None):
            raise PoslabError(
                f"{lacking.folder.path} has no {chosen.name} for each sentence. "
                "`poslab evaluate` scores it again, into a folder that has."
            )
        margin = margin or (self.margin if chosen == self.measure else DEFAULT_MARGINS[chosen.key])
        changed = (baseline, chosen, margin) != (None, self.measure, self.margin)
        later = self.is_later_view or (changed and self.definition is not None)
        return replace(
            self, chosen_baseline=baseline, measure=chosen, margin=margin, is_later_view=later
        )

    @property
    def first(self) -> FinishedRun:
        return self.arms[0].first

    @property
    def runs(self) -> list[FinishedRun]:
        return [run for arm in self.arms for run in arm.runs.values()]

    @property
    def seeds_caption(self) -> str:
        """What a figure's points and bars are."""
        if all(len(arm.runs) == 1 for arm in self.arms):
            return "One seed, so there are no intervals."
        return "Means over seeds, with 95% intervals."

    @property
    def name(self) -> str | None:
        """Only for display: it decides nothing."""
        names = {run.config.study.name for run in self.runs}
        return names.pop() if len(names) == 1 else None

    @property
    def comparisons(self) -> Comparisons:
        return self.definition or Comparisons()

    @property
    def guests(self) -> tuple[str, ...]:
        return (self.definition and self.definition.guests) or ()

    @property
    def own_absences(self) -> list[Absence]:
        return [absence for absence in self.absences if absence.level == self.level]

    @property
    def baseline(self) -> Arm:
        return next((arm for arm in self.arms if arm.name == self.chosen_baseline), self.arms[0])

    def best_of(self, arms: list[Arm]) -> Arm:
        sign = 1 if self.measure.higher_is_better else -1
        return max(arms, key=lambda arm: sign * arm.scores(self.measure).mean())

    def label_of(self, name: str) -> str:
        """Also for an arm that has no finished run."""
        planned = self.definition.arms if self.definition else ()
        labels = {arm.name: arm.label for arm in planned} | {a.name: a.label for a in self.arms}
        return labels.get(name, name)

    def place_of(self, run: FinishedRun) -> str:
        """The run's folder, without this machine's part of the path."""
        return run.folder.path.resolve().relative_to(self.root).as_posix()

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.absences:
            found.append(f"Runs without a result: {len(self.absences)}. The report lists them.")
        if cut := max(sum(s.cut_references or 0 for s in r.main_sets.values()) for r in self.runs):
            advice = "" if self.guests else " Raise eval.max_length_extra."  # ours cannot follow
            found.append(
                f"The cap on an output's length cuts {cut:,} references short, so no model can "
                f"match them.{advice}"
            )
        used: dict[str, dict[str, str]] = defaultdict(dict)
        for arm in self.arms:  # a guest comes last, so its mark stays
            for e in (e for run in arm.runs.values() for e in run.results.environments):
                facts = {"hardware": e.hardware.name, "precision": e.hardware.precision}
                for key, value in (facts | dict(e.versions)).items():
                    used[key][value] = f"{value}{' (yours)' * (arm.label in self.guests)}"
        for key in ("hardware", "precision", "poslab", "torch"):
            if len(used[key]) > 1:
                found.append(f"The runs differ in {key}: {', '.join(sorted(used[key].values()))}.")
        if not self.measure.higher_is_better and self.margin > _WIDEST_LOSS_MARGIN:
            found.append(
                f"A margin of {self.margin:g} in the loss calls perplexities equivalent that are "
                f"{math.expm1(min(self.margin, 9)):.0%} apart. Set study.margin, or use --margin."
            )
        return found + self.notes


def load(paths: Iterable[str | os.PathLike[str]], declared: bool = True) -> list[Study]:
    """The runs at or below `paths`, as a study for each level with results, the largest last.

    `declared=False` passes over a definition that lies beside the runs.
    """
    configs = {folder: folder.config() for folder in find_runs(paths)}
    notes: list[str] = []
    definition = _definition(configs, notes) if declared else None
    levels = _Levels(definition, [*configs.values()])
    runs, absences = [], []
    for (folder, config), settings in zip(
        configs.items(), _arm_settings([*configs.values()]), strict=True
    ):
        if (status := folder.status()) == "finished":
            runs.append(FinishedRun(folder, config, folder.results(), settings))
        else:
            reason = "" if status == "unfinished" else folder.failure()["message"]
            name = arm_name(config, definition)
            absences.append(Absence(name, config.seed, status, reason, levels.of(config)))
    if not runs:
        states = ", ".join(f"{a.arm} seed {a.seed} is {a.status}" for a in absences[:5])
        raise PoslabError(f"There is no finished run to report on. {states}".strip())
    refuse_unlike([run.entry for run in runs], definition)
    _refuse_mixed_code([run.folder for run in runs])

    repeated, by_level = _repeated(runs), defaultdict(list)
    for run in runs:
        by_level[repr(levels.of(run.config))].append(replace(run, repeated=repeated))
    grouped = [_group_into_arms(own, definition) for own in by_level.values()]
    found = [(levels.of(arms[0].config), arms) for arms in grouped]
    absences += _missing(found, absences, definition)
    every = [*(level for level, _ in found), *(absence.level for absence in absences)]
    ranks = {repr(level): levels.rank(level) for level in every}
    root = Path(os.path.commonpath([folder.home.path.resolve().parent for folder in configs]))
    judged_by = _measure_and_margin(runs, definition, notes)
    studies = (
        Study(arms, level, ranks[repr(level)], root, definition, *judged_by, absences, ranks, notes)
        for level, arms in found
    )
    return sorted(studies, key=lambda study: study.rank)


def describe_level(level: Level) -> str:
    """Such as "model small, 3,000 steps"."""
    return ", ".join(
        f"{value:,} steps" if key == BUDGET else f"{key.rpartition('.')[2]} {value}"
        for key, value in level.items()
    )


class _Levels:
    """A study's levels are those that it declares, and any budgets that its runs differ in."""

    def __init__(self, definition: Definition | None, configs: list[Config]) -> None:
        declared = definition.level_keys if definition else []
        several = len({config.train.max_steps for config in configs}) > 1
        self._keys = [k for k in LEVEL_KEYS if k in declared or (k == BUDGET and several)]
        self._models = dict(definition.models) if definition else {}

    def of(self, config: Config) -> Level:
        values = config.identity()
        if "model" in self._keys:
            known = (
                name for name, sizes in self._models.items() if sizes.items() <= values.items()
            )
            values["model"] = next(known, "x".join(str(values[key]) for key in SIZES))
            self._models.setdefault(values["model"], {key: values[key] for key in SIZES})
        return {key: values[key] for key in self._keys}

    def rank(self, level: Level) -> tuple[int, ...]:
        values = self._models.get(str(level.get("model")), {}) | level
        return tuple(int(values.get(key, 0)) for key in (*SIZES, BUDGET))


class Entry(NamedTuple):
    """A run, finished or only planned, as far as that decides whether it can be compared."""

    config: Config
    fingerprints: dict[str, str]
    path: Path
    signature: str | None = None  # of its BLEU, once it has one

    @property
    def conditions(self) -> dict[str, Any]:
        """What all runs of a comparison must have in common."""
        return {f"{key} fingerprint": value for key, value in self.fingerprints.items()} | {
            "train.batch_tokens": self.config.train.batch_tokens,
            "train.validation_only": self.config.train.validation_only,
            "length.limit": self.config.length.limit,
            "BLEU signature": self.signature or self.config.eval.tokenize,
        }


def refuse_unlike(entries: list[Entry], definition: Definition | None) -> None:
    """The one rule for what a report can compare. A study also asks it before it trains."""
    first, seen = entries[0], dict[str, Entry]()
    budgets: dict[str, set[int | str]] = defaultdict(set)  # by arm
    for entry, settings in zip(entries, _arm_settings([e.config for e in entries]), strict=True):
        if changed := differences(first.conditions, entry.conditions):
            raise _unlike(first, entry, changed)
        other = seen.setdefault(repr((sorted(settings.items()), entry.config.seed)), entry)
        if other is not entry:
            raise PoslabError(
                f"{other.path} and {entry.path} have the same settings and seed, and would count "
                "twice. Leave one out."
            )
        # A sweep over budgets names its arms, whose other settings may follow the budget.
        name = without_keys(entry.config.arm, [BUDGET])
        arm = name if name != entry.config.arm else repr(sorted((settings | {BUDGET: 0}).items()))
        budgets[arm].add(settings[BUDGET])
    if definition and BUDGET in definition.level_keys:
        budgets = {own.label: set(own.levels.get(BUDGET, ())) for own in definition.arms}
    if not set.intersection(*budgets.values()):
        other = max(entries, key=lambda e: e.config.train.max_steps != first.config.train.max_steps)
        steps = ({BUDGET: entry.config.train.max_steps} for entry in (first, other))
        raise _unlike(first, other, [*differences(*steps), "and no budget has every arm"])


def _unlike(one: Entry, other: Entry, changed: list[str]) -> PoslabError:
    return PoslabError(
        f"These runs cannot be compared: {one.path} and {other.path} differ in "
        f"{', '.join(changed)}. Give each group of like runs a study or a report of its own."
    )


def _arm_settings(configs: list[Config]) -> list[dict[str, Any]]:
    found = identities(configs)
    return [{k: v for k, v in own.items() if not k.startswith(_NOT_OF_AN_ARM)} for own in found]


def _refuse_mixed_code(folders: list[RunFolder]) -> None:
    first: dict[str, tuple[str, RunFolder]] = {}
    for folder in folders:
        for scheme, fingerprint in folder.scheme_code().items():
            expected, other = first.setdefault(scheme, (fingerprint, folder))
            if fingerprint != expected:
                raise PoslabError(
                    f"These runs cannot be compared: {other.path} and {folder.path} were trained "
                    f"with different code for {scheme}. Train one of them again or, if the edit "
                    "changed no result, delete its scheme.json."
                )


def _repeated(runs: list[FinishedRun]) -> dict[str, np.ndarray]:
    """All runs have the same sets, so any that has their marks or their text speaks for all."""
    results = runs[0].results
    names = list(dict.fromkeys([*sorted(results.test), *results.bucketed_sets]))
    for run in runs:
        if all("repeated" in run.set_counts(name) for name in names):
            return {name: run.set_counts(name)["repeated"] for name in names}
    for run in runs:
        texts = {name: [r[0] for r in run.folder.texts(name) if any(r[:2])] for name in names}
        if all(len(texts[name]) == results.sets[name].sentences for name in names):
            return repeats(texts)
    return {}


def _definition(configs: dict[RunFolder, Config], notes: list[str]) -> Definition | None:
    """That of the study which some of these runs belong to. Its parts may lie in many folders."""
    found = [
        definition
        for definition in map(
            read_definition, sorted({*filter(None, map(definition_file, configs))})
        )
        if {a.name for a in definition.arms} & {arm_name(c, definition) for c in configs.values()}
    ]
    if not all(other.asks_the_same(found[0]) for other in found):
        notes.append("These runs belong to several studies, so no study's definition is used.")
        return None
    return reduce(Definition.joined, found) if found else None


def _missing(
    found: list[tuple[Level, list[Arm]]], listed: list[Absence], definition: Definition | None
) -> list[Absence]:
    """Runs that have no folder. Without a plan, other arms' seeds are the only guide."""
    present = [(a.arm, a.seed, a.level) for a in listed]
    present += [(arm.name, s, level) for level, arms in found for arm in arms for s in arm.runs]
    if definition is None:
        wanted = [
            (arm.name, seed, level)
            for level, arms in found
            for seed in sorted({seed for arm in arms for seed in arm.runs})
            for arm in arms
            if (arm_name(arm.config, None), seed, level) not in present
        ]
        reason = "Other arms have this seed."
    else:
        last = max((level for level, _ in found), key=lambda level: level.get(BUDGET, 0))
        wanted = [
            (arm.name, seed, last | dict(zip(arm.levels, values, strict=True)))
            for arm in definition.arms
            for values in product(*arm.levels.values())
            for seed in arm.seeds
        ]
        reason = "It is planned, but not among these folders."
    missing = (run for run in wanted if run not in present)
    return [Absence(name, seed, "missing", reason, level) for name, seed, level in missing]


def _measure_and_margin(
    runs: list[FinishedRun], definition: Definition | None, notes: list[str]
) -> tuple[Measure, float]:
    plans = [definition] if definition else [run.config.study for run in runs]
    named = sorted({plan.measure for plan in plans})
    measure = MEASURES[named[0]]
    if len(named) > 1:
        notes.append(f"The runs name different measures: {', '.join(named)}. The first is used.")
    if not all(run.has(measure) for run in runs):
        notes.append(f"Some runs have no {measure.name} for each sentence, so effects are in BLEU.")
        measure = BLEU
    margins = {plan.margin for plan in plans if plan.measure == measure.key}
    if len(margins) > 1:
        notes.append(f"The runs name different margins. The smallest, {min(margins)}, is used.")
    return measure, min(margins, default=DEFAULT_MARGINS[measure.key])
