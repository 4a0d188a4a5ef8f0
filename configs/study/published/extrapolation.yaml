# @package _global_
# Main comparison: learned against sinusoidal, in BLEU on all pairs past the limit.
defaults:
  - override /data: multi30k
  - override /recipe: fast
output_dir: runs/published
study:
  name: extrapolation
  margin: 0.5
length:
  limit: 20
train:
  max_steps: 1500
hydra:
  sweeper:
    params:
      seed: 1,2,3
      experiment: uncapped,sinusoidal,learned,no_positions,rope,alibi,shaw,t5,shape
