# @package _global_
defaults:
  - override /position: sinusoidal
  - override /scaling: none
variant: xavier
model:
  token_init: xavier
