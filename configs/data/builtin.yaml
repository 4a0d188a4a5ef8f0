# @package _global_
defaults:
  - override /model: tiny
data:
  name: builtin
  vocab_size: 2000
train:
  max_steps: 1000
  batch_tokens: 800
  validate_every: 125
