"""Analysis scripts, checks and benchmarks. Run them from the top of the repository."""
