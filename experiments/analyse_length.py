"""Print BLEU by length and extrapolation: python experiments/analyse_length.py RUNS..."""

import sys

import poslab

if __name__ == "__main__":
    try:
        print(poslab.compare(sys.argv[1:] or "runs").text("lengths"))
    except poslab.PoslabError as error:
        sys.exit(f"error: {error}")
