# @package _global_
defaults:
  - override /position: learned
  - override /scaling: sqrt_d
