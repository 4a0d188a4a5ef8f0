"""`poslab sync`: upload a whole study that was logged offline."""

import argparse
import subprocess
import sys
from pathlib import Path

from poslab.errors import PoslabError
from poslab.tracking.wandb_run import OFFLINE_RUNS, require_login


def run(arguments: argparse.Namespace) -> int:
    below = (
        Path(folder).expanduser().resolve().rglob(OFFLINE_RUNS) for folder in arguments.folders
    )
    found = sorted({str(path) for paths in below for path in paths})
    if not found:
        raise PoslabError(f"There is no offline W&B run below {', '.join(arguments.folders)}.")
    if arguments.dry_run:
        print("\n".join(found))
        return 0
    require_login("To list the runs without one, add --dry-run.")
    # W&B skips the runs that it has already uploaded.
    command = [sys.executable, "-m", "wandb", "sync", "--yes", *found]
    return subprocess.run(command, check=False).returncode
