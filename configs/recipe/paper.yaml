# @package _global_
model:
  norm: post
optim:
  name: adam
