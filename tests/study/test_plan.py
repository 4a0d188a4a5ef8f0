"""From a command line and a study's file to jobs."""

from collections import Counter
from pathlib import Path

import hydra
import pytest
from hydra.core.config_store import ConfigStore

from poslab import PoslabError
from poslab.config import Config
from poslab.config.settings import identities
from poslab.study.plan import make_plan
from support import SCHEMES, config_of

OWN_SEED = "+study.arms.learned.seed=[7]"


def jobs(*overrides):
    return make_plan(list(overrides), multirun=True).jobs


def seeds_by_arm(*overrides):
    return dict(Counter(job.config.study.label or job.config.arm for job in jobs(*overrides)))


def test_unequal_seeds_are_one_command():
    assert list(seeds_by_arm("study=row_e", OWN_SEED).values()) == [3, 1, 3, 3]
    assert [job.config.seed for job in jobs("study=row_e")][:5] == [1, 1, 1, 1, 2]


@pytest.mark.parametrize(
    ("overrides", "expected", "declared"),
    [
        ("study=published/convergence experiment=learned", {"learned": 3 * 4}, True),
        (
            "study=published/convergence experiment=learned_unscaled seed=7",
            {"learned without √d": 3},
            True,
        ),
        (
            "study=row_e scaling=none hydra.sweeper.params.seed='4,5' position=learned",
            {"learned without √d": 2},
            True,
        ),
        ("study=published/extrapolation experiment=rope seed=3", {"RoPE": 1}, True),
        (
            "study=published/rates experiment=learned",
            {f"learned, rate {rate}": 1 for rate in (0.0015, 0.003, 0.006)},
            True,
        ),
        ("study=row_e scaling=sqrt_d", {"sinusoidal": 3, "learned": 3}, True),
        (
            "study=row_e position=learned position.init_std=1 scaling=none",
            {"learned-none": 3},
            False,
        ),
        (
            "study=row_e position=sinusoidal,rope scaling=none",
            {"sinusoidal-none": 3, "rope-none": 3},
            False,
        ),
        (
            "study=wavelength position.base=5 seed=1",
            {"sinusoidal-sqrt_d,position.base=5": 1},
            False,
        ),
    ],
)
def test_an_override_replaces_its_key_in_every_arm(overrides, expected, declared):
    plan = make_plan(overrides.split(), multirun=True)
    labels = Counter(job.config.study.label or job.config.arm for job in plan.jobs)
    assert (labels, plan.definition is not None) == (expected, declared)


@pytest.mark.parametrize(
    ("overrides", "seeds", "budgets"),
    [
        ("experiment=learned train.max_steps=30", (1,), (10, 20)),
        ("experiment=learned train.max_steps=20,30,40", (1,), (20, 40)),
        ("experiment=learned seed=2", (1,), (10, 20)),
        ("experiment=learned seed=1,2,3", (1, 3), (10, 20)),
        ("experiment=rope seed=2 train.max_steps=30", (2,), (30,)),
    ],
)
def test_running_one_arm_does_not_plan_what_another_arm_omits(overrides, seeds, budgets):
    Path("uneven.yaml").write_text(
        "study:\n"
        "  seeds: [1, 2]\n"
        "  levels: {train.max_steps: [10, 20, 30]}\n"
        "  arms:\n"
        "    all: {experiment: learned}\n"
        "    fewer: {experiment: rope, seed: [1], train.max_steps: [10, 20]}\n"
    )
    _, fewer = make_plan(["study=uneven.yaml", *overrides.split()], True).definition.arms
    assert (fewer.seeds, fewer.levels) == (seeds, {"train.max_steps": budgets})


def test_a_study_file_of_format_1_keeps_its_folders():
    Path("old.yaml").write_text(
        "study: {name: old, margin: 0.3}\nhydra:\n  sweeper:\n    params:\n"
        "      experiment: learned,learned_unscaled\n      optim.lr: 0.1,0.2\n      seed: 1,2\n"
    )
    found = jobs("study=old.yaml", "optim.lr=0.1", "position.beyond=clamp")
    assert [job.folder.path.as_posix() for job in found] == [
        f"runs/old/builtin,position.beyond=clamp/learned-{scaling},optim.lr=0.1/seed{seed}"
        for scaling in ("sqrt_d", "none")
        for seed in (1, 2)
    ]


def test_a_corpus_brings_its_length_limit():
    chosen = ["study=extrapolation", "experiment=rope", "seed=1"]
    limits = [jobs(*chosen, f"data={name}")[0].config.length.limit for name in ("europarl", "copy")]
    assert limits == [30, 20]


