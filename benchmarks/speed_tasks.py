"""The calls that speed.py measures, one in each process. They suit the release's API too.

A task first runs on a small table, which compiles or loads the kernels, and then on the real one.
"""

import json
import os
import resource
import runpy
import sys
from functools import partial

import numpy as np
import pandas as pd
from measure import QUIET, Shared
from speed_bench import ONE_CORE, Bench, ess_of, report
from speed_peers import glmmtmb, lavaan, mcmcpack, mofa

# Most answers in the lowest category, rare ones at both ends, and three rare ones at the top.
RARE_CUTS = ([0.3, 1.2, 1.9, 2.3], [-2.3, -1.9, 0, 1, 2, 2.3], [1, 1.7, 2.2])


def fitted(bench, table, k, *, draws=1000, **options):
    fit = bench.sample(
        partial(bench.bfa.factor_analysis, table, bench.factors(k), **options), draws=draws
    )
    names = [name for name in ("loadings", "uniqueness", "thresholds") if name in fit["posterior"]]
    return ess_of(*(fit["posterior"][name].values for name in names))


def rare(bench):
    clean = 0
    for seed, cuts in enumerate(RARE_CUTS):
        table = np.searchsorted(cuts, bench.simulated(150, 10, 2, seed))
        fit, _ = bench.until_converged(partial(bench.bfa.factor_analysis, table, 2, ordinal=True))
        clean += bench.bfa.diagnose(fit).ok
    return {"note": f"{clean} of {len(RARE_CUTS)} clean"}


def loo(bench):
    # With too few draws or rows, a tiny fit would go into refits.
    bfa, length = bench.bfa, {"draws": 150, "tune": 50, "chains": 2} if bench.tiny else {}
    table = bench.bfi().iloc[:1000, :15]
    fit = bfa.sample(bfa.factor_analysis(table, 3, ordinal=True), **length, **ONE_CORE)
    with bench.clock():
        result = bfa.loo(fit, **ONE_CORE)
    errors = (
        f"Monte Carlo error {result.mcse:.2g}, integration error {result.integration_error:.2g}"
    )
    return {"note": f"elpd {result.elpd:.1f}, {errors}"}


def buffet(bench, table=None, **options):
    table = bench.bfi() if table is None else table
    fit, result = bench.judged(partial(bench.bfa.ibp, table, **options))
    counts = bench.bfa.factor_count(fit)
    found = f"{counts.idxmax()} factors, probability {counts.max():.2f}"
    return result | {"note": f"{result['note']}; {found}"}


def two_modes(bench):
    """The fifth factor is either that of three Lpin genes, or a weaker one of many genes."""
    table = pd.read_csv(bench.shared / "data/nutrimouse_gene.csv")
    table = table.iloc[:, :30] if bench.tiny else table
    return bench.judged(partial(bench.bfa.factor_analysis, table, bench.factors(5)))[1]


def gene_buffet(bench):
    """Each factor has fewer genes than the one before, and a gene may have several factors."""
    rng, (n, p) = np.random.default_rng(1), (30, 160) if bench.tiny else (57, 500)
    mask = rng.random((p, 8)) < np.geomspace(0.5, 0.04, 8)
    loadings = mask * rng.choice([-1, 1], (p, 8)) * rng.uniform(0.4, 1.0, (p, 8))
    return buffet(bench, rng.normal(size=(n, 8)) @ loadings.T + 0.6 * rng.normal(size=(n, p)))


def ordinal_groups(bench):
    build = partial(bench.bfa.confirmatory, bench.bfi(), bench.bfi_pattern())
    return bench.judged(partial(build, ordinal=True, group=bench.bfi_gender()))[1]


def exploratory_groups(bench):
    build = partial(bench.bfa.factor_analysis, bench.bfi(), bench.factors(5))
    return bench.judged(partial(build, group=bench.bfi_gender()))[1]


def both_searches(bench):
    build = partial(bench.bfa.confirmatory, bench.bfi(), bench.bfi_pattern())
    return bench.judged(partial(build, cross_loadings="search", residual_pairs="search"))[1]


def groups(bench, n_groups):
    """Time the fit, and then what is usually read from it."""
    bfa, n_groups = bench.bfa, 4 if bench.tiny else n_groups
    table = pd.DataFrame(bench.simulated(100 * n_groups, 12, 2)).add_prefix("x")
    pattern = {"a": list(table.columns[::2]), "b": list(table.columns[1::2])}
    group = np.arange(len(table)) % n_groups
    fit, result = bench.judged(partial(bfa.confirmatory, table, pattern, group=group))
    sampling = bench.seconds["cpu"]
    with bench.clock():
        aligned = bfa.align(fit)
        str(bfa.summary(aligned)), bfa.reliability(aligned)
    return result | {"note": f"{result['note']}; {sampling:.1f} s of it in `sample`"}


def of_ordinal_fit(bench, function, **options):
    # With too few draws, `loo` of a tiny fit would go into refits.
    bfa, length = bench.bfa, {"draws": 150, "tune": 50, "chains": 2} if bench.tiny else {}
    model = bfa.factor_analysis(bench.bfi(), bench.factors(5), ordinal=True)
    fit = bfa.align(bfa.sample(model, **length, **ONE_CORE))
    with bench.clock():
        getattr(bfa, function)(fit, **options)
    return {}


