# @package _global_
# The base model on the built-in corpus, at that corpus's own budget.
defaults:
  - override /model: base
output_dir: runs/published
train:
  validate_every: 250
  validation_only: true
eval:
  diagnostics: false
study:
  name: base_warm_up
  question: Does the base model learn with its own warm-up, where a short one fails?
  seeds: [1]
  arms:
    own warm-up: {optim.warmup_steps: 4000}
    short warm-up: {optim.warmup_steps: 250}
