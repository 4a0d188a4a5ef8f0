name: sinusoidal
_target_: poslab.model.positions.sinusoidal.Sinusoidal
base: 10000
layout: interleaved
first_position: 1
scale_exponent: 0.0
max_offset: 0
