# @package _global_
# The best score that one core reaches on Multi30k in half an hour.
defaults:
  - fast
model:
  norm: post
  dropout: 0.2
optim:
  lr: 0.006
  muon_lr: 0.008
  weight_decay: 0.15
train:
  max_steps: 3900
  batch_tokens: 3000
  validate_every: 1300
eval:
  length_penalty: 1.5 # with 0.6 its outputs are too short
