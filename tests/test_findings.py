"""The published pages, the result files and the plan agree."""

import json
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from experiments.findings.evidence import Evidence
from experiments.findings.pages import Pages
from experiments.laps import LAP, Laps
from poslab import PoslabError
from poslab.config.settings import changes, identities
from poslab.config.study import without_keys
from poslab.evaluation.measures import MEASURES
from poslab.model.positions.base import Shape, Site
from poslab.report.load import load
from poslab.store.folder import find_runs
from poslab.store.studies import read_definition
from poslab.study.plan import make_plan
from support import ROOT

RESULTS = ROOT / "experiments/results"
STUDIES = sorted(
    path.relative_to(RESULTS).as_posix()
    for path in RESULTS.glob("*/*")
    if path.is_dir() and path.parent.name != "runs"
)


@pytest.fixture(scope="module")
def pages():
    return Pages.build(ROOT)


def test_the_docs_show_what_the_results_hold(pages):
    assert pages.outdated() == [], "run `make findings`"
    assert {ROOT / path for path in pages.figures} == set((ROOT / "docs/figures").iterdir())


def test_an_edited_number_or_a_wrong_figure_is_noticed(pages):
    shutil.copytree(ROOT / "docs", "docs")
    shutil.copy(ROOT / "README.md", ".")
    page = Path("docs/findings.md")
    page.write_text(page.read_text("utf-8").replace("interval +", "interval +1", 1), "utf-8")
    first, second, *_ = pages.figures
    shutil.copy(second, first)
    assert replace(pages, root=Path()).outdated() == [page, first]


def test_a_sentence_cannot_outlive_its_verdict():
    evidence = Evidence(*load([RESULTS / "extrapolation/multi30k"]))
    with pytest.raises(PoslabError, match="is different, not equivalent"):
        evidence.effect("no positions − sinusoidal", "equivalent")


def best_rates(search):
    """By arm."""
    runs = sorted(find_runs([RESULTS / search]), key=lambda run: -run.results().validation.loss)
    configs = (run.config() for run in runs)  # the best of each arm comes last
    return {without_keys(config.arm): config.optim.lr for config in configs}


def test_the_norm_ratios_have_the_rate_that_the_search_chose_for_both_schemes():
    chosen = best_rates("rates/multi30k")
    rates = {run.config().optim.lr for run in find_runs([RESULTS / "norm_ratio"])}
    assert rates == {chosen["sinusoidal-sqrt_d"]} == {chosen["learned-sqrt_d"]}


def validation_totals_within_the_limit(run, key):
    counts = run.counts("val")
    longer = counts["source_pieces"].clip(counts["reference_pieces"])
    return counts[key][longer <= run.config().length.limit].sum(0)


def test_each_scheme_has_the_rate_that_is_best_within_the_limit_and_inside_its_grid():
    losses = defaultdict(dict)
    for run in find_runs([RESULTS / "runs/schemes_rates"]):
        config, (loss, _) = run.config(), validation_totals_within_the_limit(run, "loss")
        losses[without_keys(config.arm)][config.optim.lr] = loss
    plan = make_plan(["study=published/schemes", "seed=1", "train.max_steps=2500"], True)
    for job in plan.jobs:
        own, rate = losses[without_keys(job.config.arm)], job.config.optim.lr
        assert min(own) < min(own, key=own.get) == rate < max(own)


def test_the_schemes_longer_budgets_have_the_best_of_three_rates_for_sinusoids():
    scores = {}
    for search in ("runs/schemes_low_rate", "schemes/europarl", "runs/schemes_high_rate"):
        (run,) = find_runs([RESULTS / search / "sinusoidal-sqrt_d,train.max_steps=10000/seed2"])
        totals = validation_totals_within_the_limit(run, "bleu")
        scores[run.config().optim.lr] = MEASURES["bleu"].from_totals(totals)
    best = max(scores, key=scores.get)
    assert min(scores) < best < max(scores)
    jobs = make_plan(["study=published/schemes", "seed=1", "experiment=rope"], True).jobs
    assert {job.config.optim.lr for job in jobs if job.config.train.max_steps > 2500} == {best}


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_holds_its_planned_runs_and_no_others(name, pages):
    study, corpus = name.split("/")
    options = [f"published/{study}_{corpus}", f"published/{study}"]
    option = next(name for name in options if (ROOT / f"configs/study/{name}.yaml").exists())
    plan = make_plan([f"study={option}"], multirun=True)
    planned = [job.config for job in plan.jobs]
    stored_plan = read_definition(RESULTS / name / "study.json")
    own = {"length_of": stored_plan.length_of, "command": None}
    assert stored_plan == plan.definition.model_copy(update=own)
    stored = [run.config() for run in find_runs([RESULTS / name]) if run.status() == "finished"]

    found = [json.dumps(identity, sort_keys=True) for identity in identities(stored + planned)]
    done, wanted = set(found[: len(stored)]), set(found[len(stored) :])
    assert done == wanted if name in pages.studies else done <= wanted  # a quoted study is whole


def test_the_control_for_rare_rows_is_the_plain_table_up_to_its_lap_and_shares_rows_after():
    laps = Laps(Shape(16, 2, 1, 1, 4 * LAP, 4 * LAP))
    vectors = laps.embed(torch.arange(4 * LAP), Site("encoder", 0, torch.tensor([4 * LAP])))
    assert torch.equal(vectors[:LAP], laps.tables[0][:LAP])
    assert len(vectors.unique(dim=0)) == 4 * LAP
    vectors.sum().backward()
    uses = laps.tables[0].grad[:, 0]
    assert uses[uses > 0].tolist() == [4] * LAP + [LAP] * 3


def test_the_control_for_rare_rows_differs_from_its_plain_table_in_the_scheme_alone():
    ladder = ["study=published/convergence", "experiment=learned", "seed=2"]
    plain = {job.config.train.max_steps: job.config for job in make_plan(ladder, True).jobs}
    planned = [job.config for job in make_plan(["study=published/rare_rows"], True).jobs]
    tables = [own for own in planned if own.study.label != "sinusoidal"]
    differences = [list(changes(plain[own.train.max_steps], own)) for own in tables]
    assert differences == [[], [], ["position._target_"], ["position._target_"]]


def test_the_results_are_small_and_hold_no_weights_text_or_paths():
    files = [path for path in RESULTS.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 40e6
    assert {path.suffix for path in files} == {".md", ".yaml", ".json", ".jsonl", ".npz"}
    for run in find_runs([RESULTS]):
        data = run.config().data
        assert (data.path, data.cache_dir, data.origin) == (None, None, None)
