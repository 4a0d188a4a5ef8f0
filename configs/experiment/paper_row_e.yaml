# @package _global_
defaults:
  - paper_base
  - override /position: learned
