"""Groups and covariates: what the search finds, agreement with lavaan, and speed.

    python benchmarks/groups_study.py confirmatory exploratory ordinal ten_groups --tables 40
    python benchmarks/groups_study.py plausible_values
    python benchmarks/groups_study.py bfi speed --shared FOLDER

Without --draws and --tune the fits take the defaults of `sample`.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from measure import QUIET, TRIADS, Shared, timed

import bayesfa as bfa

ITEMS, FACTORS = [f"x{j + 1}" for j in range(18)], ["A", "B", "C"]
TRUTH = pd.DataFrame(0.7 * np.repeat(np.eye(3), 6, axis=0), ITEMS, FACTORS)
PATTERN = {factor: ITEMS[6 * f : 6 * f + 6] for f, factor in enumerate(FACTORS)}
CORR = np.where(np.eye(3), 1.0, 0.3)
# Each is (kind, item, change). With more than two groups, each falls in a group of its own.
DEPARTURES = [("intercept", j, 0.4) for j in (0, 1, 6, 12)]
DEPARTURES += [("loading", 3, 0.3), ("loading", 9, -0.3)]
MEANS, CUTS = np.array([0.3, -0.3, 0.5]), [-1.2, -0.4, 0.4, 1.2]


def simulate(n_groups, ordinal, rng):
    """Return 500 rows of each group, the true means, and the (kind, item, group) that differ."""
    means = np.array([np.zeros(3), *(np.roll(MEANS, g) for g in range(n_groups - 1))])
    loadings, intercepts = np.tile(TRUTH, (n_groups, 1, 1)), np.zeros((n_groups, 18))
    differ = set()
    for i, (kind, j, change) in enumerate(DEPARTURES):
        g = 1 + i % (n_groups - 1)
        if kind == "intercept":
            intercepts[g, j] += change
        else:
            loadings[g, j, j // 6] += change
        differ.add((kind, ITEMS[j], g))
    group = np.repeat(np.arange(n_groups), 500)
    scores = means[group] + rng.multivariate_normal(np.zeros(3), CORR, len(group))
    values = intercepts[group] + np.matvec(loadings[group], scores)
    values += rng.normal(0, np.sqrt(0.51), values.shape)
    table = pd.DataFrame(np.digitize(values, CUTS) if ordinal else values, columns=ITEMS)
    return table.assign(group=group), means, differ


def sample(model, args, seed=1):
    options = {name: value for name in ("draws", "tune", "chains") if (value := vars(args)[name])}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfa.ConvergenceWarning)
        return bfa.sample(model, cores=1, random_seed=seed, progressbar=False, **options)


def recovery(args, *, n_groups=2, ordinal=False, exploratory=False):
    flags, errors, covered = [], {"search": [], "scalar": []}, {"search": [], "scalar": []}
    for seed in range(args.tables):
        table, means, differ = simulate(n_groups, ordinal, np.random.default_rng(seed))
        for level, error in errors.items():
            options = {"group": "group", "invariance": level, "ordinal": ordinal and ITEMS}
            if exploratory:
                draws = sample(bfa.factor_analysis(table, 3, **options), args, seed)
                fit = bfa.align(draws, "oblimin", reference=TRUTH)
            else:
                fit = bfa.align(sample(bfa.confirmatory(table, PATTERN, **options), args, seed))
            found = fit["posterior"]["factor_mean"][:, :, 1:]
            lower, upper = found.quantile([0.055, 0.945], ["chain", "draw"]).to_numpy()
            error.append(found.mean(["chain", "draw"]).to_numpy() - means[1:])
            covered[level].append((lower < means[1:]) & (means[1:] < upper))
            if level == "search":
                rows = bfa.departures(fit)
                keys = zip(rows["kind"], rows["item"], rows["other"], strict=True)
                flags.append(rows.assign(real=[key in differ for key in keys]))
    rows = pd.concat(flags).assign(flagged=lambda rows: rows["probability"] > 0.5)
    for name, chosen in {
        "intercepts found": rows["real"] & (rows["kind"] == "intercept"),
        "loadings found": rows["real"] & (rows["kind"] == "loading"),
        "others flagged": ~rows["real"],
    }.items():
        hits = rows["flagged"][chosen]
        yield name, f"{hits.mean():.1%} ({hits.sum()} of {len(hits)})"
    for level, error in errors.items():
        bias, spread = np.mean(error, axis=0), np.std(error, axis=0, ddof=1).mean()
        # Of many groups' biases the largest is mostly noise, so each factor's mean is given too.
        sizes = f"{bias.mean(axis=0).round(3).tolist()} by factor, at most {abs(bias).max():.3f}"
        yield (
            f"{level}: bias of the means",
            f"{sizes} (SE of each {spread / len(error) ** 0.5:.3f})",
        )
        yield f"{level}: 89% intervals cover", f"{np.mean(covered[level]):.1%} of {np.size(error)}"


def plausible_values(args):
    found = {"with covariates=": [], "without": []}
    for seed in range(args.tables):
        rng = np.random.default_rng(seed)
        age = rng.normal(size=3000)
        factor = 0.5 * age + np.sqrt(0.75) * rng.normal(size=3000)
        items = 0.6 * factor[:, None] + 0.8 * rng.normal(size=(3000, 5))
        for values, covariates in zip(found.values(), (age, None), strict=True):
            fit = sample(bfa.factor_analysis(items, 1, covariates=covariates), args, seed)
            scores = bfa.factor_scores(fit, draws=20, max_draws=1, random_seed=rng)
            values.append(np.corrcoef(age, scores["score_draws"][..., 0])[0, 1:].mean())
    for name, values in found.items():
        error = np.std(values, ddof=1) / len(values) ** 0.5
        yield f"correlation of 0.50, {name}", f"{np.mean(values):.3f} (SE {error:.3f})"


def bfi_rows(args):
    table = pd.read_csv(args.shared / "data" / "bfi.csv").drop(columns="education").dropna()
    return table.iloc[:, :25], table["gender"], table["age"]


def lavaan_matrix(rows, op, left, right, column):
    cells = rows[rows["op"] == op].pivot_table(column, "lhs", "rhs")
    return cells.reindex(index=left, columns=right).fillna(0).to_numpy()


def bfi(args):
    """Compare what no rotation changes, in posterior SDs."""
    (items, gender, age), answers = bfi_rows(args), Shared(args.shared).reference("bfi_models")
    factors, below = [f"F{f + 1}" for f in range(5)], np.tril_indices(25, -1)
    covariates = [age, (gender == 2).rename("female")]
    for name, options in {
        "exploratory_covariates": {"covariates": covariates},
        "exploratory_scalar": {"group": gender},
    }.items():
        fit = sample(bfa.factor_analysis(items, 5, invariance="scalar", **options), args)
        fit, theirs = bfa.align(fit, "oblimin"), answers[name]
        rows, gaps = pd.DataFrame(theirs["parameters"]), []
        for label, own in rows.groupby("group") if "group" in rows else [(None, rows)]:
            view = fit if label is None else bfa.select_group(fit, label)
            posterior, matrix = view["posterior"], partial(lavaan_matrix, own)
            loadings = matrix("=~", factors, items.columns, "std").T
            corr = matrix("~~", factors, factors, "std")
            corr = np.array(theirs.get("factor_corr", corr + corr.T - np.eye(5)))
            implied = bfa.implied_covariance(view, units="standardised").to_numpy()
            unique = np.diag(matrix("~~", items.columns, items.columns, "std"))
            pairs = [(implied[..., *below], (loadings @ corr @ loadings.T)[below])]
            pairs += [(posterior["uniqueness"].to_numpy(), unique)]
            ours = posterior["loadings"].to_numpy()
            if label is None:
                slopes = matrix("~", factors, ["age", "female"], "std_nox")
                pairs += [(ours @ posterior["factor_slopes"].to_numpy().mT, loadings @ slopes)]
            elif label != "1":
                means = own[own["op"] == "~1"].set_index("lhs")["std"][factors].to_numpy()
                shifts = (posterior["factor_mean"] / posterior["factor_sd"]).to_numpy()
                pairs += [(np.matvec(ours, shifts), loadings @ means)]
            gaps += [((a.mean(axis=(0, 1)) - b) / a.std(axis=(0, 1))).ravel() for a, b in pairs]
        gaps, df = np.abs(np.concatenate(gaps)), bfa.fit_indices(fit).loc["df", "mean"]
        yield name, f"{len(gaps)} quantities within {gaps.max():.2f} posterior SDs of lavaan's"
        yield f"{name}: df", f"{df:g}; lavaan {theirs['fit']['df']}"


def speed(args):
    """Time the default calls. Run this on a quiet machine."""
    pupils = bfa.datasets.holzinger_swineford(background=True)
    for copies in (1, 100):
        table = pd.concat([pupils] * copies, ignore_index=True)
        model = bfa.confirmatory(table, TRIADS, group="school", invariance="scalar")
        run = timed(partial(bfa.sample, model, cores=1, **QUIET), repeats=3)
        posterior = bfa.align(run.result)["posterior"]
        names = ("loadings", "uniqueness", "item_mean", "factor_corr", "factor_mean", "factor_sd")
        values = np.dstack([posterior[name].to_numpy().reshape(4, 1000, -1) for name in names])
        ess = array_stats.ess(
            values[..., values.std(axis=(0, 1)) > 1e-9], chain_axis=0, draw_axis=1
        )
        rate = f"{ess.min() / run.cpu:.0f} effective draws per CPU s ({run.cpu:.1f} s)"
        yield f"scalar model by school, {len(table)} rows", rate
    items, gender, _ = bfi_rows(args)
    run = timed(partial(bfa.sample, bfa.factor_analysis(items, 5, group=gender), cores=1, **QUIET))
    mixing = bfa.diagnose(bfa.align(run.result, "oblimin")).mixing
    verdict = f"mixed: {mixing['ok'].all()}, smallest ESS {mixing['ess'].min():.0f}"
    yield "exploratory search, bfi by gender", f"{run.cpu:.1f} CPU s; {verdict}"


STUDIES = {
    "confirmatory": recovery,
    "exploratory": partial(recovery, exploratory=True),
    "ordinal": partial(recovery, ordinal=True),
    "ten_groups": partial(recovery, n_groups=10),
    "plausible_values": plausible_values,
    "bfi": bfi,
    "speed": speed,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--shared", type=Path, help="the folder of real data, for bfi and speed")
    parser.add_argument("--tables", type=int, default=20)
    for option in ("draws", "tune", "chains"):
        parser.add_argument(f"--{option}", type=int)
    arguments = parser.parse_args()
    print("| study | measure | result |\n|---|---|---|")
    for study in arguments.studies:
        for measure, result in STUDIES[study](arguments):
            print(f"| {study} | {measure} | {result} |", flush=True)
