"""Five factors of the oaks' counts, beside glmmTMB's reduced-rank Poisson fit of the same model.

Both get the taxa with the most reads. It needs R with glmmTMB.

Usage: python benchmarks/against_glmmtmb.py --shared SHARED [--taxa N ...] [--limit SECONDS]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import QUIET, Shared, timed

import bayesfa as bfa

SCRIPT = """
cells <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
library(glmmTMB)
formula <- count ~ 0 + taxon + offset(exposure) + rr(taxon + 0 | leaf, d = 5) + diag(taxon + 0 | leaf)
control <- glmmTMBControl(optCtrl = list(iter.max = 3000, eval.max = 3000))
seconds <- system.time(fit <- glmmTMB(formula, cells, family = poisson, control = control))
parts <- VarCorr(fit)$cond
cat(sum(seconds[1:2]), fit$fit$convergence, cov2cor(parts[[1]] + parts[[2]]))
"""


def theirs(counts, offset, limit):
    """Return the CPU seconds, whether it converged, and the correlations of the log rates."""
    cells = pd.DataFrame({"count": counts.stack(), "exposure": offset.stack()})
    cells = (
        cells.rename_axis(["leaf", "taxon"])
        .reset_index()
        .assign(leaf=lambda t: "l" + t["leaf"].astype(str))
    )
    with tempfile.TemporaryDirectory() as folder:
        cells.to_csv(path := Path(folder) / "cells.csv", index=False)
        command = ["Rscript", "-e", SCRIPT, path]
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=limit)
    seconds, code, *corr = map(float, output.stdout.split())
    return seconds, code == 0, np.reshape(corr, (counts.shape[1], -1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--taxa", type=int, nargs="+", default=[15, 30])
    parser.add_argument("--limit", type=float, default=300, help="for glmmTMB")
    args = parser.parse_args()
    oaks = Shared(args.shared).table("oaks")
    print(
        "| taxa | ours, CPU s | glmmTMB | it converged | RMS gap in a correlation |\n"
        + "|---" * 5
        + "|"
    )
    for size in args.taxa:
        taxa = [f"t{j:03}" for j in range(size)]
        counts = oaks[oaks.iloc[:, 3:].sum().nlargest(size).index]
        depths = [
            oaks["bacteria_depth" if name.startswith("b_") else "fungi_depth"] for name in counts
        ]
        offset, counts = pd.DataFrame(np.log(depths).T, columns=taxa), counts.set_axis(taxa, axis=1)

        def ours(counts=counts, offset=offset, **options):
            return bfa.sample(
                bfa.factor_analysis(counts, 5, counts=True, offset=offset), **QUIET, **options
            )

        ours(draws=10, tune=10)  # compiles
        fit = timed(ours)
        try:
            seconds, converged, corr = theirs(counts, offset, args.limit)
        except subprocess.TimeoutExpired:
            print(f"| {size} | {fit.cpu:.1f} | stopped after {args.limit:.0f} s | | |", flush=True)
            continue
        loadings = fit.result["posterior"]["loadings"].to_numpy()
        gaps = ((loadings @ loadings.mT).mean(axis=(0, 1)) - corr)[np.triu_indices(size, 1)]
        print(
            f"| {size} | {fit.cpu:.1f} | {seconds:.0f} | {converged} | {np.sqrt(np.mean(gaps**2)):.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
