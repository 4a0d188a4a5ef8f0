# @package _global_
defaults:
  - override /model: small
data:
  name: multi30k
  vocab_size: 4000
train:
  max_steps: 3000
  batch_tokens: 1500
  validate_every: 500
