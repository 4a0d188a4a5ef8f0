# @package _global_
defaults:
  - override /position: sinusoidal
  - override /scaling: none
# The same norm ratio as `sinusoidal`, reached by shrinking the other term.
variant: small_sinusoids
position:
  scale_exponent: -0.5
