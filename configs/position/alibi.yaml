name: alibi
_target_: poslab.model.positions.alibi.Alibi
