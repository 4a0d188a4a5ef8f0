"""Building the scheme that a config names."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from poslab.config import BadSetting, bad_setting
from poslab.errors import PoslabError, suggest
from poslab.model.positions.base import PositionScheme, Shape


def build_scheme(settings: Mapping[str, Any], shape: Shape) -> PositionScheme:
    """Call the class `_target_` with `shape` and the other settings."""
    target = settings["_target_"]
    arguments = {key: value for key, value in settings.items() if key not in ("name", "_target_")}
    try:
        scheme = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise PoslabError(
            f"Cannot import the position scheme {target} ({error}). "
            "Install its package or put its folder on PYTHONPATH."
        ) from error
    # A run folder may come from someone else: its config must not call arbitrary functions.
    if not (inspect.isclass(scheme) and issubclass(scheme, PositionScheme)):
        raise PoslabError(f"position._target_={target} is not a subclass of PositionScheme.")
    signature = inspect.signature(scheme)
    known = [f"position.{name}" for name in signature.parameters if name != "shape"]
    if not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        for key in (f"position.{name}" for name in arguments):
            if key not in known:
                fix = suggest(key, known) if known else f"{settings['name']} has none."
                raise BadSetting(f"There is no setting '{key}'. {fix}", key)
    try:
        signature.bind(shape, **arguments)
    except TypeError as error:
        settable = ", ".join(known) or "none"
        raise PoslabError(f"{target}: {error}. Its settings are: {settable}.") from None
    try:
        return scheme(shape, **arguments)
    except ValidationError as error:
        raise bad_setting(error, known, prefix="position.") from None
