"""The rows' scores and the observed information, against differences of dense likelihoods."""

import numpy as np
import pytest
from scipy import stats

from bayesfa.models.assembly import spec_of
from bayesfa.numerics.families import Transformation
from bayesfa.robust.coordinates import Coordinates
from bayesfa.robust.gauge import Gauge
from bayesfa.robust.row_scores import GroupLaw
from bayesfa.robust.smooth_forms import SmoothForm
from bayesfa.robust.spreads import Measured
from tests.robust.kinds import ITEMS, KINDS, fa, linked, rated, survey


def some_draws(spec, count=3):
    """Return flattened values that meet the model's limits."""
    rng = np.random.default_rng(0)
    flat = {n: rng.uniform(0.3, 0.6, (count, v.size)) for n, v in spec.variables.items()}
    flat |= {n: np.ones_like(flat[n]) for n in ("departure_on",) if n in flat}
    flat |= {n: flat[n] / 3 for n in ("raw_paths", "raw_covariances") if n in flat}
    if "raw_thresholds" in flat:
        flat["raw_thresholds"] += np.resize([-1.0, 0.0, 1.0], flat["raw_thresholds"].shape)
    return flat


def centred(model):
    spec = SmoothForm(spec_of(model)).spec
    return spec, Coordinates(spec, spec.structure.frames[-1], some_draws(spec))


def matrices_at(coordinates, vector, g):
    flat = {name: value.reshape(1, -1).copy() for name, value in coordinates.point.items()}
    coordinates.write(flat, vector[None])
    structure = coordinates.structure
    matrices = structure.matrices(structure.shaped(flat))
    matrices["covariance"] = structure.item_covariance(matrices)
    matrices["means"] = structure.item_effects(matrices)
    return {name: matrix[0, g] for name, matrix in matrices.items()}, flat


def slopes(function, at, step=1e-5):
    shifts = step * np.eye(len(at))
    return np.array([(function(at + s) - function(at - s)) / (2 * step) for s in shifts]).T


@pytest.mark.parametrize(
    "kind",
    [
        "no factors",
        "gaps, adjusted",
        "student-t",
        "ppca",
        "pairs and ties",
        "second order, covariate",
        "configural",
        "second-order search",
        "paths and means",
    ],
)
def test_scores_of_continuous_rows(kind):
    spec, coordinates = centred(KINDS[kind](survey(150)))
    g = coordinates.groups[-1]
    at = np.flatnonzero(spec.table.group_of_rows == g)[:3]
    values, design = ((spec.table.values - spec.centre) / spec.scale)[at], spec.design_matrix[at]

    def densities(vector):
        own, flat = matrices_at(coordinates, vector, g)
        nu = 2 + flat["raw_nu"].item() if "raw_nu" in flat else np.inf
        each = []
        for residual in values - design @ own["means"]:
            seen = ~np.isnan(residual)
            shape = own["covariance"][np.ix_(seen, seen)]
            each.append(stats.multivariate_t(shape=shape, df=nu).logpdf(residual[seen]))
        return np.array(each)

    law = GroupLaw(coordinates, g, spec.design_matrix)
    found = law.scores(law.read(spec.table.values[at], at))
    np.testing.assert_allclose(found, slopes(densities, coordinates.typical), atol=1e-5)


def test_scores_of_ordinal_rows_are_near_those_of_quadrature():
    table = rated(survey(150), ITEMS[1:])[ITEMS]
    table.iloc[0, 2] = table.iloc[1, 0] = np.nan
    spec, coordinates = centred(fa(table, 1, ordinal=ITEMS[1:]))
    values = ((spec.table.values - spec.centre) / spec.scale)[:20]
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def densities(vector):
        own = matrices_at(coordinates, vector, 0)[0]
        cells = stats.norm(
            own["means"][0] + nodes[:, None, None] * own["loadings"][:, 0], own["noise"] ** 0.5
        )
        edges = np.pad(own["thresholds"].reshape(8, 3), [(1, 0), (1, 1)], constant_values=(-99, 99))
        codes = np.nan_to_num(values * spec.table.is_ordinal).astype(int)
        mass = cells.cdf(edges[np.arange(9), codes + 1]) - cells.cdf(edges[np.arange(9), codes])
        terms = np.where(spec.table.is_ordinal, mass, cells.pdf(values))
        return np.log(weights @ np.where(np.isnan(values), 1, terms).prod(axis=-1))

    law = GroupLaw(coordinates, 0, spec.design_matrix)
    found = law.scores(law.read(spec.table.values[:20], np.arange(20)))
    np.testing.assert_allclose(found, slopes(densities, coordinates.typical), atol=0.01)


