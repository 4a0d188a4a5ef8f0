"""From a command's overrides to finished runs and, for a study, to its report."""

import logging
import math
import os
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from poslab.data.prepare import load_corpus
from poslab.errors import PoslabError, explain
from poslab.report.load import arm_name, load
from poslab.report.write import Report
from poslab.runtime import interrupts
from poslab.runtime.cluster import TRAIN_ALONE, Cluster
from poslab.store.folder import Busy, RunFolder, find_runs
from poslab.store.studies import standing_definition, store_definition
from poslab.store.tensors import Checkpoints
from poslab.study.bench import bench_plan
from poslab.study.checks import check
from poslab.study.launchers import SlurmSweep, launch_jobs, needs_hydra, search
from poslab.study.plan import Job, Plan, ladders, make_plan
from poslab.study.workers import (
    count_workers,
    describe_workers,
    run_in_worker,
    run_in_workers,
    run_job,
    visible_gpus,
)
from poslab.training import time_a_step

log = logging.getLogger(__name__)

_VALIDATING, _SECONDS_BESIDE_STEPS = 1.25, 10  # what a run takes beyond its steps, roughly


def prepare_study(
    overrides: list[str], config_dir: Path | None = None, jobs: int | None = None
) -> tuple[Plan, int]:
    """The checked plan, and how many of its jobs run here at a time."""
    if jobs is not None and jobs < 1:
        raise PoslabError(f"--jobs must be at least 1, not {jobs}.")
    if Cluster.from_environment().size > 1:
        raise PoslabError(f"torchrun trains one run at a time, and no study. {TRAIN_ALONE}")
    keys = {text.partition("=")[0].lstrip("+") for text in overrides}
    has_launcher = any(key.startswith("hydra/launcher") for key in keys)
    implied = [] if "study" in keys else ["study=row_e"]
    if not has_launcher and any(key.startswith("hydra.launcher.") for key in keys):
        implied.append("hydra/launcher=joblib")
    texts, workers = [*implied, *overrides], 1
    on_bench = "position" in keys and any(text.startswith("study=published/") for text in texts)
    plan = bench_plan(texts, config_dir) if on_bench else make_plan(texts, True, config_dir)
    if plan.search is not None:
        return check(plan), workers
    if ours := not has_launcher and not plan.is_remote:
        # For a single job too: threads change the rounding, and a run must repeat when run alone.
        plan = plan.with_threads(1)
    plan = check(plan, compared=True)
    left = [job for job in plan.jobs if job.status() in ("unfinished", "failed")]
    if ours and left:
        # Only our own workers are each given a GPU. Hydra's would all take the first.
        one_gpu = bool(visible_gpus(left)) and needs_hydra(plan)
        workers = min(len(ladders(left)), jobs or (1 if one_gpu else count_workers(left)))
    message = f"This study has {len(plan.jobs)} runs, {len(left)} of them still to train"
    if left and not plan.is_remote:
        minutes = math.ceil(estimate_seconds(left, workers) / 60)
        duration = f"{minutes} min" if minutes < 120 else f"{minutes / 60:.0f} hours"
        own = workers > 1 and not needs_hydra(plan)
        places = describe_workers(left, workers) if own else f"{workers} at a time"
        message += f": roughly {duration}, {places}"
    log.info("%s.", message)
    return plan, workers


def estimate_seconds(jobs: list[Job], workers: int) -> float:
    """From a few steps at each size."""
    paces: dict[str, tuple[float, bool]] = {}
    busy, replaying = [0.0] * workers, 0.0
    for ladder in ladders(jobs):
        config = ladder[0].config
        if (size := repr((config.model, config.data, config.train.batch_tokens))) not in paces:
            paces[size] = time_a_step(config, load_corpus(config.data, config.length))
        pace, as_graph = paces[size]
        steps = _steps_left(ladder)
        beside = _SECONDS_BESIDE_STEPS * len(ladder)
        busy[busy.index(min(busy))] += _VALIDATING * pace * steps + beside
        replaying += pace * steps * as_graph
    # Graphs keep a GPU busy, so the workers that share one take turns.
    return max(*busy, replaying / max(1, len(visible_gpus(jobs))))


def _steps_left(ladder: list[Job]) -> int:
    """Each budget goes on from a checkpoint of its own, or from another's trunk."""
    stored = {
        run: Checkpoints(run.checkpoints).steps()
        for place in ladder[0].relatives
        if place.is_run()
        for run in place.with_budgets()
    }
    trunks = [step for run in stored for step in stored[run] if step <= run.config().trunk_steps]
    left = 0
    for job in ladder:
        starts = [step for step in trunks if step <= job.config.trunk_steps]
        starts += [] if job.outdated else stored.get(job.folder, [])
        left += job.config.train.max_steps - max(starts, default=0)
        trunks.append(job.config.trunk_steps)
    return left


