"""Fit indices of ordinal items with groups or a covariate, beside lavaan's and the population's.

    python benchmarks/ordinal_fit_study.py indices --tables 5
    python benchmarks/ordinal_fit_study.py chi_square --tables 30

`indices` needs Rscript with lavaan.
"""

import argparse
import io
import subprocess
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from measure import QUIET
from scipy.stats import chi2

import bayesfa as bfa

ITEMS, ROWS = [f"x{j + 1}" for j in range(8)], 1000
TEXT = "a =~ x1 + x2 + x3 + x4; b =~ x5 + x6 + x7 + x8"
LOADINGS, CORR = 0.7 * np.repeat(np.eye(2), 4, axis=0), np.array([[1, 0.4], [0.4, 1]])
# The factors' difference between the groups, and their slopes on the covariate.
EFFECTS = np.array([0.4, -0.2])
CUTS = {5: [-1.0, -0.3, 0.4, 1.2], 2: [0.3]}


class Case(NamedTuple):
    """How x2 departs from the model: in the second group, or with the covariate."""

    has_groups: bool = True
    pair: float = 0.0
    shift: float = 0.0
    loading: float = 0.7
    invariance: str = "scalar"


CASES = {
    "configural, right": Case(invariance="configural"),
    "configural, a pair missed": Case(pair=0.5, invariance="configural"),
    "scalar, right": Case(),
    "scalar, a pair missed": Case(pair=0.5),
    "scalar, an item shifted": Case(shift=0.5),
    "scalar, a loading changed": Case(loading=0.2),
    "covariate, right": Case(has_groups=False),
    "covariate, a direct effect missed": Case(has_groups=False, shift=0.3),
}

# Reads tables from its input. The first holds the responses with exactly the population's moments.
LAVAAN = """
suppressMessages(library(lavaan))
all <- read.csv(file("stdin")); text <- commandArgs(TRUE)[1]
design <- commandArgs(TRUE)[2]; options <- list(group = "u")
if (design == "scalar") options$group.equal <- c("loadings", "intercepts", "thresholds")
if (design == "covariate") { text <- paste(text, "; a + b ~ u"); options <- list() }
for (table in split(all[-1], all$table)) {
  items <- setdiff(names(table), "u")
  if (any(table$x1 != round(table$x1))) {
    fit <- do.call("cfa", c(list(text, table), options))
    found <- c(fitMeasures(fit, c("chisq", "baseline.chisq")), NA, NA, NA)
  } else {
    fit <- do.call("cfa", c(list(text, table, ordered = items, parameterization = "theta"), options))
    wanted <- c("df", "rmsea.robust", "cfi.robust", "rmsea.scaled", "cfi.scaled")
    found <- if (lavInspect(fit, "converged")) fitMeasures(fit, wanted) else rep(NA, 5)
  }
  cat(found, "\\n")
}
"""


def responses(case, rng, *, exact=False):
    """Return the latent responses and u, the group or covariate. `exact` leaves out all chance."""
    halves = []
    for g in (0, 1) if case.has_groups else (1,):
        n = ROWS // 2 if case.has_groups else ROWS
        z = rng.normal(size=(n, 9))
        if exact:
            z = np.sqrt(n) * np.linalg.qr(z - z.mean(axis=0))[0]
        u = np.full(n, g) if case.has_groups else z[:, 8]
        loadings, noise = LOADINGS.copy(), 0.51 * np.eye(8)
        if g:
            loadings[1, 0], noise[[1, 5], [5, 1]] = case.loading, 0.51 * case.pair
        values = z[:, :8] @ np.linalg.cholesky(loadings @ CORR @ loadings.T + noise).T
        values += np.outer(u, loadings @ EFFECTS)
        values[:, 1] += case.shift * u
        halves.append(pd.DataFrame(values, columns=ITEMS).assign(u=u))
    return pd.concat(halves, ignore_index=True)


def rated(table, categories):
    return table.assign(**{item: np.searchsorted(CUTS[categories], table[item]) for item in ITEMS})


def ours(case, table, seed):
    design = {"group": "u"} if case.has_groups else {"covariates": ["u"]}
    model = bfa.confirmatory(table, TEXT, ordinal=ITEMS, invariance=case.invariance, **design)
    options = QUIET | {"random_seed": seed}
    fit = bfa.sample(model, draws=300, tune=150, chains=1, cores=1, **options)
    return bfa.fit_indices(fit, replicates=50, random_seed=seed)["mean"]


def lavaan(case, tables):
    """Return a row of five figures for each table."""
    rows = pd.concat(dict(enumerate(tables)), names=["table"]).droplevel(1).to_csv()
    command = ["Rscript", "-e", LAVAAN, TEXT, case.invariance if case.has_groups else "covariate"]
    printed = subprocess.run(command, input=rows, text=True, capture_output=True, check=True).stdout
    return pd.read_csv(io.StringIO(printed), sep=r"\s+", header=None).to_numpy()


def indices(n_tables):
    """Yield the mean RMSEA and CFI. The population's misfit is divided by the ordinal model's df."""
    yield "case | categories | df (lavaan) | population | ours | SDs | robust | scaled | ppp < 0.05"
    for name, case in CASES.items():
        rng = np.random.default_rng(1)
        population = responses(case, rng, exact=True)
        latent = [responses(case, rng) for _ in range(n_tables)]
        for categories in CUTS:
            tables = [rated(table, categories) for table in latent]
            (misfit, baseline, *_), *theirs = lavaan(case, [population, *tables])
            found = pd.DataFrame([ours(case, table, seed) for seed, table in enumerate(tables)])
            df, *by_lavaan = pd.DataFrame(theirs).mean()
            size = ROWS // 2 if case.has_groups else ROWS
            pairs = [
                (np.sqrt(max(misfit, 0) / size / found["df"].mean()), 1 - misfit / baseline),
                found[["rmsea", "cfi"]].mean(),
                found[["rmsea", "cfi"]].std(),
                by_lavaan[:2],
                by_lavaan[2:],
            ]
            cells = [name, str(categories), f"{found['df'].mean():g} ({df:g})"]
            cells += ["{:.3f}, {:.3f}".format(*pair) for pair in pairs]
            yield " | ".join([*cells, f"{(found['ppp'] < 0.05).sum()} of {n_tables}"])


def chi_square(n_tables):
    """Under the right model, the statistic should have the mean df and the variance 2 df."""
    yield "categories | df | mean | SD (chi-square's) | above the 95% point"
    case = CASES["scalar, right"]
    for categories in CUTS:
        rng = np.random.default_rng(2)
        tables = (rated(responses(case, rng), categories) for _ in range(n_tables))
        found = pd.DataFrame([ours(case, table, seed) for seed, table in enumerate(tables)])
        df, values = found["df"].mean(), found["chi_square"]
        yield (
            f"{categories} | {df:g} | {values.mean():.1f} | {values.std():.1f} "
            f"({np.sqrt(2 * df):.1f}) | {(values > chi2.ppf(0.95, found['df'])).sum()} of {n_tables}"
        )


if __name__ == "__main__":
    studies = {study.__name__: study for study in (indices, chi_square)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--tables", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    for row in studies[arguments.study](arguments.tables):
        print(f"| {row} |", flush=True)
