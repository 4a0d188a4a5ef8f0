# @package _global_
# Main comparison: unit_tokens and small_sinusoids against the scaled arm, under Adam.
defaults:
  - override /data: multi30k
output_dir: runs/published
study:
  name: scaling
  margin: 0.5
train:
  max_steps: 1500
  validate_every: 250
hydra:
  sweeper:
    params:
      seed: 1,2,3
      optim.name: adam,muon
      experiment: sinusoidal,sinusoidal_unscaled,unit_tokens,small_sinusoids,xavier,xavier_unscaled
