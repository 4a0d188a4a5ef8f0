# @package _global_
model:
  norm: pre
optim:
  name: muon
  warmup_share: 0.05
