"""Speed against R, plain PyMC and `import pymc`, as ratios in one run. Needs an idle machine.

uv run benchmarks/speed.py --shared ../shared [part ...]
"""

import os
import runpy
import subprocess
import tempfile
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pandas as pd
from measure import (
    QUIET,
    fit_ess,
    import_seconds,
    in_new_process,
    matched,
    run_parts,
    smallest_ess,
    timed,
)
from threadpoolctl import threadpool_limits

import bayesfa as bfa
from bayesfa.comparison.likelihood import evaluate
from bayesfa.core.saved import table_of
from bayesfa.models.assembly import spec_of
from bayesfa.sampling.gibbs import Plan
from bayesfa.sampling.nuts import compile_nuts, run_compiled

MCMCPACK = """
suppressMessages(library(MCMCpack))
args <- commandArgs(TRUE)
x <- as.matrix(read.csv(args[1]))
time <- system.time(capture.output(draws <- %s))
write.csv(as.matrix(draws), args[1], row.names = FALSE)
cat(time[["user.self"]] + time[["sys.self"]])
"""
FIRST_RUN = """
import json, time
import bayesfa as bfa
model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3)
seconds = []
for _ in range(2):
    start = time.perf_counter()
    str(bfa.summary(bfa.align(bfa.sample(model, random_seed=1, progressbar=False), "oblimin")))
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds))
"""


