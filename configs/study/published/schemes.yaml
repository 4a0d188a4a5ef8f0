# @package _global_
# Every scheme on a ladder of budgets. At each budget all arms have one rate, chosen on the validation
# pairs within the limit. experiments/results/README.md lists those checks.
defaults:
  - override /data: europarl
  - override /recipe: fast
output_dir: runs/published
length:
  limit: 30
lookup:
  lr_at_2500: 0.006 # the best for every arm there. In longer runs it holds sinusoids back.
optim:
  lr: ${oc.select:lookup.lr_at_${train.max_steps},0.003}
  muon_lr: ${optim.lr}
eval:
  diagnostics: false
study:
  name: schemes
  question: Which position scheme is best, within the training length and past it?
  measure: bleu
  margin: 0.5
  seeds: [1, 2, 3]
  levels:
    # It goes on until a doubling gains sinusoids under 1 validation BLEU within the limit.
    train.max_steps: [2500, 5000, 10000, 20000]
  arms:
    sinusoidal: {experiment: sinusoidal}
    learned: {experiment: learned}
    learned table × √d: {experiment: learned_matched}
    SHAPE: {experiment: shape}
    randomised: {experiment: randomised}
    no positions: {experiment: no_positions}
    RoPE: {experiment: rope}
    partial RoPE: {experiment: partial_rope}
    cross-attention RoPE: {experiment: cross_rope}
    ALiBi: {experiment: alibi}
    Shaw: {experiment: shaw}
    T5 × √d: {experiment: t5}
    FIRE: {experiment: fire}
    CoPE: {experiment: cope}
    forgetting gate: {experiment: forgetting}
    diagonal: {experiment: diagonal}
    # These go on until they match their capped arms on short sentences.
    uncapped sinusoidal: {experiment: uncapped}
    uncapped RoPE: {experiment: rope_uncapped}
    uncapped diagonal: {experiment: diagonal_uncapped}
  contrasts:
    - {arm: diagonal, against: cross-attention RoPE, main: true}
    - {arm: learned, against: sinusoidal}
    - {arm: learned table × √d, against: sinusoidal}
    - {arm: SHAPE, against: sinusoidal}
    - {arm: randomised, against: sinusoidal}
    - {arm: no positions, against: sinusoidal}
    - {arm: RoPE, against: sinusoidal}
    - {arm: partial RoPE, against: sinusoidal}
    - {arm: cross-attention RoPE, against: sinusoidal}
    - {arm: ALiBi, against: sinusoidal}
    - {arm: Shaw, against: sinusoidal}
    - {arm: T5 × √d, against: sinusoidal}
    - {arm: FIRE, against: sinusoidal}
    - {arm: CoPE, against: sinusoidal}
    - {arm: forgetting gate, against: sinusoidal}
    - {arm: diagonal, against: sinusoidal}
  main_on: past_limit
