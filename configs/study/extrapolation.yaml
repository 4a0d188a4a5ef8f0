# @package _global_
defaults:
  - override /recipe: fast
study:
  name: extrapolation
  margin: 0.5
length:
  limit: 20
hydra:
  sweeper:
    params:
      experiment: uncapped,sinusoidal,learned,no_positions,rope,alibi,shaw,t5,shape
      seed: 1,2,3
