"""Messages go to standard error, above any progress bar. Standard output is for results."""

import logging
import sys


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        # In one piece, so that the lines of parallel jobs do not mix.
        tqdm.write(f"{prefix}{record.getMessage()}\n", file=sys.stderr, end="", nolock=True)


def set_up_logging() -> None:
    logger = logging.getLogger("poslab")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)
