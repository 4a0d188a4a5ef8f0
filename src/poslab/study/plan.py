"""Expanding a command line into jobs: arms × seeds × levels, each with its config and folder."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product, zip_longest
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from poslab.config import OPERATIONAL_KEYS, BadSetting, Config, differences, flatten, with_overrides
from poslab.config.compose import Composer
from poslab.config.overrides import GROUPS, Setting, by_key, spell
from poslab.config.study import (
    BUDGET,
    LEVEL_KEYS,
    SIZES,
    Comparisons,
    Declaration,
    Definition,
    PlannedArm,
    without_keys,
)
from poslab.data.corpora.base import corpus_class
from poslab.errors import PoslabError
from poslab.store.folder import RunFolder, Status

# A run's folder shows these in other ways than as `key=value`.
_IMPLIED_KEYS = ("seed", "position", "scaling", "experiment", "data", "study")
_SHARED_KEYS = ("hydra", *OPERATIONAL_KEYS)


@dataclass(frozen=True)
class Job:
    config: Config
    folder: RunFolder
    group: Path  # the folder that holds this job's sweep
    settings: tuple[Setting, ...]  # the overrides that compose its config
    # The rest is known once the plan is checked against the runs that exist.
    link: Path | None = None  # the place that this command names, if another one made the run
    relatives: tuple[RunFolder, ...] = ()  # the same run at other budgets
    outdated: bool = False  # the folder's results are of a shorter budget, or damaged

    def status(self) -> Status:
        return "unfinished" if self.outdated else self.folder.status()

    @property
    def ladder(self) -> str:
        """What the jobs have in common that go on from one trunk, and so run one after another."""
        shares = self.config.trunk_steps > 0
        identity = self.config.identity() | ({BUDGET: None} if shares else {})
        return repr((self.group, without_keys(self.config.arm, [BUDGET]), identity))


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]  # with a `search`, only one of those that it may draw
    composer: Composer
    swept: frozenset[str] | None  # the keys that name an arm; None for a single run
    launcher: str  # the class that Hydra would use
    definition: Definition | None = None  # if every job belongs to a declared arm
    search: tuple[Setting, ...] | None = None  # for a sweeper that chooses its own jobs
    published: tuple[RunFolder, ...] = ()  # the runs that the bench compares these jobs with

    @property
    def multirun(self) -> bool:
        return self.swept is not None

    @property
    def is_remote(self) -> bool:
        return not self.launcher.endswith(("BasicLauncher", "JoblibLauncher"))

    def with_threads(self, threads: int) -> "Plan":
        """Jobs that left the number of threads open get this one."""
        jobs = [_with(j, {"train.threads": j.config.train.threads or threads}) for j in self.jobs]
        return replace(self, jobs=jobs)


def ladders(jobs: Iterable[Job]) -> list[list[Job]]:
    """The jobs that share a trunk, each list by rising budget."""
    found = defaultdict(list)
    for job in jobs:
        found[job.ladder].append(job)
    return [sorted(own, key=lambda job: job.config.train.max_steps) for own in found.values()]


def make_plan(
    texts: list[str], multirun: bool, config_dir: Path | None = None, alone: bool = False
) -> Plan:
    """Compose every job now, so that a mistake in the last one shows before the first trains.

    `alone` takes a study's settings, seeds and levels, but its arms from the overrides.
    """
    composer = Composer(config_dir)
    with composer.session():
        typed = [_as_ours(composer.parse(text), composer) for text in texts]
        given = by_key(typed)
        outline, is_whole = _outline(composer, given)
        params = outline.hydra.sweeper.get("params") or {}
        grid = by_key(composer.parse(f"{key}={value}") for key, value in params.items())
        given = grid | given
        # A study's own keys name its arms even if only one of their values is run.
        swept = {*grid, *(key for key, setting in given.items() if setting.swept)}
        launcher = outline.hydra.launcher._target_
        if multirun and outline.hydra.runtime.choices["hydra/sweeper"] != "basic":
            first = [setting.each()[0] for setting in given.values()]
            job = make_job(composer, composer.compose(first), first, swept)
            # The sweeper reads its own `params`, with any tags that our parsing drops.
            search = tuple(s for key, s in given.items() if s is not grid.get(key))
            return Plan([job], composer, frozenset(swept), launcher, search=search)

        declaration = composer.declaration(outline)
        planner = _Planner(composer, given, swept if multirun else None, declaration)
        arms = planner.arms(alone)
        if is_whole and not (declaration or grid or arms[0].own):
            planner.ready = outline
        by_arm = [planner.jobs(arm) for arm in arms]
        # Seed by seed, so that a study that is cut short has whole pairs.
        in_turn = zip_longest(*by_arm) if declaration else by_arm
        jobs = [job for turn in in_turn for of_seed in turn for job in of_seed or ()]
        _refuse_bad_jobs(jobs, given, multirun)
        definition = planner.definition(arms, by_arm)
    if definition:
        # What narrows a study down is no part of the command that extends it.
        narrowing = {"seed", BUDGET, *(key for arm in planner.declared for key in arm.own)}
        command = [t for t, s in zip(texts, typed, strict=True) if s.key not in narrowing]
        command += ["--config-dir", str(config_dir)] if config_dir else []
        definition = definition.model_copy(update={"command": tuple(command)})
    elif declaration:  # the labels may no longer fit
        jobs = [_with(job, {"study.label": None}) for job in jobs]
    return Plan(jobs, composer, frozenset(swept) if multirun else None, launcher, definition)


def _as_ours(setting: Setting, composer: Composer) -> Setting:
    """Hydra's own ways to name a run's folder and to change a study's grid."""
    if setting.key in ("hydra.run.dir", "hydra.sweep.dir"):
        return replace(setting, key="run_dir", left="run_dir")
    if (key := setting.left.removeprefix("hydra.sweeper.params.")) != setting.left:
        return composer.parse(f"{key}={','.join(str(one.value) for one in setting.each())}")
    return setting


