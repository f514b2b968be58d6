"""Three answers to how many factors there are: eigenvalues, the buffet model, and prediction."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesfa.classical.exploration import Exploration, explore
from bayesfa.classical.moments import weighted_positions
from bayesfa.comparison import compare
from bayesfa.core.options import whole_number
from bayesfa.core.saved import table_of
from bayesfa.core.views import refuse_levels, require_one_group, require_one_level
from bayesfa.data import Covariance
from bayesfa.data.rough import rough_values
from bayesfa.fits.conditional import net_rows
from bayesfa.plots import canvas
from bayesfa.plots.canvas import BLUE, FONT, GREY, PALE, RED
from bayesfa.plots.names import Names
from bayesfa.report import factor_count, factor_count_prior

# Gains within this distance of zero are on a linear scale, if others call for a logarithmic one.
_LINEAR_GAIN = 10
# Enough eigenvalues to show the elbow, and enough of the prior to show its shape.
_COMPONENTS, _PRIOR_SHOWN = 25, 0.99


def plot_scree(data: Any, *, n_components: int | None = None, ax: Axes | None = None) -> Figure:
    """Draw the eigenvalues of the Pearson correlations against the band of a parallel analysis.

    Parameters
    ----------
    data : table, Covariance, Exploration or xarray.DataTree
        The data, a fit of them, or the result of `explore`, through which its options are set.
    n_components : int, optional
        How many eigenvalues to show. By default up to 25, or twice those that exceed the band.
    ax : Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> figure = bfa.plot_scree(bfa.datasets.holzinger_swineford())
    >>> figure.axes[0].get_legend().get_texts()[0].get_text()
    'Data: 3 above the noise'
    """
    found = _exploration(data)
    count, total = found.parallel_count, len(found.eigenvalues)
    most = max(_COMPONENTS, 2 * count) if n_components is None else n_components
    values = found.eigenvalues.head(whole_number(most, "n_components", 1))
    x, y, noise = values.index.to_numpy(), values.to_numpy(), found.parallel.loc[values.index]

    ax = canvas.panel(ax, 5, 3.3)
    band = ax.fill_between(x, noise["lower"], noise["upper"], color=RED, alpha=0.25, lw=0)
    (middle,) = ax.plot(x, noise["mean"], "--", color=RED, lw=1)
    ax.plot(x, y, "o-", color=BLUE, mfc="white", ms=4.5, lw=1)
    (kept,) = ax.plot(x[:count], y[:count], "o", color=BLUE, ms=4.5)
    part = f" (the first {len(x)} of {total})" * (len(x) < total)
    canvas.dress(ax, f"Component{part}", "Eigenvalue of the Pearson correlations")
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlim=(0.5, len(x) + 0.5), ylim=(0, None))
    entries = [
        (kept, f"Data: {count} above the noise"),
        ((band, middle), "Noise: 5th to 95th centile"),
    ]
    canvas.legend_above(ax, entries)
    return canvas.figure_of(ax)


def _exploration(data: Any) -> Exploration:
    if isinstance(data, Exploration):
        return data
    if not isinstance(data, xr.DataTree):
        return explore(data)
    refuse_levels(data, "plot_scree", "pass the table, or count by ibp(between=True).")
    # These data have passed the checks, or been exempted from them.
    require_one_group(data)
    table = table_of(data)
    items = table.items.tolist()
    if table.moments is None:
        at = weighted_positions(table.require_rows("plot_scree"), table.weight, copies=1)
        if table.regressors is not None and table.categories:
            raise ValueError(
                "The regressors cannot be taken out of ordinal answers, so this fit has no scree "
                "plot. For that of the answers as they are, pass the table."
            )
        # The eigenvalues of raw counts would show their offsets and their skew.
        table = replace(table, values=rough_values(table))
        rows = pd.DataFrame(net_rows(table).take(at).values, columns=items).dropna(
            axis=1, how="all"
        )
        return explore(rows, missing_values=[], allow=list(rows))
    matrix = pd.DataFrame(table.moments.covariance, items, items)
    return explore(Covariance(matrix, table.n_obs, diagonal="variances"), allow=items)


def plot_factor_count(
    fit: xr.DataTree,
    *,
    min_items: int | None = None,
    salient: float | None = None,
    min_share: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the prior and the posterior probability of each number of common factors.

    Parameters
    ----------
    fit : xarray.DataTree
        A fit of `ibp`, aligned or not, or one level of it.
    min_items, salient, min_share
        As in `factor_count`. The prior is counted by the same rule.
    ax : Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.ibp(bfa.datasets.holzinger_swineford())
    >>> fit = bfa.sample(model, random_seed=1, progressbar=False)
    >>> bfa.plot_factor_count(fit).axes[0].get_xlabel()
    'Number of common factors'
    """
    require_one_level(fit)
    rule: dict[str, Any] = {"min_items": min_items, "salient": salient, "min_share": min_share}
    posterior, prior = factor_count(fit, **rule), factor_count_prior(fit, **rule)
    last = max(np.flatnonzero(posterior)[-1] + 1, np.searchsorted(prior.cumsum(), _PRIOR_SHOWN))
    posterior, prior = posterior.loc[:last], prior.loc[:last]

    ax = canvas.panel(ax, 5, 3.1)
    x = posterior.index.to_numpy()
    before = ax.bar(x - 0.2, prior, 0.4, color=PALE, edgecolor=GREY, lw=0.6)
    after = ax.bar(x + 0.2, posterior, 0.4, color=BLUE)
    least = 0.005 if len(x) <= 14 else posterior.max()
    shares = [("> 0.99" if p > 0.995 else f"{p:.2f}") if p >= least else "" for p in posterior]
    for text, p, q in zip(ax.bar_label(after, shares, padding=2), posterior, prior, strict=True):
        # Upright, a number stays clear of a taller prior bar beside it.
        text.set(fontsize=FONT - 1, rotation=90 * (q > p))
    given = ", ".join(f"{name} = {value:g}" for name, value in rule.items() if value is not None)
    level = table_of(fit).level
    label = "Number of common factors" + f" {level} clusters" * bool(level)
    canvas.dress(ax, label + f"\n({given})" * bool(given), "Probability")
    ax.xaxis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlim=(-0.6, x[-1] + 0.6), ylim=(0, 1.09))
    canvas.legend_above(ax, [(before, "Prior"), (after, "Posterior")])
    return canvas.figure_of(ax)


