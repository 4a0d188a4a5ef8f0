"""Errors that a user can act on. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class PoslabError(ValueError):
    """A mistake in a config, a file or a command. The message names the cause and the fix."""


class Diverged(PoslabError):
    """The loss stopped being a finite number."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, or all of them if none is near."""
    options = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), options, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return (
        f"Choose from: {', '.join(options)}." if len(options) < 25 else "See docs/configuration.md."
    )


def explain(error: BaseException) -> str:
    """One line on what went wrong."""
    if isinstance(error, PoslabError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
