import json
import shutil
import subprocess
from pathlib import Path

from poslab import experiment
from poslab.runs import find_runs
from support import POSLAB, TINY, assert_same_run, results_of


def statuses(folder):
    return {run.config().label: run.status() for run in find_runs([folder])}


def test_a_bad_job_is_reported_at_once_and_the_others_go_on(cli):
    done = cli("train", "-m", *TINY, "optim.lr=1e30,0.01", "run_dir=sweep")
    assert done.code == 1
    assert done.err.index("not finite") < done.err.index("optim.lr=0.01 seed 1: step")
    assert sorted(statuses("sweep").values()) == ["diverged", "finished"]
    cli("report", "sweep")
    (absent,) = json.loads(Path("sweep/summary.json").read_text())["absent_runs"]
    assert absent["status"] == "diverged"


def test_a_sweep_resumes_from_its_result_files_alone(cli, monkeypatch):
    cli("train", "-m", *TINY, "seed=1,2", "run_dir=here")
    heavy = shutil.ignore_patterns("*.safetensors", "*.model", "*.txt", "checkpoints", "data.json")
    shutil.copytree("here", "there", ignore=heavy)
    lead, trained = experiment._lead, []
    monkeypatch.setattr(
        experiment, "_lead", lambda *a: (trained.append(a[0].config.seed), lead(*a))
    )
    assert cli("train", "-m", *TINY, "seed=1,2,3", "run_dir=there").code == 0
    assert trained == [3]


def test_a_study_runs_its_grid_in_parallel_and_reports(cli):
    done = subprocess.run(
        [*POSLAB, "study", *TINY, "seed=1,2", "run_dir=s"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "This study has 8 runs, 8 of them still to train: roughly" in done.stderr
    summary = json.loads(Path("s/summary.json").read_text())
    assert [arm["seeds"] for arm in summary["arms"].values()] == [[1, 2]] * 4
    assert len(summary["effects"]) == 6
    assert "data:image/png" in Path("s/report.html").read_text("utf-8")

    cli("train", *TINY, "experiment=learned_unscaled", "seed=2", "run_dir=alone")
    assert_same_run("alone", "s/learned-none/seed2")


def test_the_slurm_launcher_with_its_local_executor():
    Path("my.yaml").write_text("position: rope\n")
    settings = ["experiment=my.yaml", "seed=1,2", "hydra/launcher=submitit_local", "run_dir=s"]
    done = subprocess.run(
        [*POSLAB, "train", "-m", *TINY, *settings], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert statuses("s") == {f"rope-sqrt_d,my seed {seed}": "finished" for seed in (1, 2)}
    assert results_of("s/rope-sqrt_d,my/seed1")["hardware"]["processes"] == 1
