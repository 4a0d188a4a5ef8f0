# @package _global_
defaults:
  - override /position: t5
  - override /scaling: sqrt_d
