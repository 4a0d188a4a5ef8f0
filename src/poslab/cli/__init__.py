"""The commands. This package is the only code that knows Hydra."""

from poslab.cli.entry import main

__all__ = ["main"]
