"""A report says only what its plan and its runs support. The results are made up."""

import json
import shlex
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import poslab
from made_up import LENGTHS, fake, fake_at
from poslab.report.figures import Styles
from poslab.report.statistics import Effect, estimate_effect, judge
from poslab.report.views import span
from poslab.store.folder import find_runs
from poslab.study.launch import claim, reports
from poslab.study.plan import make_plan
from support import config_of

STUDY = """
study:
  name: q
  question: Does RoPE beat sinusoids?
  margin: 0.5
  seeds: [1, 2, 3]
  arms:
    sinusoids: {position: sinusoidal}
    learned: {position: learned}
    RoPE: {position: rope}
  contrasts:
    - {arm: RoPE, against: sinusoids, main: true}
    - {arm: learned, against: sinusoids}
"""


def run(score, *overrides, study=STUDY, folder="runs"):
    """`score` gets a job's config. It returns BLEU, "diverged", or None for an unfinished run."""
    Path("q.yaml").write_text(study)
    plan = make_plan(["study=q.yaml", *overrides, f"run_dir={folder}"], multirun=True)
    for job in claim(plan):
        if job.status() == "unfinished" and (bleu := score(job.config)) == "diverged":
            job.folder.write_failure("diverged", "The loss is not finite.", "")
        elif job.status() == "unfinished" and bleu is not None:
            fake_at(job.folder, job.config, bleu)
    return reports(plan)[Path(folder)]


def rope_gets(*by_seed, others=30):
    return lambda c: by_seed[c.seed - 1] if c.position["name"] == "rope" else others + c.seed / 10


@pytest.mark.parametrize(
    ("scores", "why"),
    [
        (["diverged"] * 3, "3 of 3 seeds of “RoPE” diverged (seeds 1, 2, 3)"),
        ([None] * 3, "there is no finished run of “RoPE”"),
        ([0.1, 0, 0.2], "3 of 3 seeds of “RoPE” did not learn (seeds 1, 2, 3)"),
    ],
)
def test_no_other_contrast_stands_in_for_the_main_one(scores, why):
    report = run(rope_gets(*scores))
    assert (report.summary["answer"], report.summary["main_effect"]) == (f"No answer: {why}.", None)
    assert why in report.write("out").read_text()


@pytest.mark.parametrize(("failed", "seeds"), [(0.2, 3), (9, 3), ("diverged", 2)])
def test_a_seed_that_did_not_learn_is_named_and_kept(failed, seeds):
    summary = run(rope_gets(69.7, failed, 71)).summary
    assert summary["answer"].startswith("No verdict: 1 of 3 seeds of “RoPE” di")
    assert "(seed 2)" in summary["answer"]
    main = summary["main_effect"]
    assert (main["seeds"], main["verdict"], main["seeds_needed"]) == (seeds, None, None)


def test_arms_that_both_fail_past_the_limit_are_not_equivalent():
    report = run(
        lambda _: [50, 50, 0, 0, 0], "length.limit=20", study=STUDY + "  main_on: past_limit"
    )
    assert report.summary["answer"].startswith("No verdict: no arm scores on these pairs.")


@pytest.mark.parametrize(("seeds", "shown"), [("1", "−2.00"), ("1,2", "−2.00 (−2.00 to −2.00)")])
def test_the_effect_at_the_papers_penalty_stands_beside_the_chosen_ones(seeds, shown):
    run(lambda c: 35 if c.position["name"] == "rope" else 30, f"seed={seeds}")
    for folder in find_runs([Path("runs")]):
        counts = folder.counts("test")
        papers = counts["bleu"].copy()
        papers[:, 2:6] = 280 if folder.config().position["name"] == "rope" else 300
        folder.write_counts("test", counts | {"bleu_at_0.6": papers})
    report = poslab.compare("runs")
    main = report.summary["main_effect"]
    assert (main["estimate"], main["at_penalty_0.6"]["estimate"]) == pytest.approx((5, -2))
    assert f">{shown}<" in report.write("out").read_text()


def test_runs_that_learned_nothing_are_not_equivalent():
    assert [e["verdict"] for e in run(lambda _: 0).summary["effects"]] == [None, None]


