"""`python -m poslab`, which is also what `torchrun -m poslab` starts."""

import sys

from poslab.cli import main

if __name__ == "__main__":
    sys.exit(main())
