# @package _global_
study:
  name: wavelength
  margin: 0.5
hydra:
  sweeper:
    params:
      position.base: 10,100,1000,10000,1000000
      seed: 1,2,3