@pytest.mark.parametrize(
    ("later", "said"),
    [
        ("study.margin=40", "in BLEU with a margin of 40. Equivalent"),
        ("study.measure=loss", "in loss with a margin of 0.02. Inconclusive"),
    ],
)
def test_the_plan_that_preceded_the_results_stays(later, said):
    first = run(rope_gets(28, 33, 31)).summary
    stored = json.loads(Path("runs/study.json").read_text())
    again = run(rope_gets(), later).summary
    assert first["answer"].startswith("Inconclusive")
    assert (again["answer"], again["effects"]) == (first["answer"], first["effects"])
    assert again["warnings"][0].startswith(f"A later view, not the planned one, {said}")
    assert json.loads(Path("runs/study.json").read_text()) | {"command": 0} == stored | {
        "command": 0
    }


def test_a_reports_options_change_its_tables_and_not_its_answer():
    planned = run(rope_gets(28, 33, 31)).summary
    later = poslab.compare("runs", margin=40).summary
    assert (later["answer"], later["main_effect"]) == (planned["answer"], planned["main_effect"])
    assert [(e["verdict"], e["planned"]) for e in later["effects"]] == [("equivalent", False)] * 2


def test_a_plan_may_change_until_there_are_results():
    with pytest.raises(poslab.PoslabError, match="no finished run"):
        run(lambda _: None)
    assert run(rope_gets(28, 33, 31), "study.margin=40").summary["margin"] == 40


def test_seeds_from_two_machines_are_one_study():
    for folder, seeds in (("here", "seed=1"), ("there", "seed=2,3")):
        run(rope_gets(35, 35.2, 35.1), seeds, folder=folder)
    summary = poslab.compare(["here", "there"]).summary
    assert (summary["question"], summary["warnings"]) == ("Does RoPE beat sinusoids?", [])
    assert (summary["main_effect"]["seeds"], summary["main_effect"]["planned"]) == (3, True)


LADDER = STUDY.replace("learned}", "learned, train.max_steps: [1000]}") + (
    "  levels: {train.max_steps: [1000, 2000, 4000], model: [small, tiny]}\n"
)


def closing_gap(config):
    steps, size = config.train.max_steps, config.model.d_model / 64
    gap = 4000 / steps * size * (config.position["name"] == "rope")
    return 30 + steps / 1000 + config.seed / 10 - gap


def test_levels_are_paired_and_the_largest_answers():
    report = run(closing_gap, study=LADDER)
    summary = report.summary
    main = [
        (*e["level"].values(), round(e["estimate"], 6)) for e in summary["effects"] if e["main"]
    ]
    assert main == [
        (model, steps, -4000 / steps * size)
        for model, size in (("tiny", 1), ("small", 2))
        for steps in (1000, 2000, 4000)
    ]
    assert summary["main_effect"]["level"] == {"model": "small", "train.max_steps": 4000}
    assert "2.0 BLEU below “sinusoids” at model small, 4,000 steps" in summary["answer"]
    assert summary["absent_runs"] == []
    moved = summary["last_doubling"]
    assert (moved["effect"], moved["scores"]) == (
        pytest.approx(2),
        pytest.approx({"RoPE": 4, "sinusoids": 2}),
    )
    lines = [
        line for line in report.answer.picture.figure.axes[0].lines if "model" in line.get_label()
    ]
    assert [line.get_ydata() for line in lines] == [
        pytest.approx([-4, -2, -1]),
        pytest.approx([-8, -4, -2]),
    ]
    further = make_plan(shlex.split(moved["next"])[2:], multirun=True)
    waiting = (job.config for job in further.jobs if job.status() != "finished")
    assert {c.train.max_steps for c in waiting if c.position["name"] == "rope"} == {8000}


def test_the_last_doubling_takes_arms_and_effect_from_the_same_seeds():
    def score(config):
        if config.seed == 3 and config.position["name"] == "sinusoidal":
            return None
        return closing_gap(config) + 9 * (config.seed == 3 and config.train.max_steps == 4000)

    moved = run(score, "model=small", study=LADDER).summary["last_doubling"]
    assert moved["scores"] | {"effect": moved["effect"]} == pytest.approx(
        {"RoPE": 4, "sinusoids": 2, "effect": 2}
    )


