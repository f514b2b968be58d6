"""Paths and waves: agreement with lavaan, speed, and what the search over waves finds.

python benchmarks/waves_study.py --shared FOLDER
"""

import warnings

import numpy as np
import pandas as pd
from measure import QUIET, run_parts, timed

import bayesfa as bfa

PATTERN = {f"f{t}": [f"q{j}t{t}" for j in range(1, 7)] for t in (1, 2, 3)}
MEANS, SDS, TABLES = np.array([0, 0.25, 0.5]), np.array([1, 1.05, 1.1]), 40
# Each is (kind, wave, item, change).
DRIFTS = {
    "two intercepts": [("intercept", 1, 0, 0.4), ("intercept", 2, 1, 0.4)],
    "an intercept and a loading": [("intercept", 2, 0, 0.4), ("loading", 2, 1, -0.3)],
    "no drift": [],
}


def against_lavaan(shared):
    for name, lavaan in shared.reference("path_models").items():
        model = bfa.confirmatory(shared.table(name), lavaan["syntax"])
        fit = bfa.align(bfa.sample(model, robust=False, **QUIET))
        for units, column in (("standardised", "std"), ("data", "est")):
            result, gaps = bfa.summary(fit, units=units), {}
            ours = pd.concat([result.parameters, result.defined])
            for row in lavaan["parameters"]:
                formula = f"{row['lhs']} {row['op'].removesuffix('1')} {row['rhs'] or 1}"
                own = ours.loc[row["lhs"] if row["op"] == ":=" else formula]
                if own["sd"] > 1e-9:
                    gaps[formula] = abs(own["mean"] - row[column]) / own["sd"]
            worst = max(gaps, key=gaps.get)
            yield f"{name}, {units}: largest gap in posterior SDs", f"{gaps[worst]:.2f} ({worst})"


def speed(shared):
    text = shared.reference("path_models")["political_democracy"]["syntax"]
    model = bfa.confirmatory(bfa.datasets.political_democracy(), text)
    bfa.sample(model, **QUIET)
    for seed in range(3):
        run = timed(
            lambda seed=seed: bfa.sample(model, cores=1, random_seed=seed, progressbar=False)
        )
        ess = bfa.diagnose(run.result).mixing["ess"].min()
        yield (
            f"Bollen, seed {seed}: CPU s, least ESS, ESS per CPU s",
            f"{run.cpu:.2f}, {ess:.0f}, {ess / run.cpu:.0f}",
        )


def panel(drifts, rng, n=500):
    """Return three waves of six items. A fifth drop out, more often those who scored high."""
    loadings, intercepts = np.full((3, 6), 0.7), np.zeros((3, 6))
    for kind, wave, item, change in drifts:
        (loadings if kind == "loading" else intercepts)[wave, item] += change
    scores = MEANS + SDS * (0.75 * rng.normal(size=(n, 1)) + 0.66 * rng.normal(size=(n, 3)))
    noise = 0.35 * rng.normal(size=(n, 1, 6)) + 0.62 * rng.normal(size=(n, 3, 6))
    values = intercepts + scores[..., None] * loadings + noise
    values[values[:, 1].mean(axis=1) + rng.normal(size=n) > 1.3, 2] = np.nan
    return pd.DataFrame(values.reshape(n, -1), columns=np.ravel(list(PATTERN.values())))


def drift(_):
    for name, drifts in DRIFTS.items():
        rng, real = np.random.default_rng(0), {(k, f"q{j + 1}t{t + 1}") for k, t, j, _ in drifts}
        flags, errors, unmixed = [], {"search": [], "scalar": []}, 0
        for _ in range(TABLES):
            table = panel(drifts, rng)
            for level, own in errors.items():
                model = bfa.confirmatory(
                    table, PATTERN, waves={"f": list(PATTERN)}, invariance=level
                )
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", bfa.ConvergenceWarning)
                    fit = bfa.align(bfa.sample(model, draws=500, chains=2, cores=1, **QUIET))
                means = fit.posterior["factor_mean"].to_numpy().reshape(-1, 3)[:, 1:] - MEANS[1:]
                lower, upper = np.quantile(means, [0.055, 0.945], axis=0)
                own.append([means.mean(axis=0), (lower < 0) & (upper > 0)])
                if level == "search":
                    unmixed += bool(caught)
                    found = bfa.departures(fit).set_index(["kind", "item"])["probability"] > 0.5
                    flags += [(key in real, flag) for key, flag in found.items()]
        is_real, is_flagged = np.transpose(flags)
        yield f"{name}: drifts found", f"{is_flagged[is_real].sum()} of {is_real.sum()}"
        yield f"{name}: others flagged", f"{is_flagged[~is_real].sum()} of {(~is_real).sum()}"
        yield f"{name}: searches that warned", unmixed
        for level, own in errors.items():
            bias, covered = np.mean(own, axis=0)
            yield (
                f"{name}, {level}: bias and coverage at waves 2 and 3",
                f"{bias.round(3)}, {covered.round(2)}",
            )


if __name__ == "__main__":
    run_parts(__doc__, [against_lavaan, speed, drift])
