# @package _global_
model:
  d_model: 512
  heads: 8
  feed_forward: 2048
  encoder_layers: 6
  decoder_layers: 6
  dropout: 0.1
optim:
  lr: 0.0007
# The paper's warm-up, at any budget. With a short one this model learns to ignore its source:
# see study/published/base_warm_up.yaml.
lookup:
  warmup_steps: 4000
  warmup_share: null
