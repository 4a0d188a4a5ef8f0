"""The saved W&B workspace: which panels it has, and which logged keys they show."""

from typing import Any, Literal, NamedTuple

NAME = "poslab"


class Panel(NamedTuple):
    kind: Literal["curve", "bars", "lengths", "table", "images"]
    key: str
    title: str


LAYOUT = {
    "Quality": [
        Panel("curve", "val/bleu", "Validation BLEU"),
        Panel("bars", "test/bleu", "Test BLEU, all sets pooled"),
        Panel("lengths", "bleu_by_length", "BLEU by length"),
        Panel("table", "samples", "Sample translations"),
    ],
    "Loss": [
        Panel("curve", "train/loss", "Training loss"),
        Panel("curve", "val/loss", "Validation loss"),
        Panel("curve", "train/lr", "Learning rate"),
    ],
    "Embeddings": [
        Panel("curve", "embedding/token_norm", "Norm of the scaled token vectors"),
        Panel("curve", "embedding/position_norm", "Norm of the position vectors"),
        Panel("curve", "embedding/norm_ratio", "Token norm / position norm"),
        Panel("images", "diagnostics/position_table", "Position tables"),
        Panel("images", "diagnostics/attention", "Attention by offset"),
    ],
    "Speed": [Panel("curve", "train/tokens_per_second", "Target tokens per second")],
}
LENGTH_CHART_COLUMNS = {"x": "length", "y": "bleu"}


def build_workspace(entity: str, project: str, study: str | None) -> Any:
    """Runs are grouped by arm: a line is the mean over seeds, and its band their range."""
    import wandb_workspaces.workspaces as ws

    filters = [ws.Metric("JobType") == "train"]
    filters += [ws.Config("study.name") == study] if study else []
    return ws.Workspace(
        entity=entity,
        project=project,
        name=f"{NAME} {study}" if study else NAME,
        sections=[
            ws.Section(name=name, panels=[_build(panel) for panel in panels], is_open=True)
            for name, panels in LAYOUT.items()
        ],
        settings=ws.WorkspaceSettings(x_axis="step", max_runs=50),
        runset_settings=ws.RunsetSettings(filters=ws.And(*filters), groupby=[ws.Metric("Group")]),
    )


def _build(panel: Panel) -> Any:
    import wandb_workspaces.reports.v2 as wr

    over_seeds: dict[str, Any] = {"groupby_aggfunc": "mean", "groupby_rangefunc": "minmax"}
    if panel.kind == "curve":
        return wr.LinePlot(title=panel.title, x="step", y=[panel.key], **over_seeds)
    if panel.kind == "bars":
        return wr.BarPlot(title=panel.title, metrics=[wr.SummaryMetric(panel.key)], **over_seeds)
    if panel.kind == "table":
        return wr.WeavePanelSummaryTable(table_name=panel.key)
    if panel.kind == "images":
        return wr.MediaBrowser(title=panel.title, media_keys=[panel.key])
    return wr.CustomChart(
        query={"summaryTable": {"tableKey": panel.key}},
        chart_name="wandb/line/v0",
        chart_fields=LENGTH_CHART_COLUMNS,
        chart_strings={"title": panel.title},
    )
