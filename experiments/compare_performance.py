"""Print Table 3's form and the effects: python experiments/compare_performance.py RUNS..."""

import sys

import poslab

if __name__ == "__main__":
    try:
        print(poslab.compare(sys.argv[1:] or "runs").text("quality"))
    except poslab.PoslabError as error:
        sys.exit(f"error: {error}")
