"""Runs that go on because they mixed too slowly."""

import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from bayesfa.sampling import gibbs, workers
from bayesfa.sampling.convergence import Mixing


def test_an_extended_run_keeps_thinned_draws_on_any_number_of_cores(holzinger, monkeypatch):
    monkeypatch.setattr(workers, "_WORTH_A_THREAD", 0.0)
    model = bfa.factor_analysis(holzinger, 3)

    def run(extensions, cores):
        monkeypatch.setattr(gibbs, "_EXTENSIONS", extensions)
        return bfa.sample(model, draws=400, random_seed=1, cores=cores, progressbar=False)

    # No run reaches this share, so each is extended as often as it may be.
    monkeypatch.setattr(gibbs, "_SHARE_DEAR", 100.0)
    plain, one, two = run(0, 1), run(1, 1), run(1, 2)
    assert one["posterior"].equals(two["posterior"])
    before, after = (fit["posterior"]["uniqueness"].values[0, :, 0] for fit in (plain, one))
    old, new = (fit["sample_stats"]["sweeps"].values[0, 0] for fit in (plain, one))
    kept = 360 * old // new
    assert 0 < kept < 360
    assert np.isin(after[:kept], before[40:]).all()
    assert not np.isin(after[kept:], before).any()
    assert len(np.unique(after)) == 400


def test_a_truncation_that_grows_does_not_start_the_tuning_again(holzinger, monkeypatch):
    windows, tune_window = [], gibbs.tune_window

    def crowded_below_twenty(chain, length, **options):
        windows.append((chain.spec.k, length, chain.warm))
        tune_window(chain, length, **options)
        return float(chain.spec.k < 20)

    monkeypatch.setattr(gibbs, "tune_window", crowded_below_twenty)
    spec = spec_of(bfa.ibp(holzinger)).with_loadings(n_factors=6)
    gibbs.run_gibbs(spec, gibbs.Plan(4, 20, 1, 1, False), np.random.default_rng(0))
    assert windows == [(6, 4, False), (6, 7, True), (11, 9, True), (20, 9, True)]


@pytest.mark.parametrize(("rhat", "runs_to_the_end"), [(1.6, False), (1.1, True)])
def test_buffet_chains_that_stay_apart_stop_early(holzinger, monkeypatch, rhat, runs_to_the_end):
    stuck, seen = [Mixing("a correlation", 7.0, rhat, 400, 1.01)], []
    monkeypatch.setattr(gibbs, "invariant_mixing", lambda *_, **__: stuck)
    monkeypatch.setattr(gibbs, "_JUDGED_DRAWS", 20)
    monkeypatch.setattr(gibbs, "DEFAULT_TUNE", 10)
    monkeypatch.setattr(gibbs, "_sweeps_needed", doubling(seen))
    spec = spec_of(bfa.ibp(holzinger, max_factors=6))
    gibbs.run_gibbs(spec, gibbs.Plan(20, None, 2, 1, False), np.random.default_rng(0))
    assert seen[0] < 1 / 4 <= seen[-1]
    assert (seen[-1] == 1) == runs_to_the_end


def doubling(seen):
    """Stands for `_sweeps_needed`, and notes each run's share of the most sweeps."""

    def needed(mixing, total, chains, *_):
        sweeps, most = chains[0].sweeps, chains[0].costs.most
        seen.append(sweeps / most)
        return min(most // 3 if sweeps < most // 3 else 2 * sweeps, most) if sweeps < most else None

    return needed
