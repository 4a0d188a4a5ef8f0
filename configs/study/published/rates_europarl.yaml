# @package _global_
# Each arm's best rate under the linear schedule, by the rule of rates.yaml. Sinusoids without √d
# hardly translate at any rate here, and least at the high ones.
defaults:
  - /short_runs
  - override /data: europarl
output_dir: runs/published
seed: 0 # no study with test scores uses it
train:
  max_steps: 3000
  validate_every: 1000
  validation_only: true
eval:
  diagnostics: false
study:
  name: rates
  question: Which learning rate suits each arm of row (E) on Europarl?
  arms:
    sinusoidal, rate 0.0015: {experiment: sinusoidal, optim.lr: 0.0015}
    sinusoidal, rate 0.003: {experiment: sinusoidal, optim.lr: 0.003}
    sinusoidal, rate 0.006: {experiment: sinusoidal, optim.lr: 0.006}
    learned, rate 0.0015: {experiment: learned, optim.lr: 0.0015}
    learned, rate 0.003: {experiment: learned, optim.lr: 0.003}
    learned, rate 0.006: {experiment: learned, optim.lr: 0.006}
    learned table × √d, rate 0.0015: {experiment: learned_matched, optim.lr: 0.0015}
    learned table × √d, rate 0.003: {experiment: learned_matched, optim.lr: 0.003}
    learned table × √d, rate 0.006: {experiment: learned_matched, optim.lr: 0.006}
    sinusoidal without √d, rate 0.0015: {experiment: sinusoidal_unscaled, optim.lr: 0.0015}
    sinusoidal without √d, rate 0.003: {experiment: sinusoidal_unscaled, optim.lr: 0.003}
    sinusoidal without √d, rate 0.006: {experiment: sinusoidal_unscaled, optim.lr: 0.006}
    sinusoidal without √d, rate 0.012: {experiment: sinusoidal_unscaled, optim.lr: 0.012}
    learned without √d, rate 0.0015: {experiment: learned_unscaled, optim.lr: 0.0015}
    learned without √d, rate 0.003: {experiment: learned_unscaled, optim.lr: 0.003}
    learned without √d, rate 0.006: {experiment: learned_unscaled, optim.lr: 0.006}
    learned without √d, rate 0.012: {experiment: learned_unscaled, optim.lr: 0.012}
