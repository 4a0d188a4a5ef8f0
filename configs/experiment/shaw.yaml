# @package _global_
defaults:
  - override /position: shaw
  - override /scaling: sqrt_d
