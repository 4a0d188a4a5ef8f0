import json
import subprocess
from pathlib import Path

import pytest
import wandb_workspaces.workspaces as ws

from poslab.tracking.workspace import LAYOUT, LENGTH_CHART_COLUMNS, build_workspace
from support import TINY, leet

PANELS = [panel for panels in LAYOUT.values() for panel in panels]


def test_a_real_run_logs_every_key_that_a_panel_names(cli):
    cli("train", *TINY, "wandb.mode=offline", "run_dir=run")
    curves = leet("summary", "run")["history_keys"]
    (run,) = leet("runs", "run", "--summary-keys", "test/bleu")["runs"]
    (media,) = Path("run").rglob("files/media")
    for panel in PANELS:
        if panel.kind in ("curve", "bars"):
            assert panel.key in (curves if panel.kind == "curve" else run["summary"])
        else:
            (file,) = media.glob(f"*/{panel.key}_[0-9]*")
            if panel.kind == "lengths":
                assert set(LENGTH_CHART_COLUMNS.values()) < set(
                    json.loads(file.read_text())["columns"]
                )


def test_the_workspace_that_would_be_sent_has_every_panel():
    sent = build_workspace("team", "poslab", "row_e")._to_model().model_dump_json()
    assert [panel.key for panel in PANELS if f'{panel.key}"' not in sent] == []
    assert '"value":"row_e"' in sent


@pytest.mark.parametrize("command", [["dashboard"], ["sync", "."]])
def test_without_a_login_it_says_what_to_do(cli, command):
    Path("wandb/offline-run-1").mkdir(parents=True)
    done = cli(*command)
    assert done.code == 1
    assert "wandb login" in done.err
    assert cli(*command, "--dry-run").code == 0


def test_dry_run_prints_the_layout(cli):
    printed = cli("dashboard", "--dry-run").out
    assert all(panel.key in printed for panel in PANELS)


def test_a_refusal_by_the_server_is_one_line(cli, monkeypatch):
    def refuse(workspace):
        raise RuntimeError(f"no project {workspace.entity}/{workspace.project}")

    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setattr(ws.Workspace, "save", refuse)
    assert "no project team/mine" in cli("dashboard", "--entity", "team", "--project", "mine").err


def test_a_report_becomes_a_summary_run_and_one_command_uploads_it(cli, trained, monkeypatch):
    assert cli("report", trained, "--out", "out", "--wandb").code == 0
    assert leet("runs", "out")["runs"][0]["name"] == "builtin/report"
    (table,) = Path("out").rglob("quality_1*.table.json")
    assert json.loads(table.read_text())["data"][0][0] == "learned-sqrt_d"
    assert len(list(Path("out/wandb").rglob("*.png"))) == len(list(Path("out/figures").iterdir()))

    someone_elses = Path("out/wandb/offline-run-20200101_000000-abc")
    someone_elses.mkdir()
    cli("report", trained, "--out", "out", "--wandb")
    assert len(list(Path("out").rglob("*.wandb"))) == 1
    someone_elses.rmdir()  # it is still there

    run, listings = subprocess.run, []

    def list_only(command, **options):
        listings.append(run([*command, "--dry-run"], capture_output=True, text=True, **options))
        return listings[-1]

    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setattr(subprocess, "run", list_only)
    assert cli("sync", ".").code == 0
    assert "offline-run-" in listings[0].stdout + listings[0].stderr
