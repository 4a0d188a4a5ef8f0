# Later groups win over earlier ones, and the command line wins over all.
# `schema` holds the defaults of src/poslab/config.py; docs/configuration.md lists them.
defaults:
  - schema
  - _self_
  - position: sinusoidal
  - scaling: sqrt_d
  - model: small
  - data: builtin
  - recipe: paper
  - experiment: sinusoidal
  - study: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# poslab names the run folders itself. Hydra keeps only its launchers' files here.
hydra:
  output_subdir: null
  sweep:
    dir: ${output_dir}/.launcher
    subdir: .
