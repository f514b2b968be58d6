"""What the benchmarks share: clocks, the real data, and one definition of ESS."""

import argparse
import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.optimize import linear_sum_assignment

TRIADS = {"visual": ["x1", "x2", "x3"], "textual": ["x4", "x5", "x6"], "speed": ["x7", "x8", "x9"]}
QUIET = {"random_seed": 1, "progressbar": False}


@dataclass
class Timed:
    result: object
    wall: float
    cpu: float


def timed(call, repeats=1):
    """Return the result of a call, with its median wall and CPU seconds."""
    seconds = []
    for _ in range(repeats):
        result = None  # the last one must not hold memory during the next
        wall, cpu = time.perf_counter(), time.process_time()
        result = call()
        seconds.append((time.perf_counter() - wall, time.process_time() - cpu))
    return Timed(result, *np.median(seconds, axis=0))


class Shared:
    """The folder of real data and of other software's answers."""

    def __init__(self, folder):
        self.folder = folder

    def table(self, name):
        table = pd.read_csv(self.folder / "data" / f"{name}.csv", encoding="mac_roman")
        columns = {"bfi": slice(25), "food_world_cup": slice(3, 43)}.get(name, slice(None))
        return table.iloc[:, columns]

    def reference(self, name):
        return json.loads((self.folder / "reference" / f"{name}.json").read_text())


def run_parts(description, parts):
    """Run the parts named on the command line, and print the rows that they yield."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--shared", type=Path, required=True)
    names = {part.__name__: part for part in parts}
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(names)}; all by default")
    args = parser.parse_args()
    print("| measure | result |\n|---|---|")
    for name in args.parts or names:
        for measure, result in names[name](Shared(args.shared)):
            print(f"| {measure} | {result} |", flush=True)


def smallest_ess(loadings, uniqueness, *others):
    """Return the smallest bulk ESS over the entries of L L', the uniquenesses and any others."""
    left, right = np.tril_indices(loadings.shape[-2])
    values = np.concatenate([(loadings @ loadings.mT)[..., left, right], uniqueness, *others], -1)
    return float(array_stats.ess(values, chain_axis=0, draw_axis=1).min())


def matched(fit, reference):
    """Return posterior mean loadings in the order and signs of reference loadings."""
    mean = fit["posterior"]["loadings"].mean(("chain", "draw")).values
    overlap = np.asarray(reference).T @ mean
    rows, order = linear_sum_assignment(-np.abs(overlap))
    return mean[:, order] * np.sign(overlap[rows, order])
