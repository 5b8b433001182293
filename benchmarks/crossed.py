"""Run studies that combine the features at random, and hold each against its enumerated truth.

python benchmarks/crossed.py [FIRST_SEED] [STUDIES]
"""

import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.reference.crossing import cross, executors
from tests.reference.crossing_trials import cross_trials

if __name__ == "__main__":
    first = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    studies = int(sys.argv[2]) if len(sys.argv) > 2 else 1_000
    warnings.filterwarnings("error", module="ltdsl")
    totals = Counter()
    with executors() as pools:
        for seed in range(first, first + studies):
            try:
                totals += cross(seed, pools)
                totals += cross_trials(seed)
            except Exception:
                totals["failed"] += 1
                print(traceback.format_exc(), flush=True)
    print(", ".join(f"{name}: {number:,}" for name, number in totals.items()))
    sys.exit(bool(totals["failed"]))