def _outline(composer: Composer, given: dict[str, Setting]) -> tuple[DictConfig, bool]:
    """A config to read the study and Hydra's settings from, and whether it has every override."""
    first = [setting.each()[0] for setting in given.values()]
    try:
        return composer.compose(first), True
    except PoslabError:  # a key may exist only in the options that the study's arms choose
        choices = [s for s in first if s.key in GROUPS or s.key.startswith("hydra")]
        return composer.compose(choices), False


@dataclass(frozen=True)
class _Arm:
    own: dict[str, Setting]  # one value for each key that sets it apart from the others
    over: dict[str, Setting]  # its seeds and its levels, unless the config has the only one
    label: str | None = None  # if the study declares this arm

    def when_left_out(self, commanded: dict[str, Setting], usual: dict[str, Setting]) -> "_Arm":
        """With a command's seeds and levels, except those of the study that its own lists omit."""
        over = dict(self.over)
        for key, setting in commanded.items():
            omitted = set(usual[key].values) - set(over[key].values) if key in usual else set()
            if kept := tuple(value for value in setting.values if value not in omitted):
                over[key] = replace(setting, values=kept)
        return replace(self, over=over)


@dataclass
class _Planner:
    composer: Composer
    given: dict[str, Setting]
    swept: Collection[str] | None
    declaration: Declaration | None
    ready: DictConfig | None = None  # the config of the only arm, if it is composed already
    declared: list[_Arm] = field(default_factory=list)

    def arms(self, alone: bool) -> list[_Arm]:
        """An override replaces its key's value in every arm, and a sweep multiplies the arms.

        An arm keeps its label, seeds and levels if it is still one of those declared. An experiment
        that some declared arms have selects those, as the others' settings may not suit it.
        """
        usual: dict[str, Setting] = {}
        if study := self.declaration:
            usual = self._settings({"seed": study.seeds or (), **study.levels}, "study.levels")
            declared = {} if alone else study.arms
            self.declared = [self._arm(label, own or {}, usual) for label, own in declared.items()]
        arm_keys = {key for arm in self.declared for key in arm.own}
        if alone:
            arm_keys = {k for k in self.given if not k.startswith(("data", "study", *_SHARED_KEYS))}
        levels = {*usual, *(key for arm in self.declared for key in arm.over)}
        levels |= {k for k in LEVEL_KEYS if study and k in (self.swept or ())} - arm_keys
        commanded = {key: s for key, s in self.given.items() if key in {"seed", *levels}}
        candidates = [replace(arm, over=arm.over | commanded) for arm in self.declared]
        self.declared = [arm.when_left_out(commanded, usual) for arm in self.declared]
        varying = [
            s
            for key, s in self.given.items()
            if key not in commanded and (s.swept or key in arm_keys)
        ]
        experiments = [arm.own["experiment"] for arm in self.declared if "experiment" in arm.own]
        arms: list[_Arm] = []
        for start in self.declared or [_Arm({}, {})]:
            earlier = [arm.own for arm in arms]
            for chosen in product(*(setting.each() for setting in varying)):
                own = start.own | {setting.key: setting for setting in chosen}
                experiment = own.get("experiment")
                if experiment in experiments and experiment != start.own.get("experiment"):
                    continue
                if own not in earlier:
                    known = (arm for arm in candidates if arm.own == own)
                    arms.append(next(known, _Arm(own, usual | commanded)))
        for setting in self.given.values():
            if setting.swept and self.swept is None:
                raise PoslabError(f"{setting.text()} is a sweep. Add -m, or use `poslab study`.")
            if setting.typed_as:
                raise PoslabError(
                    f"{setting.text()}: a grid needs a list of values, such as 1,2,3 or "
                    "range(1,4). To search an interval, add hydra/sweeper=optuna."
                )
        return arms

    def _arm(self, label: str, overrides: dict[str, Any], usual: dict[str, Setting]) -> _Arm:
        """A list gives an arm seeds or levels of its own."""
        own, over = flatten(overrides), {}
        for key, value in list(own.items()):
            if key == "seed" or key in usual or (key in LEVEL_KEYS and isinstance(value, list)):
                over[key] = value if isinstance(own.pop(key), list) else [value]
        place = f"study.arms.{label}"
        settings = self._settings({key: [value] for key, value in own.items()}, place)
        return _Arm(settings, usual | self._settings(over, place), label)

    def _settings(self, values: dict[str, Sequence[Any]], place: str) -> dict[str, Setting]:
        texts = (f"{key}={','.join(map(spell, each))}" for key, each in values.items() if each)
        try:
            return by_key(map(self.composer.parse, texts))
        except PoslabError as error:
            raise self.composer.located(BadSetting(str(error), place)) from None

    def jobs(self, arm: _Arm) -> list[list[Job]]:
        """For each seed, its job at each level."""
        levels = {key: setting for key, setting in arm.over.items() if key != "seed"}
        swept = None if self.swept is None else {*self.swept, *arm.own, *levels}
        seeds = arm.over["seed"].each() if "seed" in arm.over else [None]
        by_level = []
        try:
            for level in product(*(setting.each() for setting in levels.values())):
                chosen = self.given | arm.own | {setting.key: setting for setting in level}
                settings = [setting for key, setting in chosen.items() if key != "seed"]
                implied = self.composer.implied(settings, {*self.given, *levels})
                # Composing is slow, so the seeds share one config.
                composed = (not implied and self.ready) or self.composer.compose(settings + implied)
                composed.study.label = arm.label or composed.study.label
                jobs = []
                for seed in seeds:
                    composed.seed = seed.value if seed else composed.seed
                    own = [*settings, seed] if seed else settings
                    jobs.append(make_job(self.composer, composed, own, swept))
                by_level.append(jobs)
        except BadSetting as error:
            if error.key in self.given or error.key not in arm.own | levels:
                raise
            place = f"study.arms.{arm.label}" if error.key in arm.own else "study.levels"
            raise self.composer.located(BadSetting(str(error), f"{place}.{error.key}")) from None
        return [list(of_seed) for of_seed in zip(*by_level, strict=True)]

    def definition(self, arms: list[_Arm], by_arm: list[list[list[Job]]]) -> Definition | None:
        """None if nothing is declared, or the command's overrides have made it another study."""
        if not self.declaration or self.swept is None or not all(arm.label for arm in arms):
            return None
        running = {arm.label: jobs for arm, jobs in zip(arms, by_arm, strict=True)}
        chosen = {arm.label: arm for arm in arms}
        planned, models = [], {}
        for arm in (chosen.get(arm.label, arm) for arm in self.declared):
            try:
                by_seed = running.get(arm.label) or self.jobs(arm)
            except PoslabError:  # an override suits only the arms that run
                return None
            levels = {
                key: tuple(_shown(self.composer, one) for one in setting.each())
                for key, setting in arm.over.items()
                if key != "seed"
            }
            for job in by_seed[0] if "model" in levels else []:
                name = next(_shown(self.composer, s) for s in job.settings if s.key == "model")
                fixed = (key for key in SIZES if key not in levels and key not in arm.own)
                models[name] = {key: job.config.identity()[key] for key in fixed}
            name = without_keys(by_seed[0][0].config.arm, levels)
            seeds = tuple(jobs[0].config.seed for jobs in by_seed)
            planned.append(PlannedArm(label=str(arm.label), name=name, seeds=seeds, levels=levels))
        if len({arm.name for arm in planned}) < len(planned):
            return None
        if len({repr(sizes) for sizes in models.values()}) < len(models):
            raise PoslabError(
                f"The levels model={','.join(models)} must differ in size. Leave out the "
                "overrides that make them equal."
            )
        study = by_arm[0][0][0].config.study
        return Definition(
            name=study.name,
            measure=study.measure,
            margin=study.margin,
            arms=tuple(planned),
            models=models,
            **{key: getattr(self.declaration, key) for key in Comparisons.model_fields},
        )


