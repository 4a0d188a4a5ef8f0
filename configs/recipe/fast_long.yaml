# @package _global_
# The best score that one core reaches on Multi30k in half an hour.
defaults:
  - fast
model:
  dropout: 0.2
train:
  max_steps: 3900
  batch_tokens: 3000
  validate_every: 1300