@pytest.mark.parametrize("sweep", [[], ["position=rope", "model.dropout=0,0.1"]])
def test_a_rate_may_follow_the_budget_and_the_last_doubling_says_when_it_did(sweep):
    study = STUDY + (
        "  levels: {train.max_steps: [1000, 2000]}\n"
        "lookup: {at_1000: 0.004}\n"
        "optim: {lr: '${oc.select:lookup.at_${train.max_steps},0.002}'}\n"
    )
    report = run(closing_gap, *sweep, study=study)
    assert report.summary["last_doubling"]["also_changed"] == ["optim.lr (0.004 against 0.002)"]
    assert "also differ in optim.lr (0.004 against 0.002)." in report.console()
    longer = run(closing_gap, *sweep, "train.max_steps=1000,2000,4000", study=study)
    assert "also_changed" not in longer.summary["last_doubling"]


def test_a_lower_level_is_no_answer():
    summary = run(
        lambda c: closing_gap(c) if c.train.max_steps < 4000 else None, study=LADDER
    ).summary
    assert summary["main_effect"] is None
    assert summary["answer"].startswith("No answer: there is no finished run of “RoPE” or")
    assert "At a lower level: Different" in summary["answer"]


def test_false_verdicts_stay_at_five_percent():
    """Three seeds. Effects of 0 may not be different, nor those at the margin equivalent."""
    rng, margin, trials = np.random.default_rng(0), 0.5, 1500

    def is_false(truth, spread, family):
        by_seed = truth + rng.normal(0, spread, 3)
        effect = Effect("", 3, by_seed.mean(), by_seed.var(ddof=1), sentences=500, family=family)
        return effect.verdict_at(margin) == ("equivalent" if truth else "different")

    families = {
        "main, no effect": [(0, 2)],
        "main, at the margin": [(margin, 0.05)],
        "others": [(0, 2), (0, 2), (margin, 0.05), (-margin, 0.05), (margin, 0.05)],
    }
    for name, truths in families.items():
        false = [any([is_false(*t, len(truths)) for t in truths]) for _ in range(trials)]  # noqa: C419
        assert 0.03 < np.mean(false) < 0.05 + 2 * (0.05 * 0.95 / trials) ** 0.5, name


def test_every_printed_interval_agrees_with_its_verdict():
    rng, seen = np.random.default_rng(1), set()
    for _ in range(150):
        by_seed = rng.normal(rng.normal(0, 0.4), rng.uniform(0.01, 0.2), 4)
        effect = estimate_effect("", by_seed, by_seed[:, None] + rng.normal(0, 0.03, 50), 500)
        effect = judge(Effect(**vars(effect) | {"family": int(rng.integers(1, 6))}), 0.5)
        (low, high), inner = (
            [float(end) for end in span(effect, level, 1, 0.5).replace("−", "-").split(" to ")]
            for level in (0.95, 0.9)
        )
        within, apart = max(map(abs, inner)) < 0.5, low * high > 0
        assert effect.verdict == (
            "equivalent" if within else "different" if apart else "inconclusive"
        )
        assert (effect.p_value() < 0.05) == apart
        seen.add(effect.verdict)
    assert len(seen) == 3


def test_the_console_has_the_main_contrast_first_and_names_the_pairs():
    study = STUDY + "  main_on: past_limit\n"
    scores = {"rope": [100] * 5, "sinusoidal": [100, 100, 0, 0, 0], "learned": [100, 100, 0, 0, 0]}
    wobble = lambda c: [abs(s - (c.seed == 1)) for s in scores[c.position["name"]]]  # noqa: E731
    report = run(wobble, "length.limit=20", study=study)
    rows = [line for line in report.console().splitlines() if " − " in line]
    assert "(main)" in rows[0] and "past the limit" in rows[0] and "to +100.00" in rows[0]
    assert [("the limit" in row or "test sets" in row) for row in rows] == [True] * 6


def test_only_what_is_true_of_this_corpus_is_said():
    fake("a", 30, **{"data.name": "files"})
    page = poslab.compare("runs").write("out").read_text()
    assert "Paper" not in page and "en to de" not in page


