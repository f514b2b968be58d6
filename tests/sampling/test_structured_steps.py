"""The steps of the sampler of structures, against dense NumPy algebra."""

from dataclasses import replace

import numpy as np
import pytest

from bayesfa.models import parts
from bayesfa.models.layout.ties import Tied
from bayesfa.numerics.compiling import kernel
from bayesfa.sampling.structured import engine, records
from bayesfa.sampling.structured.coefficients import parabola
from bayesfa.sampling.structured.completions import FilledGroups
from bayesfa.sampling.structured.general_sweep import bartlett_scores, new_evidence, refresh
from bayesfa.sampling.structured.item_regression import condition, remove_item, subtract_effects
from bayesfa.sampling.structured.linear import block_system, normal_equations
from bayesfa.sampling.structured.moves import log_likelihood, set_value
from tests.sampling.test_structured_joint import CORRELATED, PATTERN, dense, prior_draws, spec_of


@kernel
def judged(rows, state, model, index, step):
    """Return a move's log-likelihood before and after a step, its slope, and a block's system."""
    evidence, move, matrices = (
        new_evidence(rows, state, np.empty(0), False),
        model.moves[index],
        state.matrices,
    )
    refresh(model, state)
    subtract_effects(rows, matrices, evidence.given.residuals)
    if move.context == records.MEANS:
        return 0.0, 0.0, block_system(move, model, state, normal_equations(rows, matrices))
    slope, i = 0.0, model.members[move.start].parameter
    for g in range(len(rows.n)):
        condition(g, -1, rows, matrices, evidence.given)
        bartlett_scores(g, state, evidence)
        if move.context == records.ITEM:
            remove_item(move.item, g, rows, matrices, evidence.given)
    if move.context == records.ITEM and move.additive:
        slope = parabola(move, model, state, evidence.given)[1]
    before = log_likelihood(move, 0.0, state, evidence)
    set_value(i, state.values[i] + step, model, state.values, state.cells)
    return log_likelihood(move, 0.0, state, evidence) - before, slope, np.empty((0, 0))


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    tied = [Tied("loadings", g, j, 0, j + 1.0, ["s"]) for g in (0, 1) for j in (0, 1)]
    spec = spec_of(
        rng.normal(size=(40, 5)),
        parts.Pattern(2, PATTERN),
        *(2, 1, None, {"n_covariates": 1, "invariance": "scalar", "tied": tied}),
        factors=CORRELATED,
        noise=parts.Noise(residual_pairs=[(1, 3), (3, 4)]),
    )
    spec = replace(spec, loadings=replace(spec.loadings, column_prior=(5, 2)))
    point = {name: a[0] for name, a in prior_draws(spec, 5).items()}
    point["noise_variance"] += 0.2
    return spec, point, FilledGroups(spec).rows


def dense_log_likelihood(spec, values):
    mean, covariance, _ = dense(spec, engine.decode(spec, values[None]))
    errors = (spec.table.values - mean[0])[..., None]
    distance = errors.mT @ np.linalg.solve(covariance[0], errors)
    return -0.5 * (distance.sum() + np.linalg.slogdet(covariance[0])[1].sum())


@pytest.mark.slow
@pytest.mark.parametrize("context", ["WHOLE", "ITEM", "FACTORS"])
def test_each_context_sees_the_change_in_the_whole_likelihood(case, context):
    (spec, point, rows), step = case, 1e-5
    moves = engine.encode(spec, point, None)[1].moves
    chosen = np.flatnonzero((moves["context"] == getattr(records, context)) & (moves["column"] < 0))
    assert len(chosen)
    for index in chosen:
        state, model = engine.encode(spec, point, None)
        model.moves["keeps"], before = 0, dense_log_likelihood(spec, state.values)
        change, slope, _ = judged(rows, state, model, index, step)
        assert change == pytest.approx(dense_log_likelihood(spec, state.values) - before, abs=1e-9)
        if context == "ITEM" and moves["additive"][index]:
            assert slope == pytest.approx(change / step, rel=0.01, abs=0.01)


@pytest.mark.slow
def test_the_means_blocks_are_the_likelihoods_quadratic(case):
    (spec, point, rows), rng = case, np.random.default_rng(1)
    moves = engine.encode(spec, point, None)[1].moves
    for index in np.flatnonzero(moves["context"] == records.MEANS):
        state, model = engine.encode(spec, point, None)
        system = judged(rows, state, model, index, 0.0)[2]
        at = model.members["parameter"][moves["start"][index] : moves["stop"][index]]
        before, state.values[at] = (
            dense_log_likelihood(spec, state.values),
            rng.normal(size=len(at)),
        )
        x, sd = state.values[at], model.parameters["second"][at]
        exact = dense_log_likelihood(spec, state.values) - before - np.sum((x / sd) ** 2) / 2
        upper = np.triu(system[:-1, : len(x)])
        precision = upper + np.triu(upper, 1).T
        assert system[:-1, len(x)] @ x - x @ precision @ x / 2 == pytest.approx(exact)
