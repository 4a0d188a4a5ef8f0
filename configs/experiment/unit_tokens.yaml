# @package _global_
defaults:
  - override /position: sinusoidal
  - override /scaling: none
# The same function at the start as `sinusoidal`, but the tokens learn √d times more slowly.
variant: unit_tokens
model:
  token_init_std: 1.0
  rescale_logits: true
