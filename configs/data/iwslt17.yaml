# @package _global_
defaults:
  - override /model: small
data:
  name: iwslt17
  # The main branch needs a loading script, which datasets no longer runs.
  hub_id: IWSLT/iwslt2017
  hub_revision: refs/convert/parquet
  hub_data_dir: iwslt2017-en-de
  vocab_size: 8000
train:
  max_steps: 20000
  batch_tokens: 4000
  validate_every: 1000
