"""`loo` and `kfold`, and the choice of method that `compare` shares with them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from joblib import cpu_count

from bayesfa.comparison import scaling
from bayesfa.comparison.folds import Split, make_splits, require_whole_clusters
from bayesfa.comparison.importance import importance_loo
from bayesfa.comparison.jobs import Effort
from bayesfa.comparison.left_out import LeftOut
from bayesfa.comparison.outcomes import chosen_variables, outcome_loo, scored_data, scored_rows
from bayesfa.comparison.pointwise import Estimate, KFold, Result, as_result, good_k
from bayesfa.comparison.refits import REFIT_DRAWS, cross_validate, score, with_refits
from bayesfa.core.errors import ConvergenceWarning
from bayesfa.core.interrupts import interruptible
from bayesfa.core.options import as_seed
from bayesfa.core.saved import OBSERVED, groups_of, settings_of, table_of
from bayesfa.core.views import has_levels, require_all_groups
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.models.assembly import changes_of, model_for, spec_of
from bayesfa.models.spec import require_posterior
from bayesfa.sampling.convergence import invariant_mixing
from bayesfa.sampling.gibbs import Plan
from bayesfa.sampling.reweighted import Reweighted
from bayesfa.sampling.run import refit
from bayesfa.sampling.verdict import sampling_problems

# Beyond twice the cost of 10-fold cross-validation, that is the better buy.
MAX_REFITS = 20
# How many of the slowest quantities ArviZ measures.
_KEEP = 6
# Fewer clusters or stretches than this cannot show how much an elpd varies.
_LEAST_TESTED = 5


def _refittable(fit: xr.DataTree) -> bool:
    """Say whether the changed model of this fit could be refitted, if it were at hand."""
    return "rows" not in settings_of(fit) and not scaling.leaks(fit)


def run_problems(fit: xr.DataTree) -> list[str]:
    """List the reasons not to trust what no rotation changes in a fit."""
    return sampling_problems(fit, invariant_mixing(groups_of(fit)["posterior"], _KEEP))


def _finish(
    fit: xr.DataTree, estimate: Estimate, units: LeftOut, names: Sequence[str] = (OBSERVED,)
) -> Result:
    """Add what is wrong with the fit itself, and with the units that were not mended."""
    settings = settings_of(fit)
    problems = [*run_problems(fit), *estimate.problems]
    if high := len(estimate.high(units)):
        remedy = "Sample it with more draws, or cross-validate it yourself."
        remedy = "Pass it too: loo(fit, model=model)." if _refittable(fit) else remedy
        problems.append(
            f"{high} of the {units.noun} had a Pareto k above {good_k(estimate.n_draws):.2f}"
            f", and a changed model ({', '.join(settings['changes'])}) was not refitted without "
            f"them. {remedy}"
        )
    tested = np.count_nonzero(units.totals(~np.isnan(estimate.elpd)))
    if not units.are_rows and tested < _LEAST_TESTED:
        problems.append(
            f"The scored rows lie in only {tested} of the {units.noun}, and standard errors need "
            f"{_LEAST_TESTED}. Test more of them."
        )
    estimate = replace(estimate, problems=tuple(problems))
    return as_result(estimate, fit, units, scored_data(fit, names))


@interruptible
def leave_one_out(
    fits: Sequence[xr.DataTree], effort: Effort, var_names: str | Sequence[str] | None = None
) -> list[Result]:
    """Return LOO of fits of the same rows, or if one needs too many refits, K-fold of all.

    K-fold trains on fewer rows and so gives a lower elpd, which would count against any model
    that had it alone.
    """
    for fit in fits:
        require_posterior(fit, "Cross-validation")
        require_all_groups(fit, "Cross-validation")
    fits = [own_posterior(fit) for fit in fits]
    names = [chosen_variables(fit, var_names) for fit in fits]
    units = [LeftOut.of(scored_rows(fit)) for fit in fits]
    estimates = [
        outcome_loo(fit, own, effort) if "rows" in settings_of(fit) else importance_loo(fit, effort)
        for fit, own in zip(fits, names, strict=True)
    ]
    mendable = [
        i for i, fit in enumerate(fits) if effort.changed or not settings_of(fit)["changes"]
    ]
    if any(len(estimates[i].high(units[i])) > effort.max_refits for i in mendable):
        splits = make_splits(table_of(fits[0]), None, None, effort.seed)
        for i in mendable:
            estimates[i] = cross_validate(fits[i], splits, estimates[i].lppd, effort)
    for i in mendable:
        if len(estimates[i].high(units[i])):
            estimates[i] = with_refits(fits[i], estimates[i], units[i], effort)
    each = list(zip(fits, estimates, units, names, strict=True))
    return replace(effort, progressbar=False).run("Checking", _finish, each)


@interruptible
def on_folds(fit: xr.DataTree, splits: tuple[Split, ...], effort: Effort) -> Result:
    """Return K-fold cross-validation of a fit's model."""
    require_posterior(fit, "Cross-validation")
    require_all_groups(fit, "Cross-validation")
    if (changes := settings_of(fit)["changes"]) and not effort.changed:
        remedy = "Pass the model itself: kfold(model)." if _refittable(fit) else "Use loo."
        raise ValueError(
            f"K-fold refits the model, and a fit does not hold your changes ({', '.join(changes)})."
            f" {remedy}"
        )
    if has_levels(fit):
        require_whole_clusters(table_of(fit), splits)
    fit = own_posterior(fit)
    lppd = score(fit, table_of(fit)).elpd
    return _finish(fit, cross_validate(fit, splits, lppd, effort), LeftOut.of(table_of(fit)))


