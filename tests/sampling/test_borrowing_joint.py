"""The joint-distribution test for the moves of the columns that borrow, on their own."""

import numpy as np
import pytest

from bayesfa.core.levels import BETWEEN
from bayesfa.numerics.rows import Rows
from bayesfa.sampling.structured import borrowing
from bayesfa.sampling.structured.level_sweeps import LevelSweep
from bayesfa.sampling.structured.plan import schedule_of
from tests.sampling.joint import largest_drift
from tests.sampling.test_levels_joint import spec_for
from tests.sampling.test_structured_joint import LIMIT, prior_draws

pytestmark = pytest.mark.slow
N_CLUSTERS = 5


def loadings_of(sweep, values):
    return np.hstack([sweep.state.loadings, sweep.borrowing.loadings(values)])


def statistics(sweep, values, effects):
    own, weights = sweep.state.loadings, values[sweep.borrowing.weights_at]
    loadings, gaps = loadings_of(sweep, values), values[sweep.borrowing.borrowed_at]
    gaps = gaps - sweep.borrowing.mean
    each = [weights.any(axis=0), weights != 0, weights, weights**2, own != 0, own**2, gaps**2]
    each += [gaps @ weights * (sweep.borrowing.mean @ weights), (gaps @ weights) ** 2]
    each += [loadings @ loadings.T * (effects @ effects.T) / N_CLUSTERS]
    flat = [np.arctan(a.astype(float)).ravel() for a in each]
    return np.concatenate([weights.any(axis=0), *flat, [a.mean() for a in flat]])


def changes(draws=6000):
    spec, rng = spec_for("buffets of ratings that borrow two factors"), np.random.default_rng(1)
    free, listing = prior_draws(spec, draws), schedule_of(spec).listing
    sweep, found = LevelSweep(spec, BETWEEN), []
    state = sweep.state
    for i in range(len(free["mask"])):
        values = listing.vector({name: a[i : i + 1] for name, a in free.items()})
        sweep._read(values)
        state.mask[:], state.ridge[:] = state.loadings != 0, 1 / state.column_variance
        columns = np.hstack([loadings_of(sweep, values), np.diag(state.noise**0.5)])
        effects = columns @ rng.normal(size=(columns.shape[1], N_CLUSTERS))
        before = statistics(sweep, values, effects)
        for _ in range(3):
            rows = Rows(effects, np.zeros((1, N_CLUSTERS)), N_CLUSTERS)
            sweep.borrowing.turn(rows, state, values, rng)
        found.append(statistics(sweep, values, effects) - before)
    return np.array(found)


def test_trades_and_turns_keep_the_joint_distribution():
    found = changes()
    # The first statistic says whether the first column is in use.
    assert np.mean(found[:, 0] != 0) > 0.02
    assert largest_drift(found) < LIMIT


def test_wrong_odds_of_borrowing_are_noticed(monkeypatch):
    right = borrowing.hand_over

    def wrong(ff, fx, lender, *others):
        right(ff, fx, lender._replace(log_odds=lender.log_odds + 0.5), *others)

    monkeypatch.setattr(borrowing, "hand_over", wrong)
    assert largest_drift(changes()) > LIMIT