def test_options_and_files_mix_in_one_sweep():
    Path("my ü.yaml").write_text("name: quarter\nexponent: 0.25\n")
    assert len(jobs("scaling=sqrt_d,none,my ü.yaml")) == 3


def test_glob_takes_the_options_of_a_group():
    assert len(jobs("position=glob(*)")) == len(SCHEMES)
    assert list(seeds_by_arm("scaling=glob(*,exclude=sq*)")) == ["sinusoidal-none"]
    Path("mine/scaling").mkdir(parents=True)
    Path("mine/scaling/quarter.yaml").write_text("name: quarter\nexponent: 0.25\n")
    assert len(make_plan(["scaling=glob(*)"], True, Path("mine")).jobs) == 3
    for text in ("position=glob(zz*)", "seed=glob(*)"):
        with pytest.raises(PoslabError, match="gives no values"):
            jobs(text)


@pytest.mark.parametrize(("exponent", "name"), [(0, "none"), (0.5, "sqrt_d"), (0.25, "d_to_0.25")])
@pytest.mark.parametrize("group", ["sqrt_d", "none"])
def test_a_label_follows_the_values(group, exponent, name):
    assert config_of(f"scaling={group}", f"scaling.exponent={exponent}").arm == f"sinusoidal-{name}"


def test_there_is_one_set_of_defaults():
    bare, command = identities([Config(), config_of()])
    assert bare == command


def test_a_corpus_file_that_sets_nothing_keeps_its_defaults_of_format_1():
    Path("plain.yaml").write_text("data: {name: files, path: somewhere}\n")
    config = config_of("data=plain.yaml")
    assert (config.model.d_model, config.data.vocab_size, config.train.batch_tokens) == (
        128,
        4000,
        1500,
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("  contrasts:\n    - {arm: A, against: Bb}", "line 5: A contrast names 'Bb'"),
        ("  contrasts:\n    - {arm: A}", "line 5: A contrast needs"),
        ("  contrasts:\n    - {name: x, weights: {A: 1, B: 1}}", "line 5: The weights of 'x'"),
        (
            "  contrasts:\n    - {arm: A, versus: B}",
            "line 5: study.contrasts has no setting 'versus'",
        ),
        ("  contrast: []", "line 5: There is no setting 'study.contrast'. Did you mean"),
        ("  measure: blue", "line 5: study.measure=blue is not valid. Did you mean 'bleu'"),
        ("  sections: [curve]", "line 5: study.sections=curve is not valid. Did you mean 'curves'"),
        ("    C:\n      model.dropuot: 0.1", "line 6: There is no setting 'model.dropuot'"),
        ("    C:\n      position: rpoe", "line 6: There is no position called 'rpoe'"),
        ("    C:\n      optim.lr: -1", "line 6: optim.lr=-1 is not valid"),
    ],
)
def test_a_mistake_in_a_study_names_its_line(lines, message):
    Path("s.yaml").write_text(f"study:\n  arms:\n    A: {{}}\n    B: {{position: rope}}\n{lines}\n")
    with pytest.raises(PoslabError) as caught:
        jobs("study=s.yaml")
    assert f"s.yaml, {message}" in str(caught.value)


def test_a_callers_own_hydra_is_left_alone(monkeypatch):
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store("schema", {"mine": 1})
    with hydra.initialize(version_base="1.3"):
        assert jobs("seed=3")[0].config.seed == 3
        assert hydra.compose("schema") == {"mine": 1}


@pytest.mark.parametrize(
    ("file", "override", "key", "value"),
    [
        ("model: {d_model: 32, dropout: 0.3}", "model=base", "model.d_model", 512),
        ("model: {d_model: 32, dropout: 0.3}", "model=base", "model.dropout", 0.3),
        ("model: {d_model: 32}", "model=base model.d_model=64", "model.d_model", 64),
        ("scaling: {exponent: 0.25}", "scaling=none", "scaling.exponent", 0),
        ("optim: {name: adam}", "recipe=fast", "optim.name", "muon"),
        ("data: {name: files, source: fr}", "data=multi30k", "data.source", "en"),
        ("data: {vocab_size: 500}", "data=multi30k", "data.vocab_size", 500),
    ],
)
def test_the_command_line_wins_over_a_file(file, override, key, value):
    Path("my.yaml").write_text(file)
    assert jobs("experiment=my.yaml", *override.split())[0].config.identity()[key] == value


def test_swept_sizes_win_over_a_studys_own():
    Path("s.yaml").write_text("model: {d_model: 16}\nstudy: {arms: {A: {}}}")
    found = jobs("study=s.yaml", "model=tiny,small,base")
    assert [job.config.model.d_model for job in found] == [64, 128, 512]
