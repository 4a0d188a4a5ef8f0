"""`make findings`: rewrite the pages that quote results, and their figures."""

import sys
from pathlib import Path

from experiments.findings.pages import Pages
from poslab import PoslabError

if __name__ == "__main__":
    try:
        pages = Pages.build(Path(__file__).parents[2])
        changed = pages.outdated()
        pages.write()
    except (PoslabError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Changed: {', '.join(map(str, changed))}" if changed else "The docs match the results.")
