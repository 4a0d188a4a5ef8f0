"""Where a run reports its progress: the terminal and W&B."""
