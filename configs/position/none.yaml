name: none
_target_: poslab.model.positions.PositionScheme
