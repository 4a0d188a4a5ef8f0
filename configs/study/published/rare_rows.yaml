# @package _global_
# In convergence.yaml the table is furthest behind on long sources. If rarely trained rows are the
# cause, the laps gain on the plain table past 40 pieces, and not up to 30. It is one seed of that
# study's settings, and so has no verdict. Run it in a checkout, with PYTHONPATH=.
defaults:
  - override /data: europarl
output_dir: runs/published
optim:
  lr: 0.002
  warmup_steps: 1500
train:
  validate_every: 2000
study:
  name: rare_rows
  question: Is a table behind on long sentences because their rows are rarely trained?
  seeds: [2]
  levels:
    train.max_steps: [6000, 12000]
  arms:
    sinusoidal: {experiment: sinusoidal}
    learned: {experiment: learned}
    table in laps: {experiment: learned, position._target_: experiments.laps.Laps}
  contrasts:
    - {arm: table in laps, against: learned}
