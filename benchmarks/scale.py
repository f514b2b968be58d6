"""Time and memory on tall and wide data. Needs an idle machine with 10 GB free.

uv run benchmarks/scale.py --shared ../shared [part ...]
"""

import threading

import numpy as np
import psutil
from measure import QUIET, run_parts, timed

import bayesfa as bfa


def simulate(n, p, k):
    rng = np.random.default_rng(1)
    loadings = np.eye(k)[np.arange(p) % k] * rng.uniform(0.4, 0.8, (p, 1))
    noise = np.sqrt(1 - np.sum(loadings**2, axis=1))
    return rng.normal(size=(n, k)) @ loadings.T + rng.normal(size=(n, p)) * noise


def with_peak(call):
    """Return a call's result, and the most that it added to the resident memory."""
    process, done, peaks = psutil.Process(), threading.Event(), []
    before = process.memory_info().rss

    def watch():
        while not done.wait(0.05):
            peaks.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    result = call()
    done.set()
    return result, max(peaks) - before


def tall(_):
    seconds = {}
    for n in (10_000, 1_000_000):
        table = simulate(n, 25, 5)
        build = timed(lambda table=table: bfa.factor_analysis(table, 5))
        seconds[n] = timed(lambda build=build: bfa.sample(build.result, **QUIET), 3).wall
        ratio = seconds[n] / seconds[10_000]
        yield (
            f"{n:,} x 25",
            f"checks and model {build.wall:.2f} s; `sample` {seconds[n]:.2f} s (ratio {ratio:.2f})",
        )


def wide(_):
    bfa.sample(bfa.factor_analysis(simulate(100, 12, 2), 2), **QUIET)
    seconds = {}
    for p in (500, 5000):
        model = bfa.factor_analysis(simulate(200, p, 10), 10)
        run, peak = with_peak(lambda model=model: timed(lambda: bfa.sample(model, **QUIET)))
        seconds[p], size = run.wall, run.result["posterior"]["loadings"].nbytes
        yield (
            f"200 x {p}, 10 factors",
            f"`sample` {run.wall:.1f} s (ratio {run.wall / seconds[500]:.1f}); it takes at most {peak / 1e9:.2f} GB, with {size / 1e9:.2f} GB of loading draws",
        )
        rest = timed(lambda run=run: bfa.diagnose(bfa.align(run.result)))
        yield (
            "its `align` and `diagnose`",
            f"{rest.wall:.1f} s; ok: {rest.result.ok}, smallest ESS {rest.result.mixing['ess'].min():.0f}",
        )
        del run


if __name__ == "__main__":
    run_parts(__doc__, [tall, wide])
