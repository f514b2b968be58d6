"""The tables and the clock of a task of speed.py."""

import json
import os
import threading
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from measure import QUIET, Shared, smallest_ess

ONE_CORE = QUIET | {"cores": 1}
# A wide table has millions of implied correlations. Those among so many items are judged.
JUDGED_ITEMS = 60


def ess_of(loadings, uniqueness, *others):
    p = loadings.shape[-2]
    some = np.linspace(0, p - 1, min(p, JUDGED_ITEMS)).round().astype(int)
    return {"ess": smallest_ess(loadings[..., some, :], uniqueness, *others)}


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

    def bfi_pattern(self):
        items = self.bfi().columns
        return {trait: [x for x in items if x[0] == trait] for trait in dict.fromkeys(items.str[0])}

    def bfi_gender(self):
        return pd.read_csv(self.shared / "data/bfi.csv")["gender"][self.bfi().index]

    def oaks(self, taxa):
        """Return the counts of the taxa with the most reads, and the log depth of each cell."""
        oaks = Shared(self.shared).table("oaks")
        counts = oaks[oaks.iloc[:, 3:].sum().nlargest(6 if self.tiny else taxa).index]
        depths = [oaks["bacteria_depth" if x.startswith("b_") else "fungi_depth"] for x in counts]
        # R sorts the names.
        names = [f"t{j:03}" for j in range(counts.shape[1])]
        return counts.set_axis(names, axis=1), pd.DataFrame(np.log(depths).T, columns=names)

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

    def judged(self, build):
        """Sample until converged. Return the fit, and the ESS of its slowest quantity."""
        fit, converged = self.until_converged(build)
        mixing = self.bfa.diagnose(fit).mixing
        sweeps = float(fit["sample_stats"]["sweeps"].mean())
        verdict = "converged" if converged else "not converged"
        note = f"{verdict} at {fit['posterior'].sizes['draw']} draws of {sweeps:.0f} sweeps"
        return fit, {"ess": float(mixing["ess"].min()), "note": note}
