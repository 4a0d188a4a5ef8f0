# @package _global_
study:
  name: scaling
  margin: 0.5
hydra:
  sweeper:
    params:
      optim.name: adam,muon
      experiment: sinusoidal,sinusoidal_unscaled,unit_tokens,small_sinusoids,xavier,xavier_unscaled
      seed: 1,2,3
