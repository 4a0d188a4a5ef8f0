# @package _global_
# Main comparison: each base against 10,000.
defaults:
  - override /data: multi30k
  - override /recipe: fast
output_dir: runs/published
study:
  name: wavelength
  margin: 0.5
train:
  max_steps: 1500
hydra:
  sweeper:
    params:
      seed: 1,2,3
      position.base: 10,100,1000,10000,1000000
