"""Simulation-based calibration of whole runs, with their pilots and tuning.

uv run benchmarks/calibration.py [--runs 300]

Parameters and data come from the PyMC model. If the sampler is right, the rank of each true value
among the posterior draws is uniform.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import stats

from bayesfa.core.saved import stacked
from bayesfa.models.parts import SHARED_NOISE_PRIOR, Buffet, Exploratory, Noise
from bayesfa.models.quantities import standardise
from bayesfa.sampling.run import refit

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.sampling.joint import blank, prior_draws, unscaled, with_data

MODELS = {
    "factor analysis": unscaled(blank(40, 6), Exploratory(2)),
    # A standardised PPCA adjusts its results for scales from the data, which these tables lack.
    "PPCA": unscaled(
        blank(40, 6),
        Exploratory(2),
        noise=Noise(SHARED_NOISE_PRIOR, equal_noise=True, standardize=False),
    ),
    "buffet": unscaled(blank(40, 6), Buffet(4)),
}


def quantities(draws):
    loadings = draws["loadings"]
    return np.column_stack(
        [
            draws["uniqueness"][:, 0],
            draws["item_sd"][:, 1],
            draws["item_mean"][:, 2],
            np.sum(loadings[:, 3] * loadings[:, 4], axis=-1),
            np.sum(loadings**2, axis=(1, 2)),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs, rng = parser.parse_args().runs, np.random.default_rng(1)
    print(
        "| model | uniqueness | SD | mean | correlation | total communality |\n" + "|---" * 6 + "|"
    )
    for name, spec in MODELS.items():
        prior = prior_draws(spec, runs, seed=1)
        truth, ranks = quantities(standardise(spec, prior)), []
        for i, x in enumerate(prior["x"]):
            fit, _ = refit(with_data(spec, x), None, draws=495, tune=100, chains=1, seed=i)
            drawn = quantities({key: stacked(fit, key)[::5] for key in fit["posterior"].data_vars})
            # Exact zeros tie in the buffet model.
            ties = np.abs(drawn - truth[i]) < 1e-12
            ranks.append(
                ((drawn < truth[i]) & ~ties).sum(axis=0) + rng.integers(ties.sum(axis=0) + 1)
            )
        tenths = np.transpose(ranks) // 10
        p_values = [stats.chisquare(np.bincount(t, minlength=10)).pvalue for t in tenths]
        print(f"| {name} | " + " | ".join(f"{p:.2f}" for p in p_values) + " |", flush=True)


if __name__ == "__main__":
    main()
