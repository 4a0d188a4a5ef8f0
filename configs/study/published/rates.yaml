# @package _global_
# Each arm of row_e takes the rate that ends with the lowest validation perplexity here.
defaults:
  - override /data: multi30k
output_dir: runs/published
seed: 0 # row_e does not use it
study:
  name: rates
train:
  max_steps: 6000
  validation_only: true
eval:
  diagnostics: false
hydra:
  sweeper:
    params:
      optim.lr: 0.003,0.0015,0.006
      experiment: sinusoidal,learned,sinusoidal_unscaled,learned_unscaled
