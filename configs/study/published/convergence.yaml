# @package _global_
# Row (E) on a ladder of budgets. Every budget of a seed goes on from the one before it.
defaults:
  - override /data: europarl
output_dir: runs/published
optim:
  # The better rate in cooldown_rates.yaml. Under the linear schedule, one rate was the best for
  # every arm, or within 2% of the best perplexity.
  lr: 0.002
  warmup_steps: 1500
train:
  validate_every: 2000
study:
  name: convergence
  question: Does a learned table catch up with sinusoids, given enough training?
  measure: bleu
  margin: 0.5
  seeds: [1, 2, 3]
  levels:
    train.max_steps: [6000, 12000, 24000, 48000]
  arms:
    sinusoidal: {experiment: sinusoidal}
    learned: {experiment: learned}
    learned table × √d: {experiment: learned_matched}
    # At the others' rate this arm can stay stuck on Europarl: see rates_europarl.yaml.
    sinusoidal without √d:
      {experiment: sinusoidal_unscaled, optim.lr: 0.001, train.max_steps: [6000, 12000, 24000]}
    learned without √d: {experiment: learned_unscaled, train.max_steps: [6000, 12000, 24000]}
  contrasts:
    - {arm: learned, against: sinusoidal, main: true}
    - {arm: learned table × √d, against: sinusoidal}
    - {arm: learned table × √d, against: learned}
    - {arm: sinusoidal, against: sinusoidal without √d}
    - {arm: learned, against: learned without √d}
