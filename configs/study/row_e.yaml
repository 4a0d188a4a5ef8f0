# @package _global_
study:
  name: row_e
  margin: 0.5
hydra:
  sweeper:
    params:
      position: sinusoidal,learned
      scaling: sqrt_d,none
      seed: 1,2,3