def compare(bench, counts=(1, 2, 3), **options):
    bfa, table = bench.bfa, pd.read_csv(bench.shared / "data/nutrimouse_gene.csv")
    table = table.iloc[:12, :15] if bench.tiny else table
    fits = {k: bfa.sample(bfa.factor_analysis(table, k), **ONE_CORE) for k in counts}
    with bench.clock():
        ranking = bfa.compare(fits, **options, **ONE_CORE)
    best = ranking.iloc[0]
    return {"note": f"{best['method']}, best elpd {best['elpd']:.1f}, error {best['error']:.2g}"}


def batches(bench):
    table = bench.simulated(8000, 25, 5)
    batch = pd.DataFrame({"batch": [f"b{i // 20}" for i in range(len(table))]})
    with bench.clock():
        bench.bfa.factor_analysis(table, 5, adjust_for=batch)
    return {}


def block(bench):
    import pymc as pm

    bfa = bench.bfa
    items = bfa.datasets.holzinger_swineford()
    outcome = Shared(bench.shared).table("holzinger_swineford")["ageyr"].to_numpy(float)
    with bench.clock():
        with pm.Model() as model:
            factors = bfa.factor_block(items, bench.factors(3))
            beta = pm.Normal("beta", 0, 1, dims="column")
            mean = pm.Normal("intercept", outcome.mean(), 2) + factors.scores @ beta
            pm.Normal("outcome", mean, pm.HalfNormal("sigma", 2), observed=outcome, dims="obs")
        fit = bfa.sample(model, **bench.length(), **ONE_CORE)
    return ess_of(*(fit["posterior"][name].values for name in ("loadings", "uniqueness")))


def widest(bench):
    bfa, table = bench.bfa, bench.simulated(200, 20_000, bench.factors(10))
    fit = bench.sample(partial(bfa.factor_analysis, table, bench.factors(10)), draws=200)
    str(bfa.summary(bfa.align(fit, "varimax")))
    unit = 1 if sys.platform == "darwin" else 1024
    return {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9}


def ratings(bench, n):
    table = np.searchsorted([-1.2, -0.4, 0.4, 1.2], bench.simulated(n, 10, 2))
    return fitted(bench, table, 2, draws=200, ordinal=True)


def sweep(bench):
    bfa, table, options = bench.bfa, bench.bfi(), QUIET | {"cores": 2}
    counts, length = (
        range(1, bench.factors(8) + 1),
        {"draws": 200, "tune": 50} if bench.tiny else {},
    )
    with bench.clock():
        ranking = bfa.compare(
            bfa.sweep(bfa.factor_analysis, table, counts, **length, **options), **options
        )
    return {"note": f"{ranking.index[0]} factors first"}


def quickstart(bench):
    """Count the whole process, with its imports and any compilers that it starts."""
    with bench.clock():
        runpy.run_path(str(bench.root / "notebooks/quickstart.py"), run_name="__main__")
    return {"cpu": sum(os.times()[:4])}


def oaks(bench, taxa):
    counts, offset = bench.oaks(taxa)
    return fitted(bench, counts, 5, counts=True, offset=offset)


def wide(bench, draws):
    return fitted(bench, bench.simulated(200, 2000, bench.factors(10)), 10, draws=draws)


NAMED = [rare, loo, widest, sweep, quickstart, mcmcpack, mofa, gene_buffet, compare, batches, block]
NAMED += [ordinal_groups, exploratory_groups, both_searches, two_modes]
TASKS = {task.__name__: task for task in NAMED} | {
    "bfi": lambda bench: fitted(bench, bench.bfi(), 5, ordinal=False),
    "bfi_long": lambda bench: fitted(bench, bench.bfi(), 5, draws=5000, ordinal=False),
    "ordinal": lambda bench: fitted(bench, bench.bfi(), 5, ordinal=True),
    "buffet": partial(buffet, ordinal=False),
    "default_buffet": buffet,
    "student": lambda bench: fitted(bench, bench.bfi(), 5, likelihood="student_t"),
    "ordinal_scores": partial(of_ordinal_fit, function="factor_scores"),
    "ordinal_loo": partial(of_ordinal_fit, function="loo", **ONE_CORE),
    "ordinal_indices": partial(of_ordinal_fit, function="fit_indices"),
    "exact_loo": partial(compare, counts=(1, 3), max_refits=40),
    "few_groups": partial(groups, n_groups=4),
    "many_groups": partial(groups, n_groups=40),
    "wide": partial(wide, draws=1000),
    "wide_briefly": partial(wide, draws=200),
    "short": partial(ratings, n=1000),
    "tall": partial(ratings, n=10_000),
    "oaks": partial(oaks, taxa=15),
    "more_oaks": partial(oaks, taxa=30),
    "glmmtmb": partial(glmmtmb, taxa=15),
    "more_glmmtmb": partial(glmmtmb, taxa=30),
    "lavaan_ml": lavaan,
    "lavaan_wlsmv": partial(lavaan, options=", ordered = TRUE, estimator = 'WLSMV'"),
}
# The quickstart and the block are meant to be cold, and R has nothing to compile.
NOT_WARMED = {
    "quickstart",
    "block",
    "mcmcpack",
    "lavaan_ml",
    "lavaan_wlsmv",
    "glmmtmb",
    "more_glmmtmb",
}


def main(task, root, shared, tiny, limit):
    if not tiny and task not in NOT_WARMED:
        TASKS[task](Bench(root, shared, tiny=True))
    bench = Bench(root, shared, tiny, limit)
    result = TASKS[task](bench)
    result = bench.seconds | result
    report(result | ({"rate": result["ess"] / result["cpu"]} if "ess" in result else {}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
