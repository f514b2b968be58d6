"""`factor_block`. Only one test runs NUTS; the others put known draws into the model."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import stats

import bayesfa as bfa
from bayesfa.core.saved import settings_of, stacked
from bayesfa.models.assembly import origins_of
from tests.kinds import sampled

N = 80
PATTERN = {"a": ["x1", "x2", "x3"], "b": ["x4", "x5", "x6"]}
RNG = np.random.default_rng(3)
FACTORS = RNG.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], N)
ITEMS = pd.DataFrame(
    (0.8 * FACTORS.repeat(3, axis=1) + 0.6 * RNG.normal(size=(N, 6))) * np.arange(1, 7) + 10,
    columns=[f"x{j + 1}" for j in range(6)],
)
GAPPED = ITEMS.mask(RNG.random((N, 6)) < 0.1)
GAPPED.iloc[4] = np.nan
GRADE = FACTORS @ [0.6, -0.4] + 0.6 * RNG.normal(size=N)


def outcome(block, observed=GRADE, **dims):
    beta = pm.Normal("beta", dims=block.dims[1])
    return pm.Normal("grade", block.scores @ beta, 0.6, observed=observed, **dims)


def evaluated(model, tensor, point):
    inputs = [model[name] for name in point]
    function = pytensor.function(inputs, tensor, mode="FAST_COMPILE", on_unused_input="ignore")
    return function(*point.values())


def made_up_draws(model, draws=50):
    """Gibbs draws of each block on its own, and normal draws of all other variables."""
    rng, arrays = np.random.default_rng(0), {}
    for origin in origins_of(model):
        alone = bfa.sampling.run.refit(origin.spec, None, draws=draws, tune=50, chains=2, seed=1)[0]
        arrays |= {origin.name(v): alone.posterior[v].to_numpy() for v in origin.spec.variables}
    for rv in model.free_RVs:
        shape = rv.shape.eval(mode="FAST_COMPILE")
        spread = 1 if "score" in rv.name else 0.3
        arrays.setdefault(rv.name, spread * rng.normal(size=(2, draws, *shape)))
    dims = {name: list(dims) for name, dims in model.named_vars_to_dims.items()}
    return az.from_dict({"posterior": arrays}, dims=dims)


def outcome_given_items(fit, rows, beta):
    """The closed form of log p(grade | items) in each draw, by dense normal conditioning."""
    loadings, sd = stacked(fit, "loadings"), stacked(fit, "item_sd")
    corr = stacked(fit, "factor_corr")
    result = np.empty((len(sd), N))
    for d, (mean, unique) in enumerate(
        zip(*(stacked(fit, n) for n in ("item_mean", "uniqueness")), strict=True)
    ):
        covariance = loadings[d] @ corr[d] @ loadings[d].T + np.diag(unique)
        cross, total = loadings[d] @ corr[d] @ beta[d], beta[d] @ corr[d] @ beta[d] + 0.36
        for i, row in enumerate((rows.to_numpy() - mean) / sd[d]):
            seen = ~np.isnan(row)
            slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], cross[seen])
            variance, error = total - slopes @ cross[seen], GRADE[i] - slopes @ row[seen]
            result[d, i] = -0.5 * (np.log(2 * np.pi * variance) + error**2 / variance)
    return result


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
@pytest.mark.parametrize("rows", [ITEMS, GAPPED], ids=["complete", "gaps"])
def test_scores_have_their_distribution_given_the_items(rows, likelihood):
    with pm.Model() as model:
        block = bfa.factor_block(rows, PATTERN, likelihood=likelihood)
    spec, root = origins_of(model)[0].spec, np.array([[1, 0], [0.6, 0.8]])
    point = {"free_loadings": np.linspace(0.5, 0.9, 6), "noise_variance": np.linspace(0.6, 0.3, 6)}
    point |= {"corr_cholesky": root, "raw_mean": np.full(6, 0.1)}
    heavy = {"raw_nu": np.array(3.0), "score_weight": np.ones(N)} if spec.has_heavy_tails else {}

    def scores(noise):
        return evaluated(
            model, block.scores, point | heavy | {"score_noise": np.tile(noise, (N, 1))}
        )

    centre = scores(np.zeros(2))
    steps = np.stack([scores(unit) - centre for unit in np.eye(2)], axis=1)
    loadings, corr = evaluated(model, block.loadings, point), root @ root.T
    covariance = loadings @ corr @ loadings.T + np.diag(point["noise_variance"] * spec.scale**2)
    for i, row in enumerate(rows.to_numpy() - spec.centre - 0.1 * spec.scale):
        seen = ~np.isnan(row)
        inverse, cross = np.linalg.inv(covariance[np.ix_(seen, seen)]), loadings[seen] @ corr
        np.testing.assert_allclose(centre[i], row[seen] @ inverse @ cross, atol=1e-10)
        # A t with nu + p degrees and scale (nu + d) / (nu + p) is z sqrt((nu + d) / chi-square).
        size = 5 + row[seen] @ inverse @ row[seen] if heavy else 1
        expected = size * (corr - cross.T @ inverse @ cross)
        np.testing.assert_allclose(steps[i].T @ steps[i], expected, atol=1e-10)
    if heavy:
        density = evaluated(model, pm.logp(model["score_weight"], 2.0), {"raw_nu": np.array(3.0)})
        np.testing.assert_allclose(density, stats.chi2.logpdf(2, 5 + rows.count(axis=1)))


THREE = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9"


@pytest.mark.parametrize(
    "text",
    [
        f"{THREE}; x1 ~~ x9; x7 ~~ x8",
        "a =~ x1 + l*x2 + l*x3; b =~ x4 + 0.9*x5 + x6; c =~ x7 + x8 + x9; a ~~ 0*c",
        f"{THREE}; g =~ a + b + c; x2 ~~ x7",
    ],
    ids=["pairs", "ties", "higher"],
)
def test_a_block_takes_what_a_text_can_say(holzinger, text):
    rows = holzinger.iloc[:60].mask(np.eye(60, 9, dtype=bool))
    alone = sampled(bfa.confirmatory(rows, text), 5, tune=20, chains=1)
    with pm.Model() as model:
        block = bfa.factor_block(rows, text)
    draw = alone.posterior.isel(chain=0, draw=0)
    point = {name: draw[name].to_numpy() for name in origins_of(model)[0].spec.variables}

    def scores(noise):
        return evaluated(model, block.scores, point | {"score_noise": np.tile(noise, (60, 1))})

    centre = scores(np.zeros(3))
    steps = np.stack([scores(unit) - centre for unit in np.eye(3)], axis=1)
    loadings, corr = draw["loadings"].to_numpy(), draw["factor_corr"].to_numpy()
    implied = bfa.implied_covariance(alone, units="standardised")[0, 0].to_numpy()
    z = (rows - draw["item_mean"].to_numpy()) / draw["item_sd"].to_numpy()
    for i, row in enumerate(z.to_numpy()):
        seen = ~np.isnan(row)
        inverse, cross = np.linalg.inv(implied[np.ix_(seen, seen)]), loadings[seen] @ corr
        np.testing.assert_allclose(centre[i], row[seen] @ inverse @ cross, atol=1e-8)
        expected = corr - cross.T @ inverse @ cross
        np.testing.assert_allclose(steps[i].T @ steps[i], expected, atol=1e-8)
    density = evaluated(model, pm.logp(model["x"], rows.to_numpy()), point)
    np.testing.assert_allclose(density, alone["log_likelihood"]["x"][0, 0])


@pytest.mark.slow
def test_an_outcome_on_a_block_is_one_more_item_of_the_factors(tmp_path):
    """With a normal outcome the model is a confirmatory one, which Gibbs samples its own way."""
    items = ITEMS - 10
    loading_sd, mean_sd = 0.7, 3.0
    priors = {"loadings": pm.Normal.dist(0, loading_sd), "noise_variance": pm.Gamma.dist(2, 2)}
    grade = (GRADE - GRADE.mean()) / GRADE.std(ddof=1)
    with pm.Model() as model:
        block = bfa.factor_block(items, PATTERN, priors=priors)
        mean = pm.Normal("intercept", 0, mean_sd) + block.scores @ pm.Normal(
            "beta", 0, loading_sd, dims="column"
        )
        pm.Normal("grade", mean, pm.Gamma("variance", 2, 2) ** 0.5, observed=grade, dims="obs")
    options = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    bfa.sample(model, tune=400, **options).to_netcdf(tmp_path / "fit.nc")
    fit = bfa.align(xr.load_datatree(tmp_path / "fit.nc"), like_loadings="beta")
    pattern = {name: [*own, "grade"] for name, own in PATTERN.items()}
    whole = bfa.confirmatory(items.assign(grade=grade), pattern, priors=priors)
    gibbs = bfa.align(bfa.sample(whole, **options))

    theirs = (gibbs.posterior["loadings"] * gibbs.posterior["item_sd"]).sel(item="grade", drop=True)
    both = [fit.posterior["aligned_beta"], theirs]
    for statistic, method in [(np.mean, "mean"), (np.std, "sd")]:
        first, second = (draws.reduce(statistic, ["chain", "draw"]) for draws in both)
        error = np.hypot(*(az.mcse(draws, method=method).to_numpy() for draws in both))
        assert (abs(first - second) < 4 * error).all()
    assert bfa.diagnose(fit).ok
    assert "a block of a larger model" in bfa.summary(fit).to_text()
    assert fit.posterior["aligned_scores"].shape == (2, 1000, N, 2)
    ours, exact = bfa.loo(fit, progressbar=False), bfa.loo(gibbs, progressbar=False)
    assert ours.n_data_points == N
    # The builder also allows for the left-out row's part in the scaling, which is worth 3 p / n.
    assert ours.elpd == pytest.approx(exact.elpd, abs=4 * np.hypot(ours.mcse, exact.mcse) + 21 / N)


@pytest.fixture(scope="module")
def regression():
    with pm.Model() as model:
        outcome(bfa.factor_block(GAPPED, PATTERN, name="skill"))
    return bfa.align(made_up_draws(model), model=model, like_loadings="beta")


def test_an_outcomes_term_has_the_scores_integrated_out(regression):
    exact = outcome_given_items(regression, GAPPED, stacked(regression, "aligned_beta"))
    stored = regression["log_likelihood"]["grade"].to_numpy().reshape(exact.shape)
    assert np.median(np.abs(stored - exact)) < 0.02
    # These draws of the noise come from its prior, under which the average has no bias.
    ratio = np.exp(stored - exact)
    assert ratio.mean() == pytest.approx(1, abs=4 * ratio.std() / np.sqrt(ratio.size))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning", "ignore:Estimated shape")
def test_loo_scores_what_it_is_told(regression):
    everything, items = bfa.loo(regression), bfa.loo(regression, var_names="skill_x")
    grade = bfa.loo(regression, var_names=["grade"])
    assert [r.n_data_points for r in (everything, items, grade)] == [N, N - 1, N]
    theirs = az.loo(regression, var_name="grade", reff=1.0)
    assert grade.elpd == pytest.approx(theirs.elpd, abs=0.5)
    plain = bfa.sample(bfa.confirmatory(GAPPED, PATTERN), draws=100, cores=1, progressbar=False)
    assert len(bfa.compare({"block": items, "alone": plain}, progressbar=False)) == 2
    with pytest.raises(bfa.DataError, match="var_names"):
        bfa.compare({"block": regression, "alone": plain}, progressbar=False)
    with pytest.raises(ValueError, match=r"observed variables \['skill_x', 'grade'\]"):
        bfa.loo(regression, var_names="y")
    with pytest.raises(ValueError, match="a block of a larger model"):
        bfa.kfold(regression)


@pytest.mark.filterwarnings("ignore:Data in grade contains missing")
@pytest.mark.parametrize("how", ["subset", "imputed", "repeated", "pooled"])
def test_outcomes_find_their_rows(how):
    known = np.flatnonzero(np.arange(N) % 3)[::-1]
    with pm.Model() as model:
        mean = bfa.factor_block(ITEMS, 1).scores[:, 0] * pm.Normal("slope")
        if how == "imputed":
            pm.Normal("grade", mean, observed=np.where(np.arange(N) % 3, GRADE, np.nan))
        elif how == "pooled":
            pm.Normal("grade", mean - mean.mean(), observed=GRADE, dims="obs")
        else:
            at = known if how == "subset" else np.tile(known, 2)
            pm.Bernoulli("grade", logit_p=mean[at], observed=GRADE[at] > 0)
    fit = bfa.align(made_up_draws(model, 20), model=model)
    if how == "pooled":
        with pytest.raises(ValueError, match="grade cannot be divided among the rows"):
            bfa.loo(fit)
    else:
        scored = fit["row_likelihood"]["outcomes"].any(["chain", "draw"])
        assert np.flatnonzero(scored).tolist() == sorted(known)


@pytest.mark.slow
def test_several_blocks_are_aligned_one_after_the_other():
    others = pd.DataFrame(
        ITEMS.to_numpy()[:, ::-1] + RNG.normal(size=(N, 6)), columns=list("uvwxyz")
    )
    with pm.Model() as model:
        first, second = bfa.factor_block(ITEMS, 2), bfa.factor_block(others, 2, name="mood")
        weights = pm.Normal("weights", dims=("column", "mood_column"))
        mean = ((first.scores @ weights) * second.scores).sum(axis=1)
        pm.Normal("grade", mean, observed=GRADE, dims="obs")
    draws = made_up_draws(model)
    with pytest.raises(ValueError, match=r"blocks \['unnamed', 'mood'\]"):
        bfa.align(draws, model=model)
    with pytest.raises(ValueError, match="block='mode' is not"):
        bfa.align(draws, model=model, block="mode")
    one = bfa.align(draws, "oblimin", model=model, block="unnamed", like_loadings="weights")
    two = bfa.align(one, "promax", block="mood", like_loadings="weights")
    assert list(bfa.summary(two).items) == list("uvwxyz")
    assert two.posterior["aligned_weights"].dims[2:] == ("unnamed_factor", "factor")
    left, right = (fit["alignment"]["transform"].to_numpy() for fit in (one, two))
    expected = left.mT @ draws.posterior["weights"].to_numpy() @ right
    np.testing.assert_allclose(two.posterior["aligned_weights"], expected, atol=1e-12)
    back = bfa.align(two, "oblimin", block="unnamed")
    xr.testing.assert_allclose(back.posterior["loadings"], one.posterior["loadings"])
    np.testing.assert_allclose(back.posterior["aligned_weights"], expected, atol=1e-10)
    assert settings_of(back)["rows"]["items"] == ["x", "mood_x"]


def test_pymcs_draws_of_a_builders_model_become_a_fit():
    with bfa.factor_analysis(ITEMS, 2) as model:
        pm.Normal("grade", pm.Normal("level"), observed=GRADE, dims="obs")
    draws = made_up_draws(model)
    fit = bfa.align(draws, "oblimin", model=model)
    assert len(bfa.factor_scores(fit)) > 0
    expected = stats.norm.logpdf(GRADE, draws.posterior["level"].to_numpy()[..., None])
    np.testing.assert_allclose(fit["log_likelihood"]["grade"], expected)
    with pytest.raises(ValueError, match="pass model="):
        bfa.align(draws)
    with pytest.raises(ValueError, match=r"lacks .*free_loadings"):
        bfa.align(draws, model=bfa.confirmatory(ITEMS, PATTERN))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
@pytest.mark.parametrize("factors", [PATTERN, 1, {"a": list(ITEMS)}])
def test_an_ordinal_block_has_scores_and_an_elpd(factors):
    with pm.Model() as model:
        outcome(bfa.factor_block(ITEMS.apply(pd.qcut, q=3, labels=False), factors, ordinal=True))
    fit = bfa.align(made_up_draws(model, 20), model=model, like_loadings="beta")
    assert "thresholds" in fit.posterior
    assert -N * 6 * np.log(3) < bfa.loo(fit, var_names="x").elpd < 0


def test_bad_blocks_are_refused_and_leave_the_model_as_it_was():
    with pytest.raises(TypeError, match="inside `with"):
        bfa.factor_block(ITEMS, 2)
    with bfa.factor_analysis(ITEMS, 2), pytest.raises(TypeError, match="comes from a builder"):
        bfa.factor_block(ITEMS, 1, name="more")
    with pm.Model() as model:
        bfa.factor_block(ITEMS, 1)
        pm.Normal("b_scores")
        before = list(model.named_vars), list(model.coords)
        for data, factors, options, message in [
            (ITEMS, 1, {"name": None}, "a new name="),
            (ITEMS, 1, {"name": "a/b"}, "a word of letters"),
            (ITEMS, 1, {"name": "b"}, r"its own \['b_scores'\]"),
            (ITEMS[::-1], 1, {}, "in another order"),
            (ITEMS, 0, {}, "at least one factor"),
            (ITEMS, 1, {"correlated": True}, "with a pattern"),
            (ITEMS, "a =~ x1 + x2 + x3 + x4; a ~ x6", {}, "cannot be regressed"),
            (ITEMS, PATTERN, {"residual_pairs": "search"}, "cannot make a search"),
            (bfa.Covariance(ITEMS.cov(), N), 1, {}, "needs the rows"),
        ]:
            with pytest.raises(ValueError, match=message):
                bfa.factor_block(data, factors, **{"name": "c"} | options)
        assert (list(model.named_vars), list(model.coords)) == before
        assert bfa.factor_block(ITEMS[:50], 1, name="some").dims == ("some_obs", "some_column")
