"""The calls that speed.py measures, one in each process. They suit the release's API too.

A task first runs on a small table, which compiles or loads the kernels, and then on the real one.
"""

import json
import os
import resource
import runpy
import subprocess
import sys
import threading
import time
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from measure import QUIET, Shared, smallest_ess

ONE_CORE = QUIET | {"cores": 1}
# A wide table has millions of implied correlations. Those among so many items are judged.
JUDGED_ITEMS = 60
# Most answers in the lowest category, rare ones at both ends, and three rare ones at the top.
RARE_CUTS = ([0.3, 1.2, 1.9, 2.3], [-2.3, -1.9, 0, 1, 2, 2.3], [1, 1.7, 2.2])
R_SCRIPT = """
suppressMessages(library(%s))
x <- read.csv("table.csv")
time <- system.time(capture.output(fit <- %s))
if (inherits(fit, "mcmc")) write.csv(as.matrix(fit), "draws.csv", row.names = FALSE)
cat(time[["user.self"]] + time[["sys.self"]])
"""


def report(result):
    Path("result.json").write_text(json.dumps(result))


class Bench:
    """The tables and the clock of a task, at full size or tiny."""

    def __init__(self, root, shared, tiny, limit=0):
        self.root, self.shared, self.tiny, self.limit = Path(root), Path(shared), tiny, limit
        self.seconds = {"cpu": 0.0, "wall": 0.0}

    @property
    def bfa(self):
        import bayesfa  # The peers do not need it.

        assert Path(bayesfa.__file__).is_relative_to(self.root), bayesfa.__file__
        return bayesfa

    @contextmanager
    def clock(self):
        """Add to the seconds, and end the process when they pass the limit."""
        cpu, wall = time.process_time(), time.perf_counter()

        def so_far():
            spent = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
            return {name: self.seconds[name] + spent[name] for name in spent}

        def stop():
            report(so_far() | {"stopped": self.limit})
            for child in psutil.Process().children(recursive=True):
                child.kill()
            os._exit(0)

        timer = threading.Timer(self.limit - self.seconds["wall"], stop)
        if self.limit:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()
        self.seconds = so_far()

    def bfi(self):
        table = Shared(self.shared).table("bfi").dropna()
        return table.iloc[:200, :10] if self.tiny else table

    def simulated(self, n, p, k, seed=1):
        """Return normal rows in which each item loads 0.55 to 0.85 on one factor."""
        n, p = (min(n, 150), min(p, 200)) if self.tiny else (n, p)
        rng = np.random.default_rng(seed)
        size = rng.uniform(0.55, 0.85, p)
        common = rng.normal(size=(n, k))[:, np.arange(p) % k] * size
        return common + rng.normal(size=(n, p)) * np.sqrt(1 - size**2)

    def factors(self, k):
        return min(k, 2) if self.tiny else k

    def length(self, **given):
        return {"draws": 20, "tune": 10, "chains": 2} if self.tiny else given

    def sample(self, build, **given):
        """Build a model off the clock, and sample it on the clock."""
        model = build()
        with self.clock():
            return self.bfa.sample(model, **self.length(**given), **ONE_CORE)

    def until_converged(self, build):
        """Sample with twice the draws while `sample` warns, three times at most."""
        for draws in (1000, 2000, 4000):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                fit = self.sample(build, draws=draws)
            converged = not any(issubclass(w.category, self.bfa.ConvergenceWarning) for w in caught)
            if converged or self.tiny:
                break
        return fit, converged

    def in_r(self, library, call):
        self.bfi().to_csv("table.csv", index=False)
        return float(subprocess.check_output(["Rscript", "-e", R_SCRIPT % (library, call)]))


def ess_of(loadings, uniqueness, *others):
    p = loadings.shape[-2]
    some = np.linspace(0, p - 1, min(p, JUDGED_ITEMS)).round().astype(int)
    return {"ess": smallest_ess(loadings[..., some, :], uniqueness, *others)}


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


def buffet(bench, ordinal):
    fit, converged = bench.until_converged(partial(bench.bfa.ibp, bench.bfi(), ordinal=ordinal))
    counts = bench.bfa.factor_count(fit)
    verdict = "converged" if converged else "not converged"
    return {"note": f"{verdict}; {counts.idxmax()} factors, probability {counts.max():.2f}"}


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


def lavaan(bench, options=""):
    call = f"efa(x, nfactors = {bench.factors(5)}, rotation = 'oblimin'{options})"
    return {"cpu": bench.in_r("lavaan", call)}


def mcmcpack(bench):
    # The default's share of burn-in, in a quarter of its length.
    k, draws = bench.factors(5), 100 if bench.tiny else 5000
    call = f"MCMCfactanal(as.matrix(x), {k}, burnin = {draws // 20}, mcmc = {draws}, seed = 1)"
    cpu, sampled = bench.in_r("MCMCpack", call), pd.read_csv("draws.csv")
    loadings = sampled.filter(like="Lambda").to_numpy().reshape(1, draws, -1, k)
    noise = sampled.filter(like="Psi").to_numpy()[None]
    variance = np.sum(loadings**2, axis=-1) + noise
    return ess_of(loadings / np.sqrt(variance)[..., None], noise / variance) | {"cpu": cpu}


def mofa(bench):
    from mofapy2.run.entry_point import entry_point

    k = bench.factors(10)
    table = bench.simulated(200, 2000, k)
    with bench.clock():
        model = entry_point()
        model.set_data_options()
        model.set_data_matrix([[table]], likelihoods=["gaussian"])
        model.set_model_options(factors=k)
        model.set_train_options(seed=1, quiet=True)
        model.build()
        model.run()
    return {}


def wide(bench, draws):
    return fitted(bench, bench.simulated(200, 2000, bench.factors(10)), 10, draws=draws)


TASKS = {task.__name__: task for task in (rare, loo, widest, sweep, quickstart, mcmcpack, mofa)} | {
    "bfi": lambda bench: fitted(bench, bench.bfi(), 5, ordinal=False),
    "bfi_long": lambda bench: fitted(bench, bench.bfi(), 5, draws=5000, ordinal=False),
    "ordinal": lambda bench: fitted(bench, bench.bfi(), 5, ordinal=True),
    "buffet": partial(buffet, ordinal=False),
    "ordinal_buffet": partial(buffet, ordinal=True),
    "wide": partial(wide, draws=1000),
    "wide_briefly": partial(wide, draws=200),
    "short": partial(ratings, n=1000),
    "tall": partial(ratings, n=10_000),
    "lavaan_ml": lavaan,
    "lavaan_wlsmv": partial(lavaan, options=", ordered = TRUE, estimator = 'WLSMV'"),
}
# The quickstart is meant to be cold, and R has nothing to compile.
NOT_WARMED = {"quickstart", "mcmcpack", "lavaan_ml", "lavaan_wlsmv"}


def main(task, root, shared, tiny, limit):
    if not tiny and task not in NOT_WARMED:
        TASKS[task](Bench(root, shared, tiny=True))
    bench = Bench(root, shared, tiny, limit)
    result = TASKS[task](bench)
    result = bench.seconds | result
    report(result | ({"rate": result["ess"] / result["cpu"]} if "ess" in result else {}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
