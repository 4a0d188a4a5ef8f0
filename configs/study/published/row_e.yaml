# @package _global_
# Main comparison: learned against sinusoidal, both with √d, over eight seeds. Seeds 6 to 8 are
# for those two arms only: add `seed=6,7,8 experiment=sinusoidal,learned` in a second sweep.
defaults:
  - override /data: multi30k
output_dir: runs/published
study:
  name: row_e
  margin: 0.5
lookup: # each arm's best in rates.yaml
  sinusoidal: {sqrt_d: 0.003, none: 0.003}
  learned: {sqrt_d: 0.003, none: 0.006}
optim:
  lr: ${lookup.${position.name}.${scaling.name}}
train:
  max_steps: 6000
hydra:
  sweeper:
    params:
      seed: 1,2,3,4,5
      experiment: sinusoidal,learned,sinusoidal_unscaled,learned_unscaled
