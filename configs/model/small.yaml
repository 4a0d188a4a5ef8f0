# @package _global_
model:
  d_model: 128
  heads: 4
  feed_forward: 512
  encoder_layers: 3
  decoder_layers: 3
  dropout: 0.1
  # Branches that start small let a post-norm model take a higher rate.
  branch_init_gain: 0.3
optim:
  lr: 0.004
