name: rope
_target_: poslab.model.positions.rope.Rotary
base: 10000
