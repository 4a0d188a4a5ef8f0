"""A scheme that a published study lacks trains alone, and is ranked among that study's arms."""

import json
import shutil
from pathlib import Path

import pytest

import poslab
from made_up import fake_at
from poslab.store.folder import RunFolder
from poslab.store.studies import store_definition
from poslab.study import bench, checks, launch
from poslab.study.plan import make_plan
from support import ROOT

STUDY = """# @package _global_
length: {limit: 20}
study:
  name: few
  seeds: [1, 2, 3]
  main_on: past_limit
  levels: {train.max_steps: [10, 20]}
  arms:
    sinusoids: {experiment: sinusoidal}
    RoPE: {experiment: rope}
    control: {experiment: uncapped}
"""
# By bucket: two within the limit, and three past it.
BLEU = {
    "sinusoids": [30, 30, 5, 5, 5],
    "RoPE": [40, 40, 10, 10, 10],
    "control": [45] * 5,
    "alibi": [35, 35, 20, 20, 20],
}
COMMAND = ["study", "study=published/few", "--config-dir", "configs", "--jobs=1"]


def finish(job):
    shift = job.config.train.max_steps / 10 + job.config.seed / 10
    fake_at(job.folder, job.config, [score + shift for score in BLEU[job.config.study.label]])


@pytest.fixture
def trained_jobs(monkeypatch):
    """A published study of made-up runs. Training is made up too, and the jobs are listed."""
    Path("configs/study/published").mkdir(parents=True)
    Path("configs/study/published/few.yaml").write_text(STUDY)
    plan = make_plan(["study=published/few", "output_dir=shipped"], True, Path("configs"))
    store_definition(plan.jobs[0].group, plan.definition)
    for job in plan.jobs:
        finish(job)
    done = []
    monkeypatch.setattr(bench, "shipped", lambda _: Path("shipped"))
    monkeypatch.setattr(launch, "check", lambda plan, compared: plan)
    monkeypatch.setattr(launch, "estimate_seconds", lambda *_: 1)
    monkeypatch.setattr(
        launch, "run_job", lambda j: j.status() == "finished" or (finish(j), done.append(j))
    )
    return done


def test_a_guest_trains_alone_and_is_ranked_against_every_arm(cli, trained_jobs):
    done = cli(*COMMAND, "position=sinusoidal,alibi", "train.max_steps=10")
    assert done.code == 0, done.err
    assert [job.config.label for job in trained_jobs] == [
        f"alibi-sqrt_d,train.max_steps=10 seed {seed}" for seed in (1, 2, 3)
    ]
    assert "“alibi” ranks 2 of 3 within the limit, and 1 of 3 past the limit." in done.out
    folder = Path("runs/few/builtin,with=alibi")
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["ranking"]["within_limit"] == {"RoPE": 1, "alibi": 2, "sinusoids": 3}
    past = {e["label"]: e["estimate"] for e in summary["limit"]["effects"]["past"]}
    expected = {"alibi − sinusoids": 15, "alibi − RoPE": 10, "alibi − control": -25}
    assert past == pytest.approx(expected)
    assert (summary["main_effect"]["label"], summary["absent_runs"]) == ("alibi − sinusoids", [])

    assert cli(*COMMAND, "position=alibi").code == 0
    assert len(trained_jobs) == 6
    Path("shipped").rename("gone")  # the folder is enough
    summary = poslab.compare(folder).summary
    assert summary["level"] == {"train.max_steps": 20}
    assert (summary["ranking"]["past_limit"]["alibi"], summary["warnings"]) == (1, [])


def test_a_budget_that_lacks_a_published_run_is_not_offered(cli, trained_jobs):
    shutil.rmtree("shipped/few/builtin/rope-sqrt_d,train.max_steps=20/seed2")
    refused = cli(*COMMAND, "position=alibi", "train.max_steps=20")
    assert refused.code == 1 and refused.err.strip().endswith("seed=1,2,3 train.max_steps=10")
    assert "ranks 2 of 3 within" in cli(*COMMAND, "position=alibi").out
    assert [job.config.train.max_steps for job in trained_jobs] == [10] * 3

    shutil.rmtree("shipped/few/builtin/rope-sqrt_d,train.max_steps=10/seed2")
    assert "lacks some of its runs at every budget" in cli(*COMMAND, "position=alibi").err


def test_other_hardware_is_named(cli, trained_jobs):
    cli(*COMMAND, "position=alibi", "train.max_steps=10")
    path = trained_jobs[0].folder.path / "results.json"
    results = json.loads(path.read_text())
    results["hardware"] |= {"device": "Some GPU", "precision": "bfloat16"}
    path.write_text(json.dumps(results))
    hardware, precision = poslab.compare(trained_jobs[0].group).warnings
    assert "differ in hardware" in hardware and "Some GPU (yours)" in hardware
    assert precision.startswith("The runs differ in precision: bfloat16 (yours), float32")


def test_a_guest_is_not_told_to_raise_the_cap_that_all_arms_share(cli, trained_jobs):
    cli(*COMMAND, "position=alibi", "train.max_steps=10")
    path = trained_jobs[0].folder.path / "results.json"
    results = json.loads(path.read_text())
    results["test"]["test"]["cut_references"] = 2
    path.write_text(json.dumps(results))
    (warning,) = poslab.compare(trained_jobs[0].group).warnings
    assert "cuts 2 references" in warning and "max_length_extra" not in warning


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["position=alibi", "train.max_steps=15"], "seed=1,2,3 train.max_steps=10,20"),
        (["position=alibi", "seed=4"], "seed=1,2,3 train.max_steps=10,20"),
        (["position=alibi", "data=copy"], "no results of published/few on copy"),
        (["position=rope"], "has that scheme already"),
    ],
)
def test_what_the_published_runs_cannot_answer_is_refused(cli, trained_jobs, overrides, message):
    done = cli(*COMMAND, *overrides)
    assert done.code == 1 and message in done.err
    assert not Path("runs").exists()


def test_one_of_our_schemes_with_other_settings_is_a_guest(trained_jobs):
    texts = ["study=published/few", "position=rope", "position.base=100"]
    plan = bench.bench_plan(texts, Path("configs"))
    assert plan.definition.guests == ("rope,position.base=100",)


def test_todays_data_is_that_of_a_published_study_and_other_data_is_refused():
    texts = ["study=published/extrapolation_copy", "position=forgetting", "seed=1"]
    plan = checks.check(bench.bench_plan(texts, None), compared=True)
    assert len(plan.published) == 12
    results = ROOT / "experiments/results/extrapolation/copy"
    assert RunFolder(results / "rope-sqrt_d/seed1") in plan.published
    with pytest.raises(poslab.PoslabError, match=r"differ in train\.batch_tokens"):
        checks.check(bench.bench_plan([*texts, "train.batch_tokens=99"], None), compared=True)
