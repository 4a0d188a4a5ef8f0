name: shaw
_target_: poslab.model.positions.shaw.Shaw
clip: 16