def launch(plan: Plan, workers: int = 1) -> int:
    """Run every job that is not finished, `workers` at a time, and return the exit code."""
    if plan.search is not None:
        return search(plan)
    jobs = claim(plan)
    left = [job for job in jobs if job.status() != "finished"]
    for job in jobs:
        if job not in left or not plan.multirun:
            run_job(job)  # of a finished one, it only says how it scored
    if plan.multirun and left:
        _submit(plan, ladders(left)) if plan.is_remote else _run_here(plan, ladders(left), workers)
    if interrupts.requested():
        if not (plan.multirun and plan.is_remote):
            log.info("Stopped. Repeat the command to go on from the last checkpoint.")
        return 128 + interrupts.requested()
    left = [job for job in jobs if job.status() != "finished"]
    if plan.multirun:
        log.info("%d of %d runs are finished.", len(jobs) - len(left), len(jobs))
        for job in left:
            log.error("%s: %s", job.status(), job.folder.path)
    return 1 if left else 0


def claim(plan: Plan) -> list[Job]:
    """Store the study's plan and give each job its folder, so that a report can list them all."""
    for group in {job.group for job in plan.jobs} if plan.definition else ():
        assert plan.definition is not None
        store_definition(group, plan.definition, (j.folder for j in plan.jobs if j.group == group))
    for run in plan.published:  # copied, so that the folder can be reported on by itself
        copy = RunFolder(plan.jobs[0].group.joinpath(*run.path.parts[-2:]))
        if copy.status() != "finished":
            copy.take_results(run, run.config())
    for job in plan.jobs:
        place = job.link or job.folder.path
        if place.is_symlink() and not place.exists():  # the run that it led to is gone
            place.unlink()
        if job.link:
            job.link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # not every system has links
                job.link.symlink_to(os.path.relpath(job.folder.path, job.link.parent), True)
        if job.outdated:
            with job.folder.locked():
                job.folder.claim(job.config)
                job.folder.clear_results()
        elif plan.multirun and job.status() != "finished":
            with suppress(Busy), job.folder.locked():
                job.folder.claim(job.config)
    return [replace(job, outdated=False) for job in plan.jobs]


def reports(plan: Plan) -> dict[Path, Report]:
    """For each corpus's folder: on the plan's runs, and those that earlier commands planned."""
    found = {}
    for group in dict.fromkeys(job.group for job in plan.jobs):
        places = (
            job.link if job.link and job.link.exists() else job.folder.path
            for job in plan.jobs
            if job.group == group
        )
        runs = [group] if plan.search is not None else list(places)
        if study := plan.definition:
            stored = standing_definition(group, study, ())
            planned = {(arm.name, seed) for arm in stored.arms for seed in arm.seeds}
            for run in find_runs([group]):
                if (arm_name(config := run.config(), stored), config.seed) in planned:
                    runs.append(run.path)
        found[group] = Report.of(load(runs, declared=study is not None), asked=study)
    return found


def _run_here(plan: Plan, work: list[list[Job]], workers: int) -> None:
    parallel = [
        "hydra/launcher=joblib",
        f"hydra.launcher.n_jobs={workers}",
        "hydra.launcher.batch_size=1",
    ]
    with interrupts.deferred(workers > 1 or needs_hydra(plan)):  # the workers need time to save
        if needs_hydra(plan):
            overrides = parallel if workers > 1 else []
            error = _through_hydra(plan, work, overrides)
            # joblib ends all its workers when one is killed.
            work = ladders(job for ladder in work for job in ladder if job.status() == "unfinished")
            if isinstance(error, BrokenExecutor) and work:
                log.warning("Trying the unfinished runs again from their checkpoints.")
                _through_hydra(plan, work, overrides)
        elif workers > 1:
            run_in_workers(work, workers)
        else:
            for job in (job for ladder in work for job in ladder):
                if not interrupts.requested():
                    run_job(job)


def _submit(plan: Plan, work: list[list[Job]]) -> None:
    """Hand the jobs to a scheduler, and wait. They do not depend on this process."""
    slurm = SlurmSweep.of(plan)
    try:
        if slurm is None:
            _through_hydra(plan, work, [])
            return
        slurm.refuse_twice()
        log.info("Submitting %d jobs to Slurm, named %s.", len(work), slurm.name)
        if _through_hydra(plan, work, slurm.overrides):
            slurm.wait()
    except interrupts.Interrupted:
        running = sum(job.folder.is_busy() for ladder in work for job in ladder)
        others = f"The launcher's jobs may go on: {running} of them are running now."
        log.info("No longer waiting for this sweep. %s", slurm.what_goes_on() if slurm else others)


def _through_hydra(plan: Plan, work: list[list[Job]], overrides: list[str]) -> Exception | None:
    """Returns the launcher's error, once it has been reported. Jobs report their own."""
    try:
        launch_jobs(plan, [ladder[-1] for ladder in work], partial(_task, work), overrides)
    except Exception as error:
        if not interrupts.requested():
            log.error("The launcher failed: %s", explain(error))
            return error
    return None


def _task(work: Sequence[list[Job]], composed: DictConfig) -> None:
    """One job of Hydra's multirun, perhaps in another process or on another machine."""
    run_in_worker(work[HydraConfig.get().job.num])
