"""What belongs to the whole process: its messages, allocator, cache folder and versions."""

import atexit
import ctypes
import gc
import json
import logging
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        # In one piece, so that the lines of parallel jobs do not mix.
        tqdm.write(f"{prefix}{record.getMessage()}\n", file=sys.stderr, end="", nolock=True)


@contextmanager
def messages_shown() -> Iterator[None]:
    logger = logging.getLogger("poslab")
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


def tune_for_training() -> None:
    # Looking for cycles among torch's objects, on import and at exit, would take seconds.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    # Room for the generated code of every batch shape. The default holds too few.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "1536")
    # Stop glibc from returning each step's activations to the system. Otherwise the next step
    # takes a page fault for every 4 KB that it touches.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)  # the most that glibc accepts
        libc.mallopt(trim_threshold, 512 * 2**20)


def release_freed_memory() -> None:
    """Give back what `tune_for_training` holds, for a phase that needs other sizes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def cache_root(chosen: str | None = None) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "poslab"
    return Path(chosen or os.environ.get("POSLAB_CACHE") or default).expanduser()


_LIBRARIES = ("poslab", "torch", "numpy", "sentencepiece", "sacrebleu")


@cache
def code_versions() -> dict[str, str | None]:
    found = {name: version(name) for name in _LIBRARIES}
    return {"python": platform.python_version(), **found, "commit": _commit()}


def _commit() -> str | None:
    """That of a checkout, marked if its code is edited, or of an install from a git URL."""
    package = Path(__file__).resolve().parents[1]

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(package), *arguments]
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).strip()

    try:
        # A copy in a virtual environment may lie inside the repository of another project.
        if package.parent.name == "src" and git("ls-files", "__init__.py"):
            edited = git("status", "--porcelain", ".", "../../configs")
            return git("rev-parse", "HEAD") + ("-edited" if edited else "")
    except (OSError, subprocess.CalledProcessError):
        pass
    origin = json.loads(distribution("poslab").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")
