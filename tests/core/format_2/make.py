"""Saves one tiny fit of each structured kind beside this file, with the results that it gives.

The files are in format 2, so only the package as of commit a9ceca7 may write them:

    mkdir old && git archive a9ceca7 src | tar -x -C old
    PYTHONPATH=old/src uv run python tests/core/format_2/make.py
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import bayesfa as bfa

FOLDER = Path(__file__).parent
TWO = "a =~ q1 + q2 + q3\nb =~ q4 + q5 + q6"
THREE = TWO + "\nc =~ q7 + q8 + q9"
SECOND = THREE + "\ng =~ a + b + c"
TABLES = ("loadings", "communality", "factor_mean", "factor_sd", "factor_slopes", "direct_effects")


def survey():
    rng, n = np.random.default_rng(0), 96
    age, site = rng.normal(40, 10, n), np.resize(["north", "south"], n)
    shared = rng.normal(size=n) + 0.05 * (age - 40) + (site == "south")
    factors = 0.6 * shared[:, None] + 0.7 * rng.normal(size=(n, 3))
    values = 0.8 * np.repeat(factors, 3, axis=1) + 0.6 * rng.normal(size=(n, 9))
    table = pd.DataFrame(values.round(2), columns=[f"q{j}" for j in range(1, 10)])
    return table.assign(age=age.round(), site=site, wave=np.repeat(list("wxyz"), n // 4))


def models():
    table = survey()
    six, items = table.iloc[:, :6], table.columns[:6]
    rated = table.assign(**{q: np.digitize(table[q], [0, 1]) for q in items})
    passed = table.assign(**{q: (table[q] > 0.3) * 1.0 for q in items})
    passed.loc[passed["wave"] == "w", "q1"] = np.nan
    matrices = {
        site: bfa.Covariance(rows.cov(), len(rows), means=rows.mean())
        for site, rows in six.groupby(table["site"])
    }
    sites, fit = {"group": "site"}, bfa.confirmatory
    return {
        "pairs": fit(table, TWO + "\nq1 ~~ q4"),
        "ties": fit(table, "a =~ q1 + l*q2 + 0.9*q3\nb =~ q4 + l*q5 + q6"),
        "restricted": fit(table, THREE + "\na ~~ 0*c"),
        "second_order": fit(table, SECOND),
        "search": fit(table, TWO, cross_loadings="search", residual_pairs="search"),
        "configural": fit(table, TWO, **sites, invariance="configural"),
        "second_order_metric": fit(table, SECOND, **sites, invariance="metric"),
        "partial": fit(table, TWO, **sites, invariance="scalar", free={"intercepts": ["q3"]}),
        "matrices_strict": fit(matrices, TWO, invariance="strict", reference_group="south"),
        "groups_search": fit(table, TWO + "\na + b ~ age", **sites, reference_group="south"),
        "exploratory_search": bfa.factor_analysis(six, 2, group=table["wave"]),
        "exploratory_covariates": bfa.factor_analysis(six, 2, covariates=[table["age"]]),
        "adjusted": bfa.factor_analysis(six, 2, adjust_for=[table["wave"]]),
        "student_t": fit(table, TWO, **sites, covariates=["age"], likelihood="student_t"),
        "ordinal_metric": fit(rated, TWO, **sites, invariance="metric", ordinal=True),
        "binary_booklets": fit(passed, TWO, group="wave", ordinal=True),
    }


def log_densities(fit):
    """Return the log density of the fit's PyMC model at each chain's first two draws."""
    model, draws = bfa.model_of(fit), fit["posterior"]
    free = [rv for rv in model.free_RVs if rv.name in draws]
    model = pm.model.transform.conditioning.remove_value_transforms(model)
    density = model.compile_logp(mode="FAST_COMPILE")
    # An ordinal fit does not keep the model's scores.
    point = {rv.name: np.full(rv.type.shape, 0.1) for rv in model.free_RVs if rv.name == "scores"}
    return [
        float(density(point | {rv.name: draws[rv.name].values[chain, draw] for rv in free}))
        for chain in range(2)
        for draw in range(2)
    ]


def results(fit):
    summary, indices = bfa.summary(fit), bfa.fit_indices(fit)["mean"]
    tables = {name: getattr(summary, name) for name in TABLES}
    found = {name: table["mean"].tolist() for name, table in tables.items() if table is not None}
    found["indices"] = indices.filter(["df", "chi_square", "rmsea", "cfi"]).dropna().to_dict()
    if "observed_data" in fit.children:
        found["scores"] = bfa.factor_scores(fit)["score"][:4].values.tolist()
    if "departure" in fit["posterior"]:
        table = bfa.departures(fit).drop(columns=["lower", "upper"])
        found["departures"] = table.head(8).fillna("").to_numpy().tolist()
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    expected = {}
    for kind, model in models().items():
        draws = bfa.sample(model, draws=12, tune=100, chains=2, random_seed=1, progressbar=False)
        fit = bfa.align(draws)
        assert json.loads(fit.attrs["bayesfa"])["format"] == 2
        fit.to_netcdf(FOLDER / f"{kind}.nc")
        expected[kind] = results(fit) | {"log_density": log_densities(fit)}
    lines = [f" {json.dumps(kind)}: {json.dumps(found)}" for kind, found in expected.items()]
    (FOLDER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
