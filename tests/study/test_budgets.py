"""A longer budget goes on from the trunk, and ends as a run from scratch does."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest

import poslab
import poslab.model.positions
from poslab.config.overrides import plain_overrides
from poslab.optim import rate_factor
from poslab.study import launch
from poslab.training import Learner
from support import ROOT, TINY, assert_same_run, config_of, results_of

QUICK = [*TINY, "eval.diagnostics=false"]


def train(steps, *more):
    return poslab.train(plain_overrides([*QUICK, f"train.max_steps={steps}", *more]))


@pytest.fixture
def steps_taken(monkeypatch):
    taken, step = [], Learner.step
    monkeypatch.setattr(
        Learner, "step", lambda self: (step(self), taken.append(self.progress.step))
    )
    return taken


def test_the_rate_is_constant_between_the_warm_up_and_the_cooldown():
    config = config_of("optim.warmup_steps=4", "train.max_steps=15")
    rates = [rate_factor(config, step) for step in range(1, 16)]
    assert rates == pytest.approx([0.25, 0.5, 0.75, *[1] * 9, 0.5, 1 - 0.5**0.5, 1 - 0.75**0.5])
    assert config.trunk_steps == 12


@pytest.mark.parametrize("data", ["builtin", "multi30k", "europarl", "wmt14", "files"])
@pytest.mark.parametrize("schedule", ["cooldown", "linear"])
def test_the_base_model_brings_the_papers_warm_up(data, schedule):
    config = config_of("model=base", f"data={data}", f"optim.schedule={schedule}")
    assert config.optim.warmup_steps == 4000


@pytest.mark.parametrize("name", ["paper_base", "paper_row_e"])
def test_the_papers_configs_keep_its_schedule_and_penalty(name):
    config = config_of(f"experiment={name}")
    assert (config.optim.schedule, config.eval.length_penalty) == ("inverse_sqrt", 0.6)


@pytest.mark.parametrize(
    ("more", "trunk"),
    [
        ([], 8),
        (["run_dir=one"], 8),
        (["run_dir=one", "optim.name=muon", "train.average_last=3", "train.average_every=2"], 5),
    ],
)
def test_a_longer_budget_goes_on_from_the_trunk(more, trunk, steps_taken):
    short = train(10, *more)
    scores = short.results
    steps_taken.clear()
    longer = train(21, *more)
    assert steps_taken == list(range(trunk + 1, 22))
    assert_same_run(longer, train(21, *more, "run_dir=scratch"))
    assert short.results == scores == train(10, *more).results
    assert longer.results["train"]["steps"] == 21
    levels = poslab.compare([short, longer]).summary["levels"]
    assert [level["level"] for level in levels] == [{"train.max_steps": n} for n in (10, 21)]


def test_a_shorter_budget_leaves_the_longer_one_in_place():
    longer, short = train(20, "run_dir=one"), train(10, "run_dir=one")
    assert (Path(longer), Path(short)) == (Path("one"), Path("one/budgets/10"))
    assert_same_run(short, train(10, "run_dir=scratch"))


@pytest.mark.parametrize("change", ["optim.lr=0.001", "optim.schedule=linear", "data.seed=1"])
def test_other_settings_share_no_trunk(change, steps_taken):
    train(10)
    steps_taken.clear()
    train(12, change)
    assert steps_taken[0] == 1


def test_a_damaged_trunk_is_trained_again():
    (Path(train(10)) / "checkpoints/step-000000008.safetensors").write_bytes(b"cut")
    assert_same_run(train(14), train(14, "run_dir=scratch"))


class Killed(BaseException):
    pass


def test_a_kill_at_any_change_to_the_folder_loses_nothing(monkeypatch):
    """Every rename and deletion, from taking the folder over until the trunk is copied."""
    scores, scratch = train(10, "run_dir=start").results, train(12, "run_dir=scratch")
    for kill_at in count(0, 5):
        shutil.rmtree("one", ignore_errors=True)
        shutil.copytree("start", "one")
        changes = count()

        def dying(real, changes=changes, kill_at=kill_at):
            def change(*arguments, **keywords):
                if ".lock" not in str(arguments) and next(changes) == kill_at:
                    raise Killed
                return real(*arguments, **keywords)

            return change

        with monkeypatch.context() as patch, pytest.raises((Killed, KeyboardInterrupt)) as stop:
            for name in ("replace", "rename", "rmdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            patch.setattr(Learner, "step", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
            train(12, "run_dir=one")
        assert poslab.compare("one").table["train.steps"].tolist() == [10]
        assert_same_run(train(12, "run_dir=one"), scratch)
        assert results_of("one/budgets/10") == scores
        if stop.type is KeyboardInterrupt:
            break
    assert kill_at > 15


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_a_released_run_names_the_overrides_that_go_on_with_it(release, cli):
    stored = poslab.load_run(ROOT / "tests/fixtures" / release / "interrupted").config
    own = stored.model_dump(mode="json", include={"model", "data", "train", "position"})
    del own["data"]["keep_evaluated_sources"]
    own |= {"optim": {"lr": stored.optim.lr}, "wandb": {"mode": "disabled"}, "variant": None}
    own["eval"] = stored.eval.model_dump(exclude={"length_penalty"})
    Path("mine.yaml").write_text(json.dumps(own))
    command = ["train", "experiment=mine.yaml", "output_dir=runs"]
    named = Path("runs/builtin", stored.arm, f"seed{stored.seed}")
    shutil.copytree(ROOT / "tests/fixtures" / release / "interrupted", named)
    overrides = cli(*command).err.partition("instead, add: ")[2].split()
    assert {"optim.schedule=linear", "eval.length_penalty=0.6"} < set(overrides)
    assert "resuming after step 380" in cli(*command, *overrides).err
    assert results_of(named)["train"]["steps"] == stored.train.max_steps


@pytest.mark.parametrize(
    "name", ["model.safetensors", "tokenizer.model", "counts/test.npz", "sources.npz"]
)
def test_repeating_the_command_mends_a_damaged_file(name, steps_taken):
    run = train(6)
    whole, scores = (Path(run) / name).read_bytes(), run.results
    (Path(run) / name).write_bytes(whole[:100])
    assert train(6).results == scores
    assert len(steps_taken) == 6
    assert len((Path(run) / name).read_bytes()) == len(whole)


def test_the_estimate_counts_on_a_trunk_only_while_it_is_stored(cli, monkeypatch):
    monkeypatch.setattr(launch, "time_a_step", lambda *_: (48, False))  # a minute with validation
    arm = [*QUICK, "position=learned", "scaling=sqrt_d", "seed=1"]
    plan, _ = launch.prepare_study([*arm, "train.max_steps=10"])
    launch.launch(plan)
    longer = ["study", *arm, "train.max_steps=20,40", "--dry-run"]
    assert f"roughly {12 + 24 + 1} min" in cli(*longer).err
    shutil.rmtree(plan.jobs[0].folder.checkpoints)
    assert f"roughly {20 + 24 + 1} min" in cli(*longer).err


def test_a_study_climbs_its_budgets_and_finds_runs_by_their_settings(cli, steps_taken):
    study = [
        "study",
        *(s for s in QUICK if "d_model" not in s),
        "scaling=sqrt_d",
        "seed=1",
        "--jobs=1",
    ]
    assert cli(*study, "model.d_model=16", "train.max_steps=5").code == 0
    steps_taken.clear()
    done = cli(*study, "model.d_model=8,16", "train.max_steps=5,10")
    assert done.code == 0, done.err
    trials = 2 * 6  # for the estimate of time, at each size
    assert len(steps_taken) == trials + 2 * (5 + 6) + 2 * 6
    folder = Path(done.out.rpartition("Report: ")[2].strip()).parent
    for where in (folder, "runs/row_e"):
        effects = poslab.compare(where).summary["effects"]
        assert [tuple(e["level"].values()) for e in effects] == [(8, 5), (8, 10), (16, 5), (16, 10)]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("train.batch_tokens=300,400", "train.batch_tokens (300 against 400)"),
        ("data.vocab_size=700,800", "tokenizer fingerprint"),
        ("eval.tokenize=13a,char", "BLEU signature"),
        ("train.validation_only=true,false", "train.validation_only"),
        ("model=tiny,small", "must differ in size"),
        ("study=uneven.yaml", "no budget has every arm"),
        ("study=twins.yaml", "would count twice"),
        ("optim.muon_lr=0.1,0.2", "It needs optim.name=muon"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_training(overrides, cause, cli):
    arms = "{A: {train.max_steps: 4}, B: {position: rope, train.max_steps: 8}}"
    Path("uneven.yaml").write_text(f"study:\n  arms: {arms}")
    Path("twins.yaml").write_text("study:\n  arms: {A: {}, B: {optim.lr: 0.006}}")
    quick = [setting for setting in QUICK if "max_steps" not in setting]
    done = cli("study", *quick, "seed=1", overrides, "--dry-run")
    assert (done.code, cause in done.err, Path("runs").exists()) == (1, True, False), done.err


class Slope(poslab.model.positions.PositionScheme):
    def __init__(self, shape, steepness=0.5):
        super().__init__(shape)


def test_a_study_from_python_with_a_class():
    settings = plain_overrides(QUICK) | {"scaling": "sqrt_d", "seed": 1, "run_dir": "s"}
    report = poslab.run_study(
        settings | {"position": ["sinusoidal", Slope], "train.max_steps": [3, 6]}
    )
    assert [(e["name"], e["level"]) for e in report.summary["effects"]] == [
        ("slope-sqrt_d − sinusoidal-sqrt_d", {"train.max_steps": steps}) for steps in (3, 6)
    ]
    assert json.loads(Path("s/summary.json").read_text())["answer"] == report.summary["answer"]
