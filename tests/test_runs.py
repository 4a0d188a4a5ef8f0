"""Stored formats. The folders in fixtures/ were written by a release and must never be edited."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import poslab
from experiments.export_results import export_runs, factored, thinned
from poslab.store import files as storage
from poslab.store import tensors as tensor_file
from poslab.store.folder import RunFolder
from support import ROOT, results_of

RELEASES = sorted((ROOT / "tests/fixtures").glob("format-*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request):
    return Path(shutil.copytree(request.param, "stored"))


def test_the_current_format_has_a_fixture():
    assert RELEASES[-1].name == f"format-{storage.FORMAT_VERSION}"


def test_a_stored_run_opens_and_scores_the_same(stored):
    run = poslab.load_run(stored / "finished")
    hypotheses = (stored / "finished/hypotheses/test.txt").read_text("utf-8").splitlines()
    assert run.translate([source for source, _ in run.folder.pairs("test")]) == hypotheses
    assert run.evaluate()["test"]["test"]["bleu"] == pytest.approx(
        run.results["test"]["test"]["bleu"]
    )


def test_a_stored_run_resumes_and_is_reported_on(stored, cli):
    folder = stored / "interrupted"
    done = cli("train", f"experiment={folder / 'config.yaml'}", f"run_dir={folder}")
    assert "resuming after step" in done.err
    # Another processor rounds differently, so the result is close and not identical.
    expected = results_of(stored / "finished")["validation"]["loss"]
    assert results_of(folder)["validation"]["loss"] == pytest.approx(expected, rel=0.01)
    assert cli("report", stored / "finished", "--out", "report").code == 0
    (arm,) = json.loads(Path("report/summary.json").read_text())["arms"].values()
    assert arm["bleu"] == pytest.approx(results_of(stored / "finished")["test"]["test"]["bleu"])


def test_a_stored_run_with_a_users_own_scheme(cli, monkeypatch):
    stored = Path(shutil.copytree(RELEASES[0], "stored"))
    folder = stored / "own_scheme"
    assert cli("report", folder).code == 0  # from the results alone
    assert "PYTHONPATH" in cli("translate", folder).err
    monkeypatch.syspath_prepend(stored.resolve())
    sources, _, hypotheses = zip(*poslab.load_run(folder).folder.texts("test"), strict=True)
    assert poslab.load_run(folder).translate(sources) == list(hypotheses)
    assert (
        "already finished"
        in cli("train", f"experiment={folder / 'config.yaml'}", f"run_dir={folder}").out
    )
    del sys.modules["stored_scheme"]


def test_results_are_passed_on_whole(stored):
    assert poslab.load_run(stored / "finished").results == results_of(stored / "finished")


def test_a_run_stores_the_commit_of_its_code(trained):
    if not (ROOT / ".git").exists():
        pytest.skip("not a checkout")
    head = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    assert results_of(trained)["versions"]["commit"].removesuffix("-edited") == head


@pytest.mark.parametrize("name", ["results.json", "config.yaml"])
def test_a_newer_format_is_refused(trained, cli, name):
    path = trained / name
    path.write_text(
        path.read_text()
        .replace(f'version": {storage.FORMAT_VERSION},', 'version": 99,')
        .replace(f"version: {storage.FORMAT_VERSION}\n", "version: 99\n")
    )
    assert f"{path} has format version 99" in cli("report", trained).err


def test_a_newer_checkpoint_is_refused_and_kept(stored, cli, monkeypatch):
    folder = stored / "interrupted"
    path = max(folder.glob("checkpoints/step-*"))
    content = tensor_file.load_tensors(path)
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "FORMAT_VERSION", 99)
        tensor_file.save_tensors(path, *content)
    assert (
        "Upgrade poslab"
        in cli("train", f"experiment={folder / 'config.yaml'}", f"run_dir={folder}").err
    )
    assert path.exists()


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("results.json", "report"),
        ("counts/test.npz", "report"),
        ("metrics.jsonl", "report"),
        ("config.yaml", "report"),
        ("model.safetensors", "translate"),
        ("tokenizer.model", "translate"),
    ],
)
def test_a_damaged_file_is_named(trained, cli, name, command):
    (trained / name).write_bytes(b"{oops\n")
    done = cli(command, trained)
    assert done.code == 1
    assert str(trained / name) in done.err


def test_an_export_has_no_weights_text_or_paths_and_gives_the_same_report(trained):
    config = trained / "config.yaml"
    config.write_text(config.read_text().replace("cache_dir: null", "cache_dir: /private"))
    subprocess.run([sys.executable, ROOT / "experiments/export_results.py", ".", "out"], check=True)
    files = {path.name for path in Path("out", trained.name).rglob("*.*")}
    assert files == {
        "config.yaml",
        "results.json",
        "metrics.jsonl",
        "diagnostics.npz",
        "scheme.json",
        "test.npz",
        "val.npz",
    }
    assert "private" not in Path("out", trained.name, "config.yaml").read_text()
    assert poslab.compare("out").summary == poslab.compare(trained).summary


def test_an_export_has_the_later_evaluations(trained, cli):
    assert cli("evaluate", trained, "eval.beam=2", "--name", "narrow").code == 0
    export_runs(trained, Path("out"))
    original, copy = (path / "evaluations/narrow" for path in (trained, Path("out")))
    assert poslab.compare(copy).summary == poslab.compare(original).summary
    assert not list(copy.rglob("*.txt"))


def test_a_small_export_keeps_the_scores_and_is_the_same_when_repeated(trained):
    waiting = shutil.copytree(trained, "runs/waiting")
    Path(waiting, "results.json").unlink()
    shutil.copytree(trained, "runs/done")
    export_runs(Path("runs"), Path("once"), small=True)
    export_runs(Path("once"), Path("twice"), small=True)
    once, twice = (
        {path.relative_to(top): path.read_bytes() for path in Path(top).rglob("*.*")}
        for top in ("once", "twice")
    )
    assert once == twice and {path.parts[0] for path in once} == {"done"}
    (small,), (whole,) = (poslab.compare(p).summary["arms"].values() for p in ("once", trained))
    assert whole.keys() - small.keys() == {"chrf", "chrf_std", "loss", "loss_std"}
    assert small.items() < whole.items()


def test_a_small_export_leaves_out_arrays_that_no_report_reads():
    first = ROOT / "experiments/results/extrapolation/multi30k/rope-sqrt_d/seed1"
    for seed in ("seed1", "seed2"):
        run = shutil.copytree(first.with_name(seed), Path("runs", seed))
        RunFolder(run).write_arrays("attention", {"cross": np.eye(3)})
        RunFolder(run).write_counts("joined2", {"bleu": np.eye(10)})
    export_runs(Path("runs"), Path("out"), small=True)
    assert list(Path("out").rglob("attention.npz")) == [Path("out/seed1/attention.npz")]
    assert not list(Path("out").rglob("joined*"))
    whole, small = (poslab.compare(top).summary for top in ("runs", "out"))
    assert small["joined"] == whole["joined"]


def test_a_small_export_keeps_the_position_tables_of_an_arms_last_budget():
    study = ROOT / "experiments/results/convergence/europarl"
    kept = ["learned-none,train.max_steps=24000", "learned-sqrt_d,train.max_steps=48000"]
    for arm in (*kept, "learned-sqrt_d,train.max_steps=24000"):
        run = shutil.copytree(study / arm / "seed1", Path("runs", arm, "seed1"))
        RunFolder(run).write_arrays("diagnostics", {"position_table": np.eye(3)})
    shutil.copy(study / "study.json", "runs")
    export_runs(Path("runs"), Path("out"), small=True)
    assert sorted(path.parts[1] for path in Path("out").rglob("diagnostics.npz")) == kept


@pytest.mark.parametrize("largest", [1, 128, 4000, 10**6])
@pytest.mark.parametrize("keys", [["bleu"], ["bleu", "bleu_at_0.6"]])
def test_factored_counts_are_read_back_exactly(keys, largest):
    draw = np.random.default_rng(0).integers
    counts = {key: draw(0, largest + 1, (200, 10), np.int32) for key in [*keys, "other"]}
    run = RunFolder(Path("run"))
    run.write_counts("test", factored(counts))
    np.testing.assert_equal(run.counts("test"), counts)
    assert {array.dtype for array in run.counts("test").values()} == {np.dtype(np.int32)}
    assert ("bleu" in factored(counts)) == (largest == 10**6)


def test_a_thinned_curve_keeps_its_ends_its_peak_rate_and_every_validation():
    records = [{"step": n, "train/lr": min(n, 750)} for n in range(0, 3051, 50)]
    records.insert(25, {"step": 1250, "val/loss": 2.0})
    steps = [record["step"] for record in thinned(records, 3050, 50)]
    assert steps == sorted([*range(0, 3001, 100), 750, 1250, 3050])


def test_damage_inside_an_exported_array_is_named(trained, cli):
    export_runs(trained, Path("out"))
    path = Path("out/counts/test.npz")
    content = path.read_bytes()
    path.write_bytes(content[:60] + b"\xff" * 40 + content[100:])
    done = cli("report", "out")
    assert done.code == 1
    assert f"{path} is damaged" in done.err


def test_an_export_keeps_the_studys_definition():
    source = ROOT / "experiments/results/cooldown_rates"
    export_runs(source, Path("out"))
    assert (
        poslab.compare("out/multi30k").study.definition
        == poslab.compare(source / "multi30k").study.definition
        is not None
    )


def test_a_stored_config_cannot_call_any_function(trained, cli):
    config = trained / "config.yaml"
    config.write_text(
        config.read_text().replace("poslab.model.positions.learned.Learned", "builtins.print")
    )
    assert "not a subclass of PositionScheme" in cli("translate", trained).err
