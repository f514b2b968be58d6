"""Time `align` against a loop over R's GPArotation::oblimin, on the same draws of bfi.

Usage: python benchmarks/rotation_speed.py --shared ../shared
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.rotation.matching import assign

R_LOOP = """
args <- commandArgs(TRUE)
size <- as.integer(args[2:4])
draws <- array(readBin(args[1], "double", prod(size)), size)
invisible(GPArotation::oblimin(draws[, , 1]))
seconds <- system.time(
  for (d in seq_len(size[3])) draws[, , d] <- GPArotation::oblimin(draws[, , d])$loadings
)[["elapsed"]]
writeBin(as.vector(draws), args[1])
cat(seconds)
"""


def r_oblimin(loadings):
    """Return the seconds that R's loop takes, and the loadings that it gives."""
    n_draws, p, k = loadings.shape
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder) / "loop.R", Path(folder) / "draws.bin"
        script.write_text(R_LOOP)
        loadings.mT.tofile(data)
        command = ["Rscript", str(script), str(data), str(p), str(k), str(n_draws)]
        seconds = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        return seconds, np.fromfile(data).reshape(n_draws, k, p).mT


def timed_align(draws, rotation):
    """Return the median seconds of three warm calls, and the fit."""
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        fit = bfa.align(draws, rotation)
        seconds.append(time.perf_counter() - start)
    return np.median(seconds[1:]), fit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=1000, help="per chain, of four")
    args = parser.parse_args()

    table = pd.read_csv(args.shared / "data/bfi.csv").iloc[:, :25].dropna()
    model = bfa.factor_analysis(table, 5)
    draws = bfa.sample(model, draws=args.draws, random_seed=1, progressbar=False)
    r_seconds, theirs = r_oblimin(stacked(draws, "loadings"))
    seconds, fit = timed_align(draws, "oblimin")

    ours = stacked(fit, "loadings")
    theirs = np.take_along_axis(theirs, assign(np.abs(theirs.mT @ ours))[:, None, :], axis=2)
    gap = np.abs(theirs * np.sign((theirs * ours).sum(axis=1, keepdims=True)) - ours).max()

    print(f"| {len(ours)} draws of 25 x 5 | seconds |\n|---|---|")
    print(f"| loop over `GPArotation::oblimin`, without matching | {r_seconds:.1f} |")
    print(f"| `align`, oblimin | {seconds:.3f} |")
    for rotation in ("varimax", "promax", "geomin", "bifactor", "schmid_leiman", "principal_axes"):
        print(f"| `align`, {rotation} | {timed_align(draws, rotation)[0]:.3f} |")
    print(f"\nOblimin is {r_seconds / seconds:.0f} times as fast as in R.")
    print(f"The largest gap between the two in any loading of any draw is {gap:.1e}.")


if __name__ == "__main__":
    main()
