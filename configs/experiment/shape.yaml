# @package _global_
defaults:
  - override /position: sinusoidal
  - override /scaling: sqrt_d
variant: shape
position:
  max_offset: 128