def mcmcpack(table, call):
    """Return the draws of an MCMCpack call, and its CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        table.to_csv(path, index=False)
        done = subprocess.run(
            ["Rscript", "-e", MCMCPACK % call, path], check=True, stdout=subprocess.PIPE
        )
        return pd.read_csv(path), float(done.stdout)


def standardised_ess(loadings, noise):
    variance = np.sum(loadings**2, axis=-1) + noise
    return smallest_ess(loadings / np.sqrt(variance)[..., None], noise / variance)


def efficiency(shared):
    table = shared.table("bfi").dropna()
    model = bfa.factor_analysis(table, 5)
    bfa.sample(model, **QUIET)
    rates = {}
    for draws in (1000, 5000):
        run = timed(lambda draws=draws: bfa.sample(model, draws=draws, **QUIET), 3)
        rates[draws] = (ess := fit_ess(run.result)) / run.cpu
        yield (
            f"`sample`, `draws={draws}`",
            f"ESS {ess:.0f} in {run.cpu:.2f} CPU s: {rates[draws]:.0f}/s",
        )

    def against(name, ess, cpu):
        ratios = " and ".join(f"{rate * cpu / ess:.0f}" for rate in rates.values())
        return (
            name,
            f"ESS {ess:.0f} in {cpu:.1f} CPU s: {ess / cpu:.1f}/s. Ours are {ratios} times that",
        )

    # The default's share of burn-in, in a quarter of its length.
    draws, cpu = mcmcpack(table, "MCMCfactanal(x, 5, burnin = 250, mcmc = 5000, seed = 1)")
    loadings = draws.filter(like="Lambda").to_numpy().reshape(1, -1, 25, 5)
    yield against(
        "`MCMCfactanal`", standardised_ess(loadings, draws.filter(like="Psi").to_numpy()[None]), cpu
    )

    with threadpool_limits(1):
        rng = np.random.default_rng(1)
        compiled = compile_nuts(model, rng)[0]
        run = timed(lambda: run_compiled(model, compiled, Plan(1000, None, 4, 2, False), None, rng))
        yield against(
            "our NUTS route, without compilation",
            fit_ess({"posterior": run.result.posterior}),
            run.cpu,
        )

        build = runpy.run_path(str(Path(__file__).parents[1] / "models/factor_analysis.py"))[
            "build"
        ]
        # From random starts its chains end in different modes, so it is given the answer.
        anchors, means = (
            spec_of(model).loadings.anchors,
            run.result.posterior.mean(("chain", "draw")),
        )
        free = np.ones((25, 5), dtype=bool)
        free[anchors] = np.tri(5, 5, -1, dtype=bool)
        start = means["raw_loadings"].values
        compiled = nutpie.compile_pymc_model(
            build(table.to_numpy(), anchors),
            initial_points={"diagonal": np.diag(start[anchors]), "below": start[free]},
            jitter_rvs=set(),
        )
        plain = timed(
            lambda: nutpie.sample(compiled, chains=4, cores=2, seed=1, progress_bar=False)
        )
    posterior = plain.result["posterior"]
    ess = standardised_ess(posterior["raw_loadings"].values, posterior["noise_variance"].values)
    yield against("`models/factor_analysis.py`, without compilation", ess, plain.cpu)

    sweep = timed(
        lambda: bfa.compare(
            bfa.sweep(bfa.factor_analysis, table, range(1, 9), **QUIET), progressbar=False
        )
    )
    yield (
        "sweep of 1 to 8 factors with `compare`",
        f"{sweep.wall:.0f} s; that script's one fit takes {plain.wall:.0f} s",
    )


def in_imports(run, unit):
    return f"{run.wall:.2f} s, {run.wall / unit:.2f} imports"


def latency(shared):
    unit, table = import_seconds(), shared.table("bfi")
    yield "`import pymc`", f"{unit:.2f} s"
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache}
        (cold, warm), (cached, _) = (in_new_process(FIRST_RUN, env) for _ in range(2))
    yield (
        "compilation in the first `sample`, `align` and `summary`",
        f"{cold - warm:.1f} s, {(cold - warm) / unit:.1f} imports",
    )
    yield "loading the cached kernels in a new process", f"{cached - warm:.2f} s"

    complete, gapped = (bfa.factor_analysis(t, 5) for t in (table.dropna(), table))
    loop = timed(lambda: str(bfa.summary(bfa.align(bfa.sample(complete, **QUIET), "oblimin"))), 3)
    yield "warm `sample`, `align` and `summary`, bfi", in_imports(loop, unit)
    first, second = (timed(lambda m=m: bfa.sample(m, **QUIET), 3).wall for m in (complete, gapped))
    yield (
        "`sample` on all 2800 rows of bfi",
        f"{second:.2f} s, {second / first:.1f} times the complete rows",
    )


def count_mixing(fit):
    counts = bfa.factor_count(fit)
    ess, rhat = (f(fit, var_names="n_factors")["n_factors"].item() for f in (az.ess, az.rhat))
    return f"mode {counts.idxmax()} ({counts.max():.2f}), ESS {ess:.0f}, R-hat {rhat:.3f}"


def buffet(shared):
    unit, rng = import_seconds(), np.random.default_rng(1)
    tables = {
        "Holzinger-Swineford": bfa.datasets.holzinger_swineford(),
        "exchange rates": shared.table("exchange_rates"),
        "noise, 300 x 12": rng.normal(size=(300, 12)),
        "200 x 500, every loading 0.15": 0.15 * rng.normal(size=(200, 1))
        + rng.normal(0, np.sqrt(1 - 0.15**2), (200, 500)),
        "bfi": shared.table("bfi").dropna(),
    }
    bfa.sample(bfa.ibp(tables["exchange rates"]), **QUIET)
    for name, table in tables.items():
        run = timed(lambda table=table: bfa.sample(bfa.ibp(table), **QUIET))
        yield f"`ibp`, {name}", f"{count_mixing(run.result)}; {in_imports(run, unit)}"


def ordinal_log_likelihood(fit, loadings, factor_corr, thresholds):
    point = fit.isel(chain=[0], draw=[0]).copy(deep=True)
    uniqueness = 1 - np.sum(loadings @ factor_corr * loadings, axis=1)
    values = {"loadings": loadings, "factor_corr": factor_corr, "thresholds": thresholds.ravel()}
    for name, value in (values | {"uniqueness": uniqueness}).items():
        point["posterior"][name].values[0, 0] = value
    return evaluate(point, table_of(fit))[0].sum()


def ordinal(shared):
    unit, table = import_seconds(), shared.table("bfi").dropna()
    bfa.sample(bfa.factor_analysis(table.iloc[:100, :5], 1, ordinal=True), **QUIET)
    run = timed(lambda: bfa.sample(bfa.factor_analysis(table, 5, ordinal=True), **QUIET))
    fit, ess = bfa.align(run.result, "oblimin"), fit_ess(run.result)
    yield (
        "ordinal bfi",
        f"ok: {bfa.diagnose(fit).ok}; ESS {ess:.0f} in {run.cpu:.0f} CPU s; {in_imports(run, unit)}",
    )
    reference = shared.reference("bfi_ordinal_oblimin")
    thresholds = fit["posterior"]["thresholds"].mean(("chain", "draw")).values
    gaps = (
        matched(fit, reference["loadings"]) - reference["loadings"],
        thresholds - np.ravel(reference["thresholds"]),
    )
    yield (
        "largest gap to lavaan in loadings and thresholds",
        " and ".join(f"{np.abs(g).max():.3f}" for g in gaps),
    )

    ours = fit["posterior"].to_dataset().mean(("chain", "draw"))
    names = ("loadings", "factor_corr", "thresholds")
    gain = ordinal_log_likelihood(fit, *(ours[name].values for name in names))
    gain -= ordinal_log_likelihood(fit, *(np.array(reference[name]) for name in names))
    yield "log-likelihood of our posterior mean over that of lavaan's estimate", f"{gain:.0f}"

    call = "MCMCordfactanal(x, 5, burnin = 100, mcmc = 2000, seed = 1)"
    draws, cpu = mcmcpack(table, call)
    loadings = draws.filter(like="Lambda").to_numpy().reshape(1, -1, 25, 6)[..., 1:]
    variance = np.sum(loadings**2, axis=-1) + 1
    cuts = draws.filter(like="gamma").to_numpy()[None]
    theirs = smallest_ess(loadings / np.sqrt(variance)[..., None], 1 / variance, cuts)
    yield (
        "`MCMCordfactanal`",
        f"ESS {theirs:.1f} in {cpu:.0f} CPU s. Ours is {ess / run.cpu * cpu / theirs:.0f} times that",
    )


if __name__ == "__main__":
    run_parts(__doc__, [efficiency, latency, buffet, ordinal])
