name: t5
_target_: poslab.model.positions.t5.T5Bias
buckets: 32
max_distance: 128
gain: null
