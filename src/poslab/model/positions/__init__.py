"""Position schemes, one class each. docs/position-schemes.md shows how to add one."""

from poslab.model.positions.base import PositionScheme, Shape, Site

__all__ = ["PositionScheme", "Shape", "Site"]
