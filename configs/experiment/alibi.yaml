# @package _global_
defaults:
  - override /position: alibi
  - override /scaling: sqrt_d