def make_job(
    composer: Composer,
    composed: DictConfig,
    settings: Sequence[Setting],
    swept: Collection[str] | None,
) -> Job:
    """The keys in `swept` name the arm, and the others the sweep. None: there is no sweep."""
    config = composer.typed(composed)
    fixed: list[str] = []
    varied: list[str] = []
    for setting in sorted(settings, key=lambda setting: setting.key):
        if setting.key not in _IMPLIED_KEYS and not setting.key.startswith(_SHARED_KEYS):
            (value,) = setting.values
            value = _shown(composer, setting) if value in composer.files else value
            (varied if setting.key in (swept or ()) else fixed).append(f"{setting.key}={value}")
    variant = ",".join(filter(None, [config.variant, *varied])) or None
    config = config.model_copy(update={"variant": variant})

    try:
        corpus = file_name(",".join([corpus_class(config.data)(config.data).label, *fixed]))
    except BadSetting as error:
        raise composer.located(error) from None
    group = Path(config.output_dir, file_name(config.study.name or ""), corpus).expanduser()
    if config.run_dir:
        group = Path(config.run_dir).expanduser()
        # In a sweep, one run_dir for all jobs names their parent.
        if swept is None or OmegaConf.is_interpolation(composed, "run_dir"):
            return Job(config, RunFolder(group), group.parent, tuple(settings))
        group = group / corpus if "data" in swept else group
    folder = RunFolder(group / file_name(config.arm) / f"seed{config.seed}")
    return Job(config, folder, group, tuple(settings))