def test_long_outputs_decide_the_buckets():
    folder = poslab.load_run(fake("a", 30))
    fake_at(folder.folder, folder.config, 30, sources=np.full(len(LENGTHS), 5))
    by_length = poslab.compare("runs").summary["by_length"]
    assert (by_length["length_of"], by_length["buckets"]) == (
        "reference",
        ["10", "20", "25", "30", "40"],
    )


def test_a_report_replaces_all_that_it_wrote_and_nothing_else():
    Path("paper/figures").mkdir(parents=True)
    for name in ("report.md", "figures/mine.pdf"):
        Path("paper", name).write_text("mine")
    (
        fake("a", 30),
        fake("b", 31, "position=rope"),
        fake("c", 30, seed=2),
        fake("d", 31, "position=rope", seed=2),
    )
    with pytest.raises(poslab.PoslabError, match=r"did not write.*: report\.md\. Move"):
        poslab.compare("runs").write("paper")
    assert sorted(p.name for p in Path("paper").rglob("*.*")) == ["mine.pdf", "report.md"]
    Path("paper/report.md").unlink()
    poslab.compare("runs").write("paper")
    assert Path("paper/figures/effects.pdf").exists()
    shutil.copytree("paper", "released", ignore=shutil.ignore_patterns(".*"))
    for out in ("paper", "released"):
        poslab.compare("runs/a").write(out)
        assert not Path(out, "figures/effects.pdf").exists()
        assert not Path(out, "tables/quality_3.tex").exists()
        assert Path(out, "figures/mine.pdf").read_text() == "mine"
    # Without a list, nothing tells an edited file from one of ours.
    assert len(list(Path("released").glob("earlier-report-*/figures/effects.pdf"))) == 1


def test_labels_that_the_font_lacks_cost_one_line():
    report = run(rope_gets(31, 32, 33), study=STUDY.replace("RoPE", "回転位置"))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        report.write("out")
    (line,) = report.warnings
    assert "stands for 回転位置" in line


def test_twenty_arms_have_twenty_colours():
    arms = list(map(str, range(20)))
    assert len({Styles(arms).of(arm)["color"] for arm in arms}) == 20


def test_a_tuning_sweep_names_each_arms_best_value():
    for scheme, scores in {"sinusoidal": (20, 30, 25), "rope": (20, 30, 35)}.items():
        for rate, bleu in zip((0.001, 0.002, 0.004), scores, strict=True):
            fake(
                f"{scheme}{rate}",
                bleu,
                f"position={scheme}",
                f"optim.lr={rate}",
                "train.validation_only=true",
            )
    assert poslab.compare("runs").summary["best"]["optim.lr"] == {
        "sinusoidal": {"value": 0.002, "at_edge": False},
        "RoPE": {"value": 0.004, "at_edge": True},
    }


def test_the_main_contrast_is_tested_alone():
    study = STUDY + "    - {arm: RoPE, against: learned}\n"
    effects = run(rope_gets(28, 33, 31), study=study).section("quality").summary["effects"]
    assert [(e["main"], e["family"]) for e in effects] == [(True, 1), (False, 2), (False, 2)]


def test_the_report_says_what_the_cap_cut():
    assert config_of().eval.max_length_extra == "auto"
    file = fake("a", 30) / "results.json"
    results = json.loads(file.read_text())
    results["test"]["test"]["cut_references"] = 3
    file.write_text(json.dumps(results))
    report = poslab.compare("runs")
    assert "“sinusoidal” that the cap on their length cut: 40." in str(
        report.section("overview").blocks
    )
    assert "cuts 3 references short" in report.warnings[0]
    assert report.warnings[0].endswith("Raise eval.max_length_extra.")


@pytest.mark.parametrize(("source", "target"), [("en", "de"), ("de", "en")])
def test_the_papers_column_needs_the_papers_direction(source, target):
    fake("a", 30, "data=wmt14", f"data.source={source}", f"data.target={target}")
    assert ("Paper BLEU (dev)" in poslab.compare("runs").text("quality")) == (source == "en")
