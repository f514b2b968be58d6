"""Thresholds that differ between two groups: what the search finds, and the factor's mean.

    python benchmarks/thresholds_study.py --tables 40 --chains 1 --tune 200 --draws 400

The tables take 3, 4, 5 and 7 categories in turn. Of eight items, one has a wider middle category
in the second group, and one has its upper thresholds shifted. The scalar model stands beside it.
"""

import argparse

import numpy as np
import pandas as pd
from groups_study import sample

import bayesfa as bfa

ITEMS, ROWS, MEAN, SHIFT = [f"u{j + 1}" for j in range(8)], 500, 0.3, 0.5
CUTS = {
    3: [-0.4, 0.4],
    4: [-0.9, 0.0, 0.9],
    5: [-1.3, -0.35, 0.35, 1.3],
    7: [-1.7, -1.0, -0.3, 0.3, 1.0, 1.7],
}


def simulate(size, rng):
    """Return the rows of two groups, whose first two items differ in their thresholds."""
    group, cuts = np.repeat([0, 1], ROWS), np.tile(CUTS[size], (2, len(ITEMS), 1))
    middle = (size - 1) // 2
    cuts[1, 0, middle - 1 : middle + 1] += [-SHIFT, SHIFT]
    cuts[1, 1, middle:] += SHIFT
    scores = rng.normal(MEAN * group)
    latent = rng.normal(0.7 * scores[:, None], np.sqrt(0.51), (len(group), len(ITEMS)))
    codes = np.sum(latent[..., None] > cuts[group], axis=-1)
    return pd.DataFrame(codes, columns=ITEMS).assign(group=group)


def one_table(seed, args):
    size = list(CUTS)[seed % len(CUTS)]
    table, row = simulate(size, np.random.default_rng(seed)), {"categories": size}
    for level in ("search", "scalar"):
        model = bfa.confirmatory(
            table, {"f": ITEMS}, group="group", ordinal=ITEMS, invariance=level
        )
        fit = bfa.align(sample(model, args, seed))
        means = fit["posterior"]["factor_mean"][:, :, 1].to_numpy()
        lower, upper = np.quantile(means, [0.055, 0.945])
        row |= {f"{level} bias": means.mean() - MEAN, f"{level} covers": lower < MEAN < upper}
        if level == "search":
            rows = bfa.departures(fit)
            is_real = (rows["kind"] == "thresholds") & rows["item"].isin(ITEMS[:2])
            is_flagged = rows["probability"] > 0.5
            row |= {"found": is_flagged[is_real].mean(), "false": is_flagged[~is_real].mean()}
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=40)
    for name in ("--draws", "--tune", "--chains"):
        parser.add_argument(name, type=int)
    args, rows = parser.parse_args(), []
    for seed in range(args.tables):
        rows.append(one_table(seed, args))
        print(rows[-1], flush=True)
    results = pd.DataFrame(rows).astype(float).set_index("categories")
    print(results.groupby(level=0).mean().round(3).to_string())
    print(results.mean().round(3).to_string())
