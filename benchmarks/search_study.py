"""Confirmatory models: the search beside modification indices, lavaan's answers, and the cost.

    uv run benchmarks/search_study.py --shared FOLDER [search stepwise ordinal_indices bfi cost]

`stepwise` needs R with lavaan, and `cost` needs nutpie and an idle machine. TABLES in the
environment sets the number of simulated tables of each kind.
"""

import io
import os
import runpy
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measure import QUIET, TRIADS, run_parts, smallest_ess, timed
from scipy.optimize import minimize

import bayesfa as bfa
from bayesfa.fits.draws import Draws

ROOT = Path(__file__).parents[1]
N_TABLES = int(os.environ.get("TABLES", 20))
ROWS, ITEMS, SIZE = 500, [f"y{j}" for j in range(18)], 0.3
TEXT = "\n".join(f"f{c} =~ {' + '.join(ITEMS[6 * c : 6 * c + 6])}" for c in range(3))
SEARCH = {"cross_loadings": "search", "residual_pairs": "search"}
# Adds the term with the largest index until none exceeds the limit, and prints the terms.
STEPWISE = """
suppressMessages(library(lavaan)); given <- commandArgs(TRUE); rows <- read.csv(given[1])
for (table in unique(rows$table)) {
  text <- readLines(given[2])
  repeat {
    fit <- cfa(text, rows[rows$table == table, ], std.lv = TRUE, se = "none", baseline = FALSE)
    found <- modindices(fit, standardized = FALSE, sort. = TRUE)[1, ]
    if (found$mi < 3.84) break
    text <- c(text, paste(found$lhs, found$op, found$rhs))
    cat(table, found$lhs, found$rhs, found$mi, "\\n")
  }
}
"""
# The 5% level, the customary 10, and 5% over all 189 candidates.
LIMITS = (3.84, 10, 13.3)


def planted(rng, count):
    """Return a table with so many cross-loadings and residual correlations, and which they are."""
    loadings = np.kron(np.eye(3), np.ones((6, 1))) * rng.uniform(0.5, 0.75, (18, 1))
    corr, residual, truth = 0.3 + 0.7 * np.eye(3), np.eye(18), set()
    for j in rng.choice(18, count, replace=False):
        c = (j // 6 + rng.integers(1, 3)) % 3
        loadings[j, c] = SIZE
        truth.add(frozenset([ITEMS[j], f"f{c}"]))
    for a, b in rng.choice(18, (count, 2), replace=False):
        residual[a, b] = residual[b, a] = SIZE
        truth.add(frozenset([ITEMS[a], ITEMS[b]]))
    common = loadings @ corr @ loadings.T
    sd = np.sqrt(1 - np.diag(common))
    covariance = common + residual * np.outer(sd, sd)
    values = rng.multivariate_normal(np.zeros(18), covariance, ROWS, method="cholesky")
    return pd.DataFrame(values, columns=ITEMS), truth


def short_fit(model, draws):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfa.ConvergenceWarning)
        return bfa.sample(model, draws=draws, tune=150, chains=2, cores=1, **QUIET)


def tables_with(count):
    """Return the same tables and their truths for both methods."""
    rng = np.random.default_rng(count)
    return zip(*(planted(rng, count) for _ in range(N_TABLES)), strict=True)


def tally(findings, truths):
    pairs = zip(findings, truths, strict=True)
    right, wrong = np.transpose(
        [(len(found & truth), len(found - truth)) for found, truth in pairs]
    )
    if not (total := sum(map(len, truths))):
        return f"{np.sum(wrong > 0)} of {N_TABLES} tables get a finding"
    return f"found {right.sum()} of {total}; {wrong.sum()} of {sum(right + wrong)} findings false"


def search(_):
    for count in (3, 0):
        (tables, truths), findings = tables_with(count), []
        for table in tables:
            found = bfa.departures(short_fit(bfa.confirmatory(table, TEXT, **SEARCH), 300))
            likely = found.loc[found["probability"] > 0.5, ["item", "other"]].to_numpy()
            findings.append(set(map(frozenset, likely)))
        yield f"search, {2 * count} planted", tally(findings, truths)


