"""Two levels: agreement with lavaan, coverage, the buffets' counts, and speed.

python benchmarks/levels_study.py --shared FOLDER
"""

import json
import subprocess
import tempfile
import warnings
from collections import defaultdict
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
from measure import QUIET, run_parts, timed

import bayesfa as bfa

ITEMS = [f"q{j}" for j in range(1, 7)]
TEXT = (
    "level: 1\n f =~ q1 + q2 + q3\n g =~ q4 + q5 + q6\nlevel: 2\n b =~ q1 + q2 + q3 + q4 + q5 + q6"
)
WITHIN, CORR = np.kron(np.eye(2), [[0.8], [0.7], [0.6]]), 0.4
# The last item has no residual between clusters.
BETWEEN = np.array([[0.9], [0.8], [0.7], [0.9], [0.8], [1.0]])
TABLES, IN_LAVAAN = 100, 40
DESIGNS = list(product((30, 100, 300), (0.05, 0.2, 0.4)))
LAVAAN = """
folder <- commandArgs(TRUE)
text <- paste(readLines(file.path(folder, "model.txt")), collapse = "\\n")
improper <- sapply(list.files(folder, "csv$", full.names = TRUE), function(file) {
  fit <- try(suppressWarnings(lavaan::cfa(text, read.csv(file), cluster = "room")), silent = TRUE)
  inherits(fit, "try-error") || !lavaan::lavInspect(fit, "converged") ||
    !suppressWarnings(lavaan::lavInspect(fit, "post.check"))
})
cat(jsonlite::toJSON(unname(improper)))
"""


def clustered(within, between, icc, sizes, rng, corr=0.0, df=None):
    """Return rows of variance 1, from each level's standardised loadings.

    With `df`, the parts within clusters are skewed like a chi-square.
    """

    def level(loadings, n, phi, df):
        def draw(width):
            if df is None:
                return rng.normal(size=(n, width))
            return (rng.chisquare(df, (n, width)) - df) / np.sqrt(2 * df)

        columns = loadings @ np.linalg.cholesky(phi + (1 - phi) * np.eye(loadings.shape[1]))
        left = np.sqrt(np.maximum(1 - np.vecdot(columns, columns), 0))
        return draw(loadings.shape[1]) @ columns.T + left * draw(len(left))

    room = np.repeat(np.arange(len(sizes)), sizes)
    values = np.sqrt(1 - icc) * level(within, len(room), corr, df)
    values += np.sqrt(icc) * level(between, len(sizes), 0.0, None)[room]
    columns = [f"q{j + 1}" for j in range(len(within))]
    return pd.DataFrame(values, columns=columns).assign(room=room)


def improper_in_lavaan(tables):
    with tempfile.TemporaryDirectory() as name:
        Path(name, "model.txt").write_text(TEXT + "\n")
        for i, table in enumerate(tables):
            table.to_csv(Path(name, f"{i}.csv"), index=False)
        run = subprocess.run(["Rscript", "-e", LAVAAN, name], check=True, capture_output=True)
    return np.mean(json.loads(run.stdout.splitlines()[-1]))


def quietly(model, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfa.ConvergenceWarning)
        return bfa.sample(model, **{"draws": 500, "chains": 2, "cores": 1} | options, **QUIET)


def holds(draws, truth):
    """Say whether the 89% intervals of draws by (chain, draw, ...) hold the truth."""
    lower, upper = np.quantile(draws, [0.055, 0.945], axis=(0, 1))
    return (lower < truth) & (truth < upper)


def covered(fit, icc):
    """Yield by kind whether the 89% intervals hold the truth, but for what lies on a boundary."""
    posterior = fit.posterior.to_dataset().stack(sample=["chain", "draw"]).transpose("sample", ...)
    loadings, sd = posterior["loadings"].to_numpy(), posterior["item_sd"].to_numpy()
    within, between = loadings[:, 0, :, :2].sum(axis=2), loadings[:, 1, :, 2]
    left = (posterior["uniqueness"].to_numpy() * sd**2)[:, 1]
    pairs = {
        "within, standardised loadings": (within, WITHIN.sum(axis=1)),
        "within, correlation": (posterior["factor_corr"].to_numpy()[:, 0, 1:2], CORR),
        "between, loadings": (between * sd[:, 1], BETWEEN[:, 0] * np.sqrt(icc)),
        "between, standardised loadings": (between[:, :5], BETWEEN[:5, 0]),
        "between, residual variances": (left[:, :5], (1 - BETWEEN[:5, 0] ** 2) * icc),
        "between, the loading without a residual": ((between * sd[:, 1])[:, 5:], np.sqrt(icc)),
        "ICC": (posterior["icc"].to_numpy(), icc),
    }
    for kind, (draws, truth) in pairs.items():
        lower, upper = np.quantile(draws, [0.055, 0.945], axis=0)
        yield kind, np.mean((lower < truth) & (truth < upper))


