format_version: 2
seed: 2
run_dir: null
output_dir: runs
variant: uncapped
position:
  name: sinusoidal
  _target_: poslab.model.positions.sinusoidal.Sinusoidal
  base: 10000
  layout: interleaved
  first_position: 1
  scale_exponent: 0.0
  max_offset: 0
scaling:
  name: sqrt_d
  exponent: 0.5
model:
  d_model: 64
  heads: 4
  feed_forward: 128
  encoder_layers: 2
  decoder_layers: 2
  dropout: 0.05
  norm: post
  token_init: normal
  token_init_std: null
  branch_init_gain: 0.3
  rescale_logits: false
data:
  name: addition
  loader: null
  source: input
  target: output
  path: null
  train: null
  val: null
  test: null
  encoding: null
  source_column: null
  target_column: null
  split_column: split
  tsv_quotes: check
  hub_id: null
  hub_config: null
  hub_revision: null
  hub_data_dir: null
  origin: null
  vocab_size: 400
  tokenizer_sample: 500000
  max_tokens: 256
  seed: 0
  cache_dir: null
  builtin:
    train_pairs: 30000
    val_pairs: 200
    test_pairs: 500
    min_words: 3
    max_words: 7
  options: {}
length:
  limit: 7
  capped: false
  held_out: 100
  join_share: 0.25
  joins: []
optim:
  name: muon
  lr: 0.012
  muon_lr: 0.012
  betas:
  - 0.9
  - 0.98
  eps: 1.0e-09
  weight_decay: 0.2
  schedule: linear
  warmup_steps: null
  warmup_share: 0.05
train:
  max_steps: 1000
  batch_tokens: 800
  micro_batch_tokens: 4096
  label_smoothing: 0.1
  average_last: 1
  average_every: 100
  validate_every: 250
  validation_only: false
  checkpoint_every: 250
  log_every: 50
  precision: auto
  device: auto
  kernels: auto
  threads: 1
eval:
  beam: 4
  length_penalty: 0.6
  max_length_ratio: 1.0
  max_length_extra: 50
  batch_tokens: 6000
  diagnostics: false
  tokenize: null
wandb:
  mode: disabled
  project: null
  entity: null
study:
  name: extrapolation
  margin: 1.0
  measure: exact_match
  label: uncapped sinusoidal
