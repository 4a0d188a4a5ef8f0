"""Real offline runs, read back with W&B's own reader."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import wandb

from poslab.config import WandbConfig
from poslab.tracking.wandb_run import choose_mode
from poslab.training.learner import Learner
from support import TINY, results_of, untimed_metrics

OFFLINE = [*TINY, "wandb.mode=auto", "eval.diagnostics=false"]


def leet(command, folder, *options):
    (path,) = Path(folder).rglob("*.wandb")
    arguments = [sys.executable, "-m", "wandb", "leet", command, path, *options]
    return json.loads(subprocess.check_output(arguments))


def test_a_run_logs_its_config_curves_scores_and_samples(cli):
    done = cli("train", *OFFLINE, "eval.diagnostics=true", "study.name=mine", "run_dir=my run")
    assert "wandb sync 'my run/wandb/offline-run-" in done.err
    print(
        leet("summary", "my run"),
        leet("runs", "my run"),
        leet("history", "my run", "--keys", "step,train/loss"),
    )
    assert 0


def test_the_mode_follows_the_login(monkeypatch, tmp_path):
    assert choose_mode(WandbConfig()) == choose_mode(WandbConfig(mode="online")) == "offline"
    (tmp_path / "netrc").write_text("machine 127.0.0.1:1\n  login user\n  password made-up\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert choose_mode(WandbConfig()) == "online"
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert choose_mode(WandbConfig()) == "disabled"
    assert choose_mode(WandbConfig(mode="offline")) == "offline"


@pytest.mark.parametrize(
    ("owner", "name"), [(wandb, "init"), (wandb.Run, "log"), (wandb.Run, "finish")]
)
def test_a_failure_costs_one_warning(cli, monkeypatch, owner, name):
    def broken(*arguments, **keywords):
        raise ConnectionError("gone")

    monkeypatch.setattr(owner, name, broken)
    done = cli("train", *OFFLINE, "run_dir=run")
    assert done.code == 0
    assert done.err.count("warning: W&B") == 1
    assert untimed_metrics("run")[-1]["step"] == 12


def test_an_unreachable_server_means_offline(cli, monkeypatch):
    init = wandb.init

    def only_offline(**settings):
        if settings["mode"] == "online":
            raise wandb.errors.CommError("timed out")
        return init(**settings)

    monkeypatch.setattr(wandb, "init", only_offline)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    done = cli("train", *OFFLINE, "run_dir=run")
    assert "Logging offline" in done.err
    assert "wandb sync" in done.err