def confirm(table, **options):
    return bfa.align(quietly(bfa.confirmatory(table, TEXT, cluster="room"), **options))


def explore(table):
    model = bfa.factor_analysis(table, 2, cluster="room", between=1)
    return bfa.align(quietly(model), rotation="oblimin")


def shares(fits, icc):
    found = defaultdict(list)
    for fit in fits:
        for kind, share in covered(fit, icc):
            found[kind].append(share)
    return "; ".join(f"{kind} {100 * np.mean(own):.0f}" for kind, own in found.items())


def tables_of(n_clusters, icc, n_tables=TABLES, df=None):
    rng = np.random.default_rng([n_clusters, round(100 * icc)])
    for _ in range(n_tables):
        yield clustered(WITHIN, BETWEEN, icc, rng.integers(5, 36, n_clusters), rng, CORR, df)


def coverage(_):
    for n_clusters, icc in DESIGNS:
        fits = map(confirm, tables_of(n_clusters, icc))
        yield f"{n_clusters} clusters, ICC {icc}: % covered", shares(fits, icc)


def explored(_):
    for n_clusters, icc in [(30, 0.05), (100, 0.2)]:
        fits = map(explore, tables_of(n_clusters, icc))
        yield f"{n_clusters} clusters, ICC {icc}, exploratory: % covered", shares(fits, icc)


def improper(_):
    for n_clusters, icc in DESIGNS:
        share = improper_in_lavaan(tables_of(n_clusters, icc, IN_LAVAAN))
        yield f"{n_clusters} clusters, ICC {icc}: improper in lavaan", f"{share:.0%}"


def skewed(_):
    for robust in ("auto", False):
        fits = (confirm(table, robust=robust) for table in tables_of(100, 0.2, df=2))
        yield f"skewed rows, robust={robust}: % covered", shares(fits, 0.2)


def skewed_buffets(_):
    truth, covers = WITHIN.sum(axis=1) ** 2, defaultdict(list)
    for table in islice(tables_of(100, 0.2, df=2), 40):
        model = bfa.ibp(table, cluster="room", between=True, skewed=False)
        for robust in ("auto", False):
            fit = quietly(model, draws=200, tune=150, robust=robust)
            draws = fit.posterior["communality"].sel(level="within")
            covers[robust].append(holds(draws, truth).mean())
    for robust, each in covers.items():
        yield f"buffets, robust={robust}: % of communalities covered", f"{100 * np.mean(each):.0f}"