def plot_elpd_gain(
    comparison: pd.DataFrame | Mapping[Any, Any], *, ax: Axes | None = None
) -> Figure:
    """Draw the gain in elpd from each added factor, with one and two standard errors.

    The first factors often gain a hundred times more than the ones in doubt. The axis is then
    linear within 10 of zero and logarithmic beyond.

    Parameters
    ----------
    comparison : pandas.DataFrame or dict
        The table of `compare`, or the fits of `sweep`, which are then compared.
    ax : Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> table = bfa.datasets.holzinger_swineford()
    >>> fits = bfa.sweep(
    ...     bfa.factor_analysis, table, [1, 2, 3], draws=250, random_seed=1, progressbar=False
    ... )
    >>> figure = bfa.plot_elpd_gain(bfa.compare(fits))
    >>> [label.get_text() for label in figure.axes[0].get_xticklabels()]
    ['1 → 2', '2 → 3']
    """
    if isinstance(comparison, Mapping) and not isinstance(comparison, xr.DataTree):
        comparison = compare(comparison)
    if not isinstance(comparison, pd.DataFrame):
        raise TypeError(
            "plot_elpd_gain takes the table of bayesfa.compare or the fits of bayesfa.sweep, not "
            f"a {type(comparison).__name__}."
        )
    if "gain" not in comparison or comparison["gain"].isna().all():
        raise ValueError(
            "No two of these models differ only in their number of factors, so there is no gain "
            "to draw. Compare the fits of bayesfa.sweep."
        )
    counted = comparison.dropna(subset="n_factors").sort_values("n_factors", kind="stable")
    steps = counted.dropna(subset="gain")
    if len(steps) == len(counted) - 1:
        counts, xlabel = counted["n_factors"].astype(int).tolist(), "Number of factors"
        names = Names([f"{a} → {b}" for a, b in pairwise(counts)])
    else:
        names, xlabel = Names.wrapped(steps.index, 12), "Model, against its next smaller count"
    x, gain, error = np.arange(len(steps)), steps["gain"].to_numpy(), steps["gain_se"].to_numpy()

    ax = canvas.panel(ax, max(5, 1 + len(x) * max(0.7, names.width + 0.2)), 3.4)
    ax.axhline(0, color=GREY, lw=0.7)
    ax.vlines(x, gain - 2 * error, gain + 2 * error, color=BLUE, lw=0.9)
    ax.vlines(x, gain - error, gain + error, color=BLUE, lw=2.6)
    (points,) = ax.plot(x, gain, "o", color=BLUE, mfc="white", ms=5)
    for at, value, top in zip(x, gain, gain + 2 * error, strict=True):
        text = f"{value:+z.{int(abs(value) < 10)}f}".replace("-", canvas.MINUS)
        above = at, max(top, 0)
        ax.annotate(text, above, (0, 4), textcoords="offset points", ha="center", size=FONT - 1)
    entries = [(points, "Gain ± 1 and 2 SE")]
    if (best := steps["smallest_adequate"].to_numpy(dtype=bool)).any():
        entries.append((ax.plot(x[best], gain[best], "D", color=RED)[0], "Smallest adequate"))
    if comparison["warning"].astype(bool).any():
        xlabel += "\nThe ranking may be unreliable or incomplete: see the warning column"
    squeezed = np.abs(gain).max() > 10 * _LINEAR_GAIN
    if squeezed:
        ax.set_yscale("symlog", linthresh=_LINEAR_GAIN)
        ax.yaxis.set_major_formatter(lambda y, _: f"{y:.0f}".replace("-", canvas.MINUS))
    ax.margins(y=0.12)
    canvas.dress(
        ax, xlabel, "Gain in elpd" + f" (log scale beyond ±{_LINEAR_GAIN})" * bool(squeezed)
    )
    names.label_columns(ax)
    canvas.legend_above(ax, entries)
    return canvas.figure_of(ax)
