"""Run the studies of tests/reference/ltmle_cases.py in ltdsl and in R's ltmle, and print the largest differences.

    python benchmarks/against_ltmle.py [SEEDS]

Seed 0 gives the numbers that the tests pin. With an odd seed, the table is sorted by its skewed covariate.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.reference.ltmle_cases import CASES, Case, run, simulate

SCRIPT = """
library(ltmle)
study <- function(path, estimator, ...) {
  d <<- read.csv(path, stringsAsFactors = TRUE)
  w <<- d$w; clinic <<- d$clinic; d$w <<- NULL; d$clinic <<- NULL
  nodes <- function(pattern) grep(pattern, names(d), value = TRUE)
  for (node in nodes("^[CF]")) d[[node]] <<- BinaryToCensoring(is.censored = d[[node]])
  fit <- suppressMessages(estimator(
    d, Anodes = nodes("^[AKB]"), Cnodes = nodes("^[CF]"), Lnodes = nodes("^(L_2|M|D)"), Ynodes = nodes("^[YRQ]"),
    survivalOutcome = "Y_1" %in% names(d), variance.method = "ic", estimate.time = FALSE, ...))
  read <- function(s) if (is.null(s$cmat)) s$effect.measures$ATE[c("estimate", "std.dev")] else s$cmat["s", 1:2]
  cat(sprintf("%.12g", c(unlist(read(summary(fit))), read(summary(fit, "iptw"))[[1]])), "\\n")
}
"""


def call(case: Case, path: Path) -> str:
    return f'study("{path.as_posix()}", {"ltmleMSM" if "msm" in case.spec else "ltmle"}, {case.arguments})\n'


def main(seeds: int) -> None:
    ours, script = [], SCRIPT
    with tempfile.TemporaryDirectory() as folder:
        for number, (case, seed) in enumerate((case, seed) for case in CASES.values() for seed in range(seeds)):
            table = simulate(case, seed).sort("V") if seed % 2 else simulate(case, seed)
            table.write_csv(path := Path(folder, f"{number}.csv"))
            script += call(case, path)
            ours.append(run(case, table))
        Path(folder, "all.R").write_text(script, encoding="utf-8")
        printed = subprocess.check_output(["Rscript", Path(folder, "all.R")], text=True)
    theirs = np.array(printed.split(), float).reshape(len(CASES), seeds, 3)
    differences = np.abs(np.array(ours, float).reshape(theirs.shape) - theirs).max(axis=1)
    print(f"{'':42} estimate       se      ipw   ltmle's, for seed 0")
    for name, largest, pinned in zip(CASES, differences, theirs[:, 0], strict=True):
        print(f"{name:42}", *(f"{value:8.0e}" for value in largest), " ", ", ".join(f"{value:.8f}" for value in pinned))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