def test_scores_of_counts_and_skewed_items_are_near_those_of_quadrature():
    table = linked(survey(150))[ITEMS[:6]]
    table.iloc[0, 0] = table.iloc[1, 4] = np.nan
    offset = np.linspace(-1, 1, 150)
    spec, coordinates = centred(fa(table, 1, counts=ITEMS[:3], skewed=ITEMS[3:6], offset=offset))
    values, (nodes, weights) = spec.table.values[:10], np.polynomial.hermite_e.hermegauss(80)

    def densities(vector):
        own, flat = matrices_at(coordinates, vector, 0)
        mean = own["means"][0] + nodes[:, None, None] * own["loadings"][:, 0]
        mean, sd = spec.centre + spec.scale * mean, spec.scale * own["noise"] ** 0.5
        rates = np.exp((mean + sd * nodes[:, None, None, None])[..., :3] + offset[:10, None])
        of_counts = np.tensordot(weights, stats.poisson.pmf(values[:, :3], rates), 1)
        h = Transformation(*spec.table.skew_constants, flat["raw_skew"], flat["raw_skew_tail"])
        of_skewed = stats.norm.pdf(h.forward(values[:, 3:]), mean[..., 3:], sd[3:])
        terms = np.concatenate([of_counts, of_skewed * np.exp(h.log_jacobian(values[:, 3:]))], -1)
        return np.log(weights @ np.where(np.isnan(values), 1, terms).prod(axis=-1))

    law = GroupLaw(coordinates, 0, spec.design_matrix)
    found = law.scores(law.read(values, np.arange(10)))
    np.testing.assert_allclose(found, slopes(densities, coordinates.typical), atol=0.02)


def test_the_bend_turns_the_expected_information_into_the_observed():
    spec, coordinates = centred(fa(survey()[ITEMS], 2))
    values = (spec.table.values - spec.centre) / spec.scale
    loadings = coordinates.spans["raw_loadings"]

    def total(change, second):
        vector = coordinates.typical.copy()
        vector[loadings] += change
        covariance = matrices_at(coordinates, vector, 0)[0]["covariance"]
        return -450 * (
            np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, second))
        )

    def information(second):
        return -slopes(lambda x: slopes(lambda y: total(y, second), x, 1e-4), np.zeros(18), 1e-4)

    own = matrices_at(coordinates, coordinates.typical, 0)[0]
    residuals = values - own["means"]
    wanted = information(residuals.T @ residuals / 900) - information(own["covariance"])
    found = Measured(coordinates, np.random.default_rng(0)).bend()[loadings, loadings]
    assert np.abs(wanted).max() > 100
    np.testing.assert_allclose(found, wanted, atol=0.1)


@pytest.mark.parametrize("kind", [k for k in KINDS if k not in ("buffet", "pairs and ties")])
def test_the_gauge_keeps_the_law_of_the_rows_and_can_be_undone(kind):
    spec = SmoothForm(spec_of(KINDS[kind](survey(150)))).spec
    structure, before = spec.structure, some_draws(spec)
    for name in {"raw_loadings", "free_loadings", "raw_higher_loadings"} & set(before):
        before[name][0] *= -1

    def law(flat):
        matrices = structure.matrices(structure.shaped(flat))
        covariance, means = structure.item_covariance(matrices), structure.item_effects(matrices)
        sd = np.where(spec.table.is_ordinal, np.diagonal(covariance, 0, -2, -1) ** 0.5, 1)
        cuts = matrices["thresholds"] / sd[..., spec.table.threshold_items]
        return covariance / sd[..., None] / sd[..., None, :], means / sd[..., None, :], cuts

    flat, gauge = {n: a.copy() for n, a in before.items()}, Gauge(spec, structure.frames[-1])
    journey = gauge.fix(flat)
    for found, wanted in zip(law(flat), law(before), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-10)
    for name in {"raw_loadings", "free_loadings"} & set(flat):
        own = next(home.entries for home in gauge.homes if home.variable == name)
        assert flat[name][0, own] @ flat[name][1, own] > 0
    gauge.release(flat, journey)
    for name, values in before.items():
        np.testing.assert_allclose(flat[name], values, atol=1e-10)
