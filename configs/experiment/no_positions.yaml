# @package _global_
defaults:
  - override /position: none
  - override /scaling: sqrt_d