def stepwise(_):
    for count in (3, 0):
        tables, truths = tables_with(count)
        rows = pd.concat(dict(enumerate(tables)), names=["table", "row"]).to_csv()
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("steps.R", "rows.csv", "model.txt")]
            for file, text in zip(files, (STEPWISE, rows, TEXT + "\n"), strict=True):
                file.write_text(text)
            run = subprocess.run(["Rscript", *files], check=True, capture_output=True, text=True)
        steps = pd.read_csv(io.StringIO(run.stdout), sep=r"\s+", names=["table", "a", "b", "index"])
        lowest = steps.groupby("table")["index"].cummin()
        for limit in LIMITS:
            taken = [steps[(steps["table"] == t) & (lowest >= limit)] for t in range(N_TABLES)]
            findings = [set(map(frozenset, own[["a", "b"]].to_numpy())) for own in taken]
            yield f"indices over {limit}, {2 * count} planted", tally(findings, truths)


def population_indices(corr, pattern):
    """Return RMSEA and CFI of the maximum likelihood fit to the true correlations."""
    (p, k), log_det = pattern.shape, np.linalg.slogdet(corr)[1]

    def misfit(theta):
        loadings = pattern * theta[:p, None]
        implied = loadings @ (theta[-1] + (1 - theta[-1]) * np.eye(k)) @ loadings.T
        implied += np.diag(np.exp(theta[p:-1]))
        return (
            np.linalg.slogdet(implied)[1] - log_det + np.trace(np.linalg.solve(implied, corr)) - p
        )

    least = max(minimize(misfit, np.r_[np.full(p, 0.6), np.full(p, -0.5), 0.3]).fun, 0)
    return np.sqrt(least / (p * (p - 3) / 2 - (k > 1))), 1 + least / log_det


def ordinal_indices(_):
    """Fit ratings, and the responses behind them, by right and wrong models."""
    two = np.kron(np.eye(2), np.ones((6, 1)))
    cases = {"right": (0.5, 0.0, two), "two pairs missed": (0.5, 0.3, two)}
    cases["one factor for two"] = (0.6, 0.0, np.ones((12, 1)))
    cuts = {"5 skewed categories": [-0.3, 0.4, 1.0, 1.6], "2 categories": [0.3]}
    for name, (link, pair, pattern) in cases.items():
        corr = 0.49 * two @ np.array([[1, link], [link, 1]]) @ two.T + 0.51 * np.eye(12)
        corr[[0, 1, 6, 7], [1, 0, 7, 6]] += 0.51 * pair
        named = {f"f{c}": np.flatnonzero(column) for c, column in enumerate(pattern.T)}
        yield (
            f"{name}: population",
            "RMSEA {:.3f}, CFI {:.3f}".format(*population_indices(corr, pattern)),
        )
        for kind, at in ({"responses": None} | cuts).items():
            rng, rows = np.random.default_rng(1), []
            for _ in range(N_TABLES):
                x = rng.multivariate_normal(np.zeros(12), corr, ROWS, method="cholesky")
                x = x if at is None else np.searchsorted(at, x)
                fit = short_fit(bfa.confirmatory(x, named, ordinal=at is not None), 150)
                rows.append(bfa.fit_indices(fit, replicates=40)["mean"][["rmsea", "cfi", "tli"]])
            means, sds = np.mean(rows, axis=0), np.std(rows, axis=0, ddof=1)
            shown = zip(("RMSEA", "CFI", "TLI"), means, sds, strict=True)
            yield f"{name}: {kind}", ", ".join("{} {:.3f} (SD {:.3f})".format(*s) for s in shown)