def file_name(text: str) -> str:
    """A name that is safe in any file system and shell. A digest keeps altered names apart."""
    safe = re.sub(r"[^\w.,=+-]|^\.", "_", text)[:100]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _shown(composer: Composer, setting: Setting) -> Any:
    """A setting's value, with a user's file going by its name."""
    _, file = composer.files.get(setting.values[0], (None, None))
    return file.path.stem if file else setting.value


def _with(job: Job, overrides: dict[str, Any]) -> Job:
    return replace(job, config=with_overrides(job.config, overrides))


def _refuse_bad_jobs(jobs: list[Job], given: dict[str, Setting], multirun: bool) -> None:
    if len(jobs) > 1 and not multirun:
        raise PoslabError("This study is a sweep. Add -m, or use `poslab study`.")
    for key, setting in given.items():  # or a folder would name a setting that did not apply
        needs = [job.config.optim.passes_over(key.removeprefix("optim.")) for job in jobs]
        if all(needs) and setting.value is not None:
            raise PoslabError(f"{setting.text()} would not apply. It needs {needs[0]}.")
    seen: dict[RunFolder, Job] = {}
    for job in jobs:
        if (other := seen.setdefault(job.folder, job)) is not job:
            changed = ", ".join(differences(other.config.identity(), job.config.identity()))
            raise PoslabError(
                f"Two jobs of this sweep would share {job.folder.path}. "
                + (f"They differ in {changed}: give each a `variant`." if changed else "Drop one.")
            )