def _warned(result: Result) -> Any:
    if result.problems:
        message = " ".join(["This elpd is unreliable.", *result.problems])
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return result


def loo(
    fit: xr.DataTree,
    *,
    model: pm.Model | None = None,
    var_names: str | Sequence[str] | None = None,
    max_refits: int = MAX_REFITS,
    refit_draws: int | None = None,
    max_draws: int | None = None,
    cores: int | None = None,
    random_seed: int | np.random.Generator | None = 0,
    progressbar: bool = True,
) -> Result:
    """Estimate how well a model predicts a new row, by leaving out one row at a time.

    This is PSIS-LOO as in ArviZ, with the rows that it fails on refitted exactly. The densities
    are in the data's own units with the scores integrated out, so rotation does not matter.

    A model with ``cluster=`` or ``time=`` has whole clusters or stretches of time left out, and the
    pointwise values and the standard error are by those. With ``weights=`` the sum is weighted.
    A two-level model predicts all the rows of a new cluster together.

    Parameters
    ----------
    fit : xarray.DataTree
        From `sample` or `align`, or loaded from a file.
    model : pymc.Model, optional
        The fit's model, if you changed it. Rows of high Pareto k are then refitted by NUTS.
    var_names : str or list of str, optional
        In a model with outcomes or several blocks, the observed variables to score; by default
        all. The items are ``"x"``. An outcome alone is predicted from its row's items.
    max_refits : int, default 20
        With more rows, clusters or stretches of high Pareto k than this, 10-fold cross-validation
        is used instead.
    refit_draws : int, optional
        Draws in each chain of a refit. By default 250 for four chains, and a refit that has not
        converged is made again with 1000, or the fit's if more.
    max_draws : int, optional
        Most draws to weigh. By default all, but tall, ordinal, count and two-level fits are
        thinned.
    cores : int, optional
        Most jobs at once; by default one per core. The result does not depend on it.
    random_seed : int or Generator, default 0
        For refits and folds.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    ELPDData
        ArviZ's LOO or K-fold result, which also has the ``method``, the Monte Carlo error
        ``mcse``, the ``integration_error`` of ordinal items or counts, and any ``problems``.

    Raises
    ------
    DataError
        For a fit of a `Covariance`, which has no rows.
    ValueError
        If you replaced the likelihood, or an observed variable cannot be divided into rows.

    Warns
    -----
    ConvergenceWarning
        If the fit or a refit has not converged, or a changed model has a high Pareto k.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> result = bfa.loo(bfa.sample(model, draws=250, random_seed=1, progressbar=False))
    >>> round(result.elpd, -1)
    -3750.0
    """
    effort = Effort(cores, progressbar, as_seed(random_seed), refit_draws, max_refits, max_draws)
    if model is not None and changes_of(model_for(fit, model)):
        effort = replace(effort, changed=Reweighted(model, effort.seed))
    return _warned(leave_one_out([fit], effort, var_names)[0])


def kfold(
    model: pm.Model | xr.DataTree,
    folds: Any = None,
    *,
    groups: Any = None,
    refit_draws: int | None = None,
    cores: int | None = None,
    random_seed: int | np.random.Generator | None = 0,
    progressbar: bool = True,
) -> KFold:
    """Estimate how well a model predicts new rows, by refitting it without each fold.

    Each refit centres and scales the columns by its own training rows. A model that you changed
    is refitted by NUTS, and keeps the scales of the whole table, in which your changes are stated.

    Random folds keep a model's clusters or stretches of time whole, and spread each stratum. With
    any folds, the weights and the standard error are as in `loo`.

    Parameters
    ----------
    model : pymc.Model or xarray.DataTree
        A model, or the fit of one that you have not changed.
    folds : int, labels, pairs or splitter, default 10
        A number of random folds; or the label of each input row's fold; or (train, test) pairs
        of row positions; or an object with scikit-learn's ``split``, such as
        ``TimeSeriesSplit(5)``. No row may be tested twice.
    groups : labels, optional
        One for each input row. Random folds and ``GroupKFold`` keep each group together, in
        place of the model's clusters or stretches.
        ``StratifiedKFold`` spreads each over the folds, and by default does so with the model's
        own groups. A Series, here or as `folds`, is matched to the rows by its index.
    refit_draws, cores, random_seed, progressbar
        As in `loo`. One seed gives every model of the same rows the same folds.

    Returns
    -------
    ELPDData
        ArviZ's K-fold result over the rows that were held out, with the additions of `loo`.
        `compare` takes it.

    Warns
    -----
    ConvergenceWarning
        If the fit or a refit has not converged.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=2)
    >>> past_and_future = [(range(200), range(200, 250)), (range(250), range(250, 301))]
    >>> bfa.kfold(model, past_and_future, progressbar=False).n_data_points
    101
    """
    effort = Effort(cores, progressbar, as_seed(random_seed), refit_draws)
    if isinstance(model, xr.DataTree):
        require_all_groups(model, "kfold")
        fit, splits = model, make_splits(table_of(model), folds, groups, effort.seed)
    else:
        splits = make_splits(spec_of(model).table, folds, groups, effort.seed)
        draws = refit_draws or 4 * REFIT_DRAWS
        if changes_of(model):
            changed, rows = Reweighted(model, effort.seed), np.arange(spec_of(model).table.n_obs)
            plan = Plan(draws, None, 4, cores or cpu_count(), False)
            effort, (fit, _) = (
                replace(effort, changed=changed),
                changed.sample(rows, plan, effort.seed),
            )
        else:
            fit, _ = refit(spec_of(model), None, draws=draws, tune=None, chains=4, seed=effort.seed)
    return _warned(on_folds(fit, splits, effort))
