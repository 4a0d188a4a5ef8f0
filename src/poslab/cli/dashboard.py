"""`poslab dashboard`."""

import argparse
import os

from poslab.config import WandbConfig
from poslab.errors import PoslabError, explain
from poslab.tracking.wandb_run import project_name, require_login
from poslab.tracking.workspace import LAYOUT, build_workspace


def run(arguments: argparse.Namespace) -> int:
    project = project_name(WandbConfig(project=arguments.project))
    if arguments.dry_run:
        print(f"Project {project}. Training runs, grouped by study, corpus and arm.")
        for name, panels in LAYOUT.items():
            print(f"\n{name}", *(f"  {p.title} ({p.kind}: {p.key})" for p in panels), sep="\n")
        return 0
    require_login("To see the layout without one, add --dry-run.")
    import wandb

    try:
        entity = arguments.entity or os.environ.get("WANDB_ENTITY") or wandb.Api().default_entity
        print(build_workspace(str(entity), project, arguments.study).save().url)
    except Exception as error:  # W&B's clients share no base class
        raise PoslabError(
            f"W&B did not save the workspace ({explain(error)}). Check the login, and that the "
            f"project '{project}' exists: `poslab sync DIR` uploads offline runs."
        ) from error
    return 0
