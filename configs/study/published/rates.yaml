# @package _global_
# Each arm's best rate under the linear schedule: the one that ends with the lowest validation
# perplexity. An arm's grid grows by factors of 2 until that rate is inside it.
defaults:
  - /short_runs
  - override /data: multi30k
output_dir: runs/published
seed: 0 # no study with test scores uses it
train:
  max_steps: 6000
  validation_only: true
eval:
  diagnostics: false
study:
  name: rates
  question: Which learning rate suits each arm of row (E)?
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
    learned without √d, rate 0.0015: {experiment: learned_unscaled, optim.lr: 0.0015}
    learned without √d, rate 0.003: {experiment: learned_unscaled, optim.lr: 0.003}
    learned without √d, rate 0.006: {experiment: learned_unscaled, optim.lr: 0.006}
    learned without √d, rate 0.012: {experiment: learned_unscaled, optim.lr: 0.012}
