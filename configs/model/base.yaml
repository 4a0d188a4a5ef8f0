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