def bfi(shared):
    beside_lavaan = runpy.run_path(str(ROOT / "tests" / "lavaan.py"))["beside_lavaan"]
    lavaan = shared.reference("bfi_models")["confirmatory"]
    model = bfa.confirmatory(shared.table("bfi").dropna(), lavaan["syntax"])
    fit = bfa.align(bfa.sample(model, **QUIET))
    mean, _, theirs = np.transpose(list(beside_lavaan(fit, lavaan).values()))
    yield f"bfi: largest of {len(mean)} differences from lavaan", f"{abs(mean - theirs).max():.4f}"
    yield (
        "bfi: df, ours and lavaan's",
        f"{bfa.fit_indices(fit)['mean']['df']:g}, {lavaan['fit']['df']}",
    )


def ess_of(fit):
    """Return the smallest ESS of the implied correlations and the uniquenesses."""
    draws, shape = Draws.of(fit), fit["posterior"]["uniqueness"].shape
    columns = draws.standardised()[0]
    off = (columns @ columns.mT)[:, *np.triu_indices(shape[-1], 1)].reshape(*shape[:2], -1)
    unique = draws.uniqueness.reshape(shape)
    return smallest_ess(np.zeros((*shape[:2], 0, 1)), unique, off[..., off.std((0, 1)) > 1e-9])


def per_thousand(model):
    """Return the CPU seconds for 1000 effective draws, once the kernels are compiled."""
    short_fit(model, 10)
    run = timed(lambda: bfa.sample(model, **QUIET), 3)
    return 1000 * run.cpu / ess_of(run.result)


def cost(shared):
    import nutpie

    scores, ratings = bfa.datasets.holzinger_swineford(), shared.table("bfi").dropna()
    triads = "\n".join(f"{name} =~ {' + '.join(items)}" for name, items in TRIADS.items())
    five = shared.reference("bfi_models")["confirmatory"]["syntax"]
    extras = {
        "Holzinger-Swineford": (scores, triads, "x7 ~~ x8", "visual + textual + speed", "x5", "x6"),
        "bfi": (ratings, five, "N1 ~~ N2; A1 ~~ A2; C1 ~~ C2", "A + C + E + N + O", "N2", "N3"),
    }
    for name, (table, text, pairs, factors, a, b) in extras.items():
        simple = per_thousand(bfa.confirmatory(table, text))
        yield f"{name}, simple pattern", f"{simple:.2f} CPU s per 1000 effective draws"
        models = {"residual pairs": f"{text}\n{pairs}", "second order": f"{text}\ng =~ {factors}"}
        models["equal loadings"] = text.replace(a, f"a*{a}").replace(b, f"a*{b}")
        for kind, named in models.items():
            yield (
                f"{name}, {kind}",
                f"{per_thousand(bfa.confirmatory(table, named)) / simple:.1f} times that",
            )

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bfa.ConvergenceWarning)
        run = timed(lambda: bfa.sample(bfa.confirmatory(ratings, five, **SEARCH), **QUIET))
    doubts = [str(w.message) for w in caught if w.category is bfa.ConvergenceWarning]
    yield "bfi, both searches", f"{run.cpu:.1f} CPU s; {' '.join(doubts) or 'converged'}"

    script = runpy.run_path(str(ROOT / "models" / "residual_pairs.py"))
    pattern = np.repeat(np.eye(3, dtype=bool), 3, axis=0)
    compiled = nutpie.compile_pymc_model(script["build"](scores.to_numpy(), pattern, [(6, 7)]))
    run = timed(lambda: nutpie.sample(compiled, chains=4, seed=1, progress_bar=False))
    # Signs are arbitrary, so only what does not depend on them is counted.
    drawn = run.result["posterior"]
    noise, pair = (drawn[name].values for name in ("noise_variance", "raw_residual_corr"))
    ess = smallest_ess(
        np.zeros((*noise.shape[:2], 0, 1)), noise, pair, abs(drawn["free_loadings"].values)
    )
    ours = per_thousand(bfa.confirmatory(scores, f"{triads}\nx7 ~~ x8"))
    yield (
        "nutpie on the script with x7 ~~ x8, without compiling",
        f"{1000 * run.cpu / ess / ours:.1f} times ours",
    )


if __name__ == "__main__":
    run_parts(__doc__, [search, stepwise, ordinal_indices, bfi, cost])
