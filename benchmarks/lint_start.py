"""Time `ltdsl lint` against `python -c "import lark"`, each in a fresh process, taking turns.

python benchmarks/lint_start.py [SPEC]
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]
RUNS = 31


def seconds(*arguments):
    # An installed package has its bytecode compiled.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, cwd=ROOT, env=environment)
    return time.perf_counter() - start


if __name__ == "__main__":
    spec = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else ROOT / "specs/survival.ltm"
    pairs = [(seconds("-c", "import lark"), seconds("-m", "ltdsl", "lint", str(spec))) for _ in range(RUNS + 1)]
    lark, lint = (median(times) for times in zip(*pairs[1:], strict=True))  # the first run fills the caches
    print(f"import lark: {lark * 1000:.0f} ms; lint: {lint * 1000:.0f} ms; ratio {lint / lark:.2f}")
