format_version: 3
seed: 2
run_dir: null
output_dir: runs
variant: train.max_steps=10000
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
  d_model: 128
  heads: 4
  feed_forward: 512
  encoder_layers: 3
  decoder_layers: 3
  dropout: 0.05
  norm: post
  token_init: normal
  token_init_std: null
  branch_init_gain: 0.3
  rescale_logits: false
data:
  name: europarl
  loader: null
  source: en
  target: fr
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
  keep_evaluated_sources: false
  tokenizer: bpe
  vocab_size: 8000
  tokenizer_sample: 500000
  max_tokens: 256
  seed: 0
  cache_dir: null
  builtin:
    train_pairs: 30000
    val_pairs: 200
    test_pairs: 500
    min_words: 3
    max_words: 20
  options: {}
length:
  limit: 30
  capped: true
  held_out: 100
  join_share: 0.25
  joins:
  - 2
  - 3
  - 4
optim:
  name: muon
  lr: 0.0015
  muon_lr: 0.0015
  betas:
  - 0.9
  - 0.98
  eps: 1.0e-09
  weight_decay: 0.2
  schedule: cooldown
  cooldown_share: 0.2
  warmup_steps: 100
  warmup_share: null
train:
  max_steps: 10000
  batch_tokens: 1500
  micro_batch_tokens: null
  label_smoothing: 0.1
  average_last: 1
  average_every: 100
  validate_every: 1250
  validation_only: true
  checkpoint_every: 250
  log_every: 50
  precision: auto
  device: auto
  kernels: auto
  graphs: auto
  threads: 1
eval:
  beam: 4
  length_penalty: auto
  max_length_ratio: 1.0
  max_length_extra: auto
  batch_tokens: 6000
  diagnostics: false
  tokenize: null
wandb:
  mode: disabled
  project: null
  entity: null
  samples: null
study:
  name: schemes
  margin: 0.5
  measure: bleu
  label: sinusoidal
