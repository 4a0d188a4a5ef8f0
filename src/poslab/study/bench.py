"""The bench: a scheme that a published study lacks trains alone, and is set beside its runs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from poslab.config import Config, with_overrides
from poslab.config.compose import shipped
from poslab.config.study import BUDGET, Contrast, Definition, PlannedArm, without_keys
from poslab.errors import PoslabError
from poslab.store.folder import RunFolder, find_runs
from poslab.store.studies import read_definition
from poslab.study.plan import Job, Plan, file_name, make_plan


def bench_plan(texts: list[str], config_dir: Path | None) -> Plan:
    """The guests' jobs, in a folder of their own, with a plan that compares them with every arm."""
    plan = make_plan(texts, True, config_dir, alone=True)
    first = plan.jobs[0].config
    if plan.search is not None or first.train.validation_only:  # tuning compares with nothing
        return plan
    name, corpus = str(first.study.name), first.data.name
    folder = shipped("experiments/results") / name / corpus
    runs = {run: run.config() for run in find_runs([folder], allow_none=True)}
    if not runs:
        plans = sorted(folder.parents[1].glob("*/*/study.json"))
        others = ", ".join(" on ".join(path.parts[-3:-1]) for path in plans)
        raise PoslabError(
            f"There are no results of published/{name} on {corpus}. "
            f"These have some: {others}. A checkout has those of every published study."
        )
    study = read_definition(folder / "study.json")

    def arm_of(job: Job) -> str:
        return without_keys(job.config.arm, study.level_keys)

    ours = {without_keys(arm.name) for arm in study.arms}
    if not (jobs := [job for job in plan.jobs if arm_of(job) not in ours]):
        with suppress(PoslabError):  # the scheme may select some of the study's arms
            return make_plan(texts, True, config_dir)
        raise PoslabError(
            f"published/{name} has that scheme already. See: poslab report {folder} --out DIR"
        )
    held = {run: (config.seed, config.train.max_steps) for run, config in runs.items()}
    # A rank among some of the arms would flatter the guest.
    gaps = _budgets_with_gaps(study, runs.values())
    held = {run: place for run, place in held.items() if place[1] not in gaps}
    if not held:
        raise PoslabError(f"published/{name} lacks some of its runs at every budget.")
    if all(text.partition("=")[0] != BUDGET for text in texts):
        jobs = [job for job in jobs if job.config.train.max_steps not in gaps]
    wanted = {(job.config.seed, job.config.train.max_steps) for job in jobs}
    if not wanted <= set(held.values()):
        seeds, budgets = (
            ",".join(map(str, sorted(set(own)))) for own in zip(*held.values(), strict=True)
        )
        raise PoslabError(f"Choose among the published runs: seed={seeds} {BUDGET}={budgets}")

    taken = {arm.label for arm in study.arms}
    short = {arm_of(job): arm_of(job).replace("-sqrt_d", "") for job in jobs}
    labels = {arm: arm if label in taken else label for arm, label in short.items()}
    group = jobs[0].group
    if first.run_dir is None:
        group = group.with_name(file_name(f"{corpus},with={'+'.join(labels.values())}"))
    jobs = [
        replace(
            job,
            config=with_overrides(job.config, {"study.label": labels[arm_of(job)]}),
            folder=RunFolder(group / job.folder.path.relative_to(job.group)),
            group=group,
        )
        for job in jobs
    ]
    command = [text for text in texts if text.partition("=")[0] not in ("seed", BUDGET)]
    command += ["--config-dir", str(config_dir)] if config_dir else []
    definition = _with_guests(study, labels, wanted).model_copy(update={"command": tuple(command)})
    published = tuple(run for run, place in held.items() if place in wanted)
    return replace(plan, jobs=jobs, definition=definition, published=published)


def _budgets_with_gaps(study: Definition, runs: Iterable[Config]) -> set[int]:
    stored = {(without_keys(c.arm, study.level_keys), c.seed, c.train.max_steps) for c in runs}
    return {
        int(steps)
        for arm in study.arms
        for seed, steps in product(arm.seeds, arm.levels.get(BUDGET, ()))
        if (arm.name, seed, steps) not in stored
    }


def _with_guests(
    study: Definition, labels: dict[str, str], wanted: set[tuple[int, int]]
) -> Definition:
    """The study at the guests' seeds and budgets. The main contrast is against its first arm."""
    seeds, budgets = (tuple(sorted(set(own))) for own in zip(*wanted, strict=True))
    levels = {BUDGET: budgets} if BUDGET in study.level_keys else {}
    arms = [arm.model_copy(update={"seeds": seeds, "levels": levels}) for arm in study.arms]
    contrasts = []
    for name, label in labels.items():
        contrasts += [Contrast(arm=label, against=arm.label) for arm in arms]
        arms.append(PlannedArm(label=label, name=name, seeds=seeds, levels=levels))
    contrasts[0] = contrasts[0].model_copy(update={"main": len(labels) == 1})
    return study.model_copy(
        update={
            "question": f"Where does {' or '.join(labels.values())} rank among the published arms?",
            "arms": tuple(arms),
            "contrasts": tuple(contrasts),
            "guests": tuple(labels.values()),
            "sections": ("curves", "lengths", "limit"),
        }
    )
