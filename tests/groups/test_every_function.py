"""Every public function that takes a fit works with groups and regressors, or says why not."""

import inspect

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import bayesfa as bfa
from tests.groups.conftest import MODELS, PUPILS, TABLES

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")

QUIET = {"cores": 1, "progressbar": False}
CALLS = {
    "compare": lambda fit, _: bfa.compare(
        {"a": fit, "b": fit}, max_refits=0, refit_draws=25, **QUIET
    ),
    "plot_departures": lambda fit, _: bfa.plot_departures(bfa.departures(fit)),
    "congruence": lambda fit, _: bfa.congruence(fit, fit),
    "factor_count_prior": lambda fit, _: bfa.factor_count_prior(fit, draws=50),
    "factor_scores": lambda fit, rows: bfa.factor_scores(fit, rows, draws=2, max_draws=5),
    "fit_indices": lambda fit, _: bfa.fit_indices(fit, replicates=20),
    "impute": lambda fit, rows: bfa.impute(fit, rows, draws=2, max_draws=5),
    "invariance_table": lambda fit, _: bfa.invariance_table(
        {"a": fit, "b": fit}, max_refits=0, refit_draws=25, **QUIET
    ).to_latex(),
    "kfold": lambda fit, _: bfa.kfold(fit, 2, refit_draws=25, **QUIET),
    "log_density": bfa.log_density,
    "loo": lambda fit, _: bfa.loo(fit, max_refits=0, refit_draws=25, **QUIET),
    "select_group": lambda fit, _: bfa.select_group(fit, "Pasteur"),
    "select_level": lambda fit, _: bfa.select_level(fit, "within"),
    "summary": lambda fit, _: bfa.summary(fit).to_latex(),
}
# These take a fit under another name.
ALSO = {"align", "compare", "invariance_table", "kfold", "plot_departures", "plot_scree"}
FUNCTIONS = [
    name
    for name in bfa.__all__
    if inspect.isfunction(function := getattr(bfa, name))
    if name in ALSO or "fit" in inspect.signature(function).parameters
]


COUNTS = ("counts", "count_survey")


def but(*kinds):
    return set(MODELS) - set(kinds)


# The functions that need what some fits lack, the words with which they say so, and those fits.
REFUSALS = [
    ("factor_count factor_count_prior plot_factor_count", "fixed number of factors", but("ibp")),
    ("row_weights", "has weight 1", but("student_t")),
    ("irt_parameters", "describe ordinal items", but("ordinal", "student_t", *COUNTS)),
    ("information plot_information irt_parameters", "Student-t rows", {"student_t"}),
    (
        "departures plot_departures",
        "no search",
        but("search", "covariates", "ordinal", "student_t", "skewed", "waves"),
    ),
    ("plot_groups select_group", "no groups", {"covariates", "ppca", "ibp", "count_survey"}),
    ("select_group", "no groups", {"waves"}),
    ("select_level", "one level", but()),
    ("plot_views", "no views", but()),
    ("by_cell", "one mean for all rows", but("moments", "count_survey", "waves")),
    ("by_cell", "normal as they stand", {"count_survey"}),
    ("information plot_information", "exposure", set(COUNTS)),
    ("by_cell compare to_anndata", "needs the rows", {"moments"}),
    ("plot_scree", "cannot be taken out of ordinal answers", {"ordinal", "counts"}),
]
# The dear functions are tried on the kinds of fit that reach different code in them.
SLOW = {name: ("search",) for name in FUNCTIONS if name.startswith("plot_")}
SLOW |= {name: ("search", "ibp") for name in ("plot_biplot", "plot_residuals", "plot_factor_count")}
SLOW |= {"plot_groups": ("search", "configural", "ibp"), "plot_scree": ("unseen", "ordinal", "ibp")}
SLOW |= {"compare": ("moments",), "loo": ("ppca",), "kfold": ("student_t",)}
SLOW |= {"prior_sensitivity": ("moments",), "invariance_table": ("moments", "count_survey")}
for name in ("plot_biplot", "plot_residuals", "plot_scree", "loo", "prior_sensitivity"):
    SLOW[name] += (*COUNTS, "skewed")


def call(name, fit, rows):
    result = CALLS.get(name, lambda fit, _: getattr(bfa, name)(fit))(fit, rows)
    plt.close("all")
    return result


def call_on_whole_or_group(name, fit, rows):
    try:
        call(name, fit, rows)
    except ValueError as error:
        if "select_group(fit" not in str(error):
            raise
        call(name, bfa.select_group(fit, "Pasteur"), rows)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_every_function_works_or_gives_its_reason(fit_of, kind):
    fit, rows = bfa.align(fit_of(kind)), TABLES.get(kind, PUPILS).iloc[:6]
    failures = []
    for name in FUNCTIONS:
        if kind not in SLOW.get(name, MODELS):
            continue
        reasons = [why for names, why, kinds in REFUSALS if name in names.split() and kind in kinds]
        try:
            call_on_whole_or_group(name, fit, rows)
        except ValueError as error:
            if not any(reason in str(error) for reason in reasons):
                failures.append(f"{name}: {error!r}")
        else:
            failures += [f"{name} did not say {reason!r}" for reason in reasons]
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    "name",
    [
        "align",
        "departures",
        "invariance_table",
        "loo",
        "kfold",
        "plot_groups",
        "prior_sensitivity",
        "select_group",
    ],
)
def test_one_group_is_refused_where_all_count(fit_of, name):
    with pytest.raises(ValueError, match="Pass the whole fit"):
        call(name, bfa.select_group(fit_of("search"), "Pasteur"), None)


def test_a_group_cut_out_by_hand_is_refused(fit_of):
    with pytest.raises(ValueError, match="select_group"):
        bfa.summary(fit_of("search").sel(group="Pasteur"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["search", "configural", "moments"])
def test_a_saved_fit_reads_the_same(fit_of, kind, tmp_path):
    fit = bfa.align(fit_of(kind))
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded = xr.load_datatree(tmp_path / "fit.nc")
    assert bfa.summary(loaded).to_text() == bfa.summary(fit).to_text()
    xr.testing.assert_allclose(*(bfa.factor_scores(f, PUPILS.head(3)) for f in (fit, loaded)))
    np.testing.assert_allclose(
        bfa.align(loaded)["posterior"]["loadings"], fit["posterior"]["loadings"]
    )