def counts(_):
    def blocks(k):
        return np.kron(np.eye(k), np.ones((12 // k, 1)))

    for n_clusters, (k, m), icc in [
        (100, (3, 1), 0.2),
        (100, (3, 2), 0.2),
        (100, (2, 2), 0.1),
        (300, (3, 2), 0.1),
    ]:
        rng, right = np.random.default_rng(n_clusters + k + m), []
        for _ in range(10):
            sizes = rng.integers(5, 36, n_clusters)
            table = clustered(0.7 * blocks(k), 0.8 * blocks(m), icc, sizes, rng, 0.3)
            model = bfa.ibp(table, cluster="room", between=True)
            found = bfa.factor_count(quietly(model, draws=200, tune=150))
            right.append([found["within"].idxmax(), found["between"].idxmax()] == [k, m])
        name = f"{n_clusters} clusters, ICC {icc}, {k} within and {m} between"
        yield f"{name}: both counts found", f"{sum(right)} of {len(right)}"


def few_clusters(_):
    """Judge the buffet between a few small clusters, whose factors may resemble those within."""
    blocks, pairs = np.kron(np.eye(2), np.ones((6, 1))), np.triu_indices(12, 1)
    patterns = {
        "none": np.zeros((12, 1)),
        "one general": np.ones((12, 1)),
        "the two within": blocks,
        "two others": np.tile(np.eye(2), (6, 1)),
    }
    for n_clusters, (seed, (name, pattern)) in product((30, 60), enumerate(patterns.items())):
        rng, each = np.random.default_rng([n_clusters, seed]), []
        between, m = 0.85 * pattern, pattern.any(axis=0).sum()
        for _ in range(20):
            table = clustered(0.7 * blocks, between, 0.2, rng.integers(5, 9, n_clusters), rng, 0.3)
            fit = quietly(bfa.ibp(table, cluster="room", between=True), draws=200, tune=150)
            count, icc = bfa.factor_count(fit)["between"], fit.posterior["icc"].to_numpy()
            loadings = fit.posterior["loadings"].sel(level="between").to_numpy()
            corr = loadings @ fit.posterior["factor_corr"].to_numpy() @ loadings.mT
            truth = (between @ between.T)[pairs]
            each.append(
                {
                    "count right": count.idxmax() == m,
                    "its probability": count[m],
                    "that under 0.05": count[m] < 0.05,
                    "ICC": icc.mean(),
                    "ICCs covered": holds(icc, 0.2).mean(),
                    "correlations covered": holds(corr[..., *pairs], truth)[truth > 0].mean()
                    if m
                    else np.nan,
                }
            )
        yield f"{n_clusters} clusters, {name}", str(pd.DataFrame(each).mean().round(2).to_dict())


def against_lavaan(shared):
    [lavaan], table = shared.reference("two_level_models").values(), shared.table("schools")
    model = bfa.confirmatory(table, lavaan["syntax"], cluster="school")
    fit = bfa.align(bfa.sample(model, robust=False, **QUIET))
    for units, column in (("standardised", "std"), ("data", "est")):
        gaps = {}
        for level, name in enumerate(("within", "between"), 1):
            ours = bfa.summary(bfa.select_level(fit, name), units=units).parameters
            for row in (row for row in lavaan["parameters"] if row["level"] == level and row["se"]):
                formula = f"{row['lhs']} {row['op'].removesuffix('1')} {row['rhs'] or 1}"
                if ours.loc[formula, "sd"] > 1e-9 and (row["op"] != "~1" or units == "data"):
                    gap = abs(ours.loc[formula, "mean"] - row[column]) / ours.loc[formula, "sd"]
                    gaps[f"{formula}, {name}"] = gap
        worst = max(gaps, key=gaps.get)
        yield f"{units}: largest gap in posterior SDs", f"{gaps[worst]:.2f} ({worst})"
    icc = bfa.summary(fit).icc["mean"] - pd.Series(lavaan["icc"])
    yield "largest gap in an ICC", f"{icc.abs().max():.3f}"
    indices = bfa.fit_indices(fit)["mean"]
    for ours, theirs in {"chi_square": "chisq", "df": "df", "cfi": "cfi", "rmsea": "rmsea"}.items():
        yield f"{ours}, and lavaan's", f"{indices[ours]:.3f}, {lavaan['fit'][theirs]}"


def timing(build):
    bfa.sample(build(), draws=4, tune=4, **QUIET)
    run = timed(lambda: bfa.sample(build(), cores=1, **QUIET))
    verdict = bfa.diagnose(run.result)
    return f"{run.cpu:.1f}, {verdict.mixing['ess'].min():.0f}, {verdict.mixing['ok'].all()}"


def speed(shared):
    [lavaan], table = shared.reference("two_level_models").values(), shared.table("schools")
    warnings.filterwarnings("ignore", category=bfa.ConvergenceWarning)
    builders = {
        "text": lambda **o: bfa.confirmatory(table, lavaan["syntax"], cluster="school", **o),
        "exploratory": lambda **o: bfa.factor_analysis(table, 2, cluster="school", between=1, **o),
    }
    for (name, build), ordinal in product(builders.items(), (False, True)):
        measure = f"schools, {name}, ordinal={ordinal}: CPU s, least ESS, converged"
        yield measure, timing(lambda build=build, ordinal=ordinal: build(ordinal=ordinal))
    yield "schools, buffets", timing(lambda: bfa.ibp(table, cluster="school", between=True))
    sizes = np.random.default_rng(0).integers(5, 36, 1000)
    for own in (sizes[:100], 10 * sizes[:100], sizes):
        rows = clustered(WITHIN, BETWEEN, 0.2, own, np.random.default_rng(0), CORR)
        measure = f"{len(rows)} rows in {len(own)} clusters"
        yield measure, timing(lambda rows=rows: bfa.confirmatory(rows, TEXT, cluster="room"))


if __name__ == "__main__":
    run_parts(
        __doc__,
        [
            against_lavaan,
            coverage,
            explored,
            improper,
            skewed,
            skewed_buffets,
            counts,
            few_clusters,
            speed,
        ],
    )
