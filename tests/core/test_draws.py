"""Every result takes the items' covariance from `Draws.standardised`."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayesfa as bfa
from bayesfa.core.saved import table_of
from bayesfa.fits.draws import Draws
from tests.core.test_saved import EXPECTED, load
from tests.kinds import sampled

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")


@pytest.fixture
def paired(holzinger_fit, monkeypatch):
    """One draw, twice, whose last two items get a residual correlation of 0.4; and its matrices."""
    fit, plain = holzinger_fit.isel(chain=[0], draw=[0, 0]), Draws.standardised

    def with_a_pair(self, items=slice(None)):
        columns, noise = plain(self)
        shared = 0.4 * noise * (np.arange(9) >= 7)
        columns = np.concatenate([columns, np.sqrt(shared)[..., None]], axis=-1)
        return columns[:, items], (noise - shared)[:, items]

    monkeypatch.setattr(Draws, "standardised", with_a_pair)
    draw = {name: array.values[0, 0] for name, array in fit.posterior.data_vars.items()}
    structure = draw["loadings"] @ draw["factor_corr"]
    corr = structure @ draw["loadings"].T + np.diag(draw["uniqueness"])
    corr[[7, 8], [8, 7]] += 0.4 * np.sqrt(draw["uniqueness"][7:].prod())
    return fit, draw, structure, corr


def test_residual_columns_reach_the_fit_and_the_density(paired, holzinger):
    fit, draw, _, corr = paired
    np.testing.assert_allclose(Draws.of(fit).implied()[0], corr)
    assert bfa.residuals(fit).loc[("x8", "x9"), "implied"] == pytest.approx(corr[7, 8])
    ratio = draw["item_sd"] / holzinger.std().to_numpy()
    srmr = np.sqrt(np.sum(np.triu(holzinger.corr() - corr * np.outer(ratio, ratio)) ** 2) / 45)
    assert bfa.fit_indices(fit).loc["srmr", "mean"] == pytest.approx(srmr)
    law = stats.multivariate_normal(draw["item_mean"], corr * np.outer(*[draw["item_sd"]] * 2))
    logs = Draws.of(fit).row_log_likelihood(holzinger.to_numpy())
    np.testing.assert_allclose(logs[0], law.logpdf(holzinger))


def test_residual_columns_reach_the_scores_and_count_as_error(paired, holzinger):
    fit, draw, structure, corr = paired
    weights, rows = np.linalg.solve(corr, structure), holzinger.to_numpy()
    expected = (rows - draw["item_mean"]) / draw["item_sd"] @ weights
    np.testing.assert_allclose(bfa.factor_scores(fit)["score"], expected)
    found = bfa.reliability(fit)["mean"]
    omega = (structure @ draw["loadings"].T).sum() / corr.sum()
    assert found["omega_total", "(all items)"] == pytest.approx(omega)
    np.testing.assert_allclose(found["determinacy"] ** 2, np.diag(structure.T @ weights))


@pytest.mark.parametrize("kind", EXPECTED)
def test_a_posterior_alone_gives_all_that_needs_no_rows(kind, tmp_path):
    fit = bfa.align(load(kind))
    az.thin(fit, factor=2).to_dataset().to_netcdf(tmp_path / "thin.nc")
    whole = fit.isel(draw=slice(0, None, 2))
    for thin in (az.thin(fit, factor=2), xr.load_datatree(tmp_path / "thin.nc")):
        assert not thin.children
        summary = bfa.summary(thin)
        assert summary.loadings.equals(bfa.summary(whole).loadings)
    assert "posterior alone" in summary.to_markdown()
    # Alpha is a statistic of the rows themselves.
    alone, with_rows = (bfa.reliability(each) for each in (thin, whole))
    assert alone.drop("alpha", level=0).equals(with_rows.drop("alpha", level=0))
    assert alone.loc["alpha", "mean"].isna().all()


def test_a_posterior_alone_is_aligned_and_drawn(holzinger_draws):
    thin = az.thin(holzinger_draws, factor=20)
    for plot in (bfa.plot_loadings, bfa.plot_communality, bfa.plot_alignment, bfa.plot_biplot):
        assert plot(thin).axes[0].has_data()


@pytest.mark.parametrize(
    "name",
    [
        "fit_indices",
        "residuals",
        "factor_scores",
        "impute",
        "loo",
        "kfold",
        "plot_residuals",
        "plot_scree",
    ],
)
def test_a_posterior_alone_is_refused_where_rows_are_needed(holzinger_fit, name):
    with pytest.raises(bfa.DataError, match=r"holds only draws.*isel"):
        getattr(bfa, name)(az.thin(holzinger_fit, factor=20))


def test_draws_know_the_mean_of_each_row_that_they_are_given():
    pupils = bfa.datasets.holzinger_swineford(background=True)[["x1", "x2", "x3", "x4", "age"]]
    model = bfa.factor_analysis(pupils, 1, adjust_for=["age"])
    fit = sampled(model, draws=20, tune=20, chains=1, cores=1)
    with pytest.raises(ValueError, match="each row has a mean of its own"):
        next(Draws.of(fit).margin(np.array([0, 2])).each())
    # As many rows as draws, so that taking draws could take rows by mistake.
    draws = Draws.of(fit, table_of(fit).take(slice(20))).take(slice(3, 5)).margin(np.array([0, 2]))
    own = fit["posterior"].to_dataset().isel(chain=0, draw=3, item=[0, 2])
    age = (pupils["age"] - pupils["age"].mean()).to_numpy()[:20, None]
    expected = own["item_mean"].to_numpy() + age * own["direct_effects"].to_numpy()
    np.testing.assert_allclose(next(draws.each()).mean, expected)
