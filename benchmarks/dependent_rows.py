"""How often LOO prefers a factor too many, by rows and by clusters or stretches of time.

Run: uv run benchmarks/dependent_rows.py
"""

import warnings

import numpy as np
import pandas as pd
from scipy import signal

import bayesfa as bfa

TABLES, ITEMS = 8, 8
QUIET = {"cores": 1, "progressbar": False}


def draw(kind: str, rng: np.random.Generator) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """Return rows of one factor whose noise is dependent, and the keyword that says how."""
    if kind == "cluster":
        label = np.repeat(np.arange(20), 40)
        noise = 0.7 * rng.normal(size=(800, ITEMS)) + 0.5 * rng.normal(size=(20, ITEMS))[label]
    else:
        label = np.arange(400)
        noise = signal.lfilter([0.5], [1, -0.8], rng.normal(size=(500, ITEMS)), axis=0)[100:]
    values = 0.7 * rng.normal(size=(len(label), 1)) + noise
    return pd.DataFrame(values).add_prefix("x"), {kind: pd.Series(label, name=kind)}


def main() -> None:
    """Print the gain from the true factor and from a second one, in standard errors."""
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    for kind in ("cluster", "time"):
        for seed in range(TABLES):
            data, keyword = draw(kind, np.random.default_rng(seed))
            for name, given in {"rows": {}, kind: keyword}.items():
                options = {"draws": 250, "random_seed": seed} | QUIET | given
                fits = bfa.sweep(bfa.factor_analysis, data, range(3), **options)
                table = bfa.compare(fits, refit_draws=100, **QUIET)
                z = (table["gain"] / table["gain_se"]).loc[[1, 2]].round(1).tolist()
                print(kind, seed, name, z, table.loc[2, "method"], flush=True)


if __name__ == "__main__":
    main()
