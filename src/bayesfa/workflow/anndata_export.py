"""`to_anndata`: a fit in the container that scanpy and its relatives read."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.saved import table_of
from bayesfa.core.table import Table
from bayesfa.core.views import group_labels, reference_of, refuse_levels
from bayesfa.diagnostics.aligned import AlignedFit, aligned_whole
from bayesfa.models.spec import require_posterior
from bayesfa.scores.imputation import category_numbers
from bayesfa.scores.scoring import factor_scores


def to_anndata(fit: xr.DataTree, *, max_draws: int | None = None) -> Any:
    """Return a new AnnData with a fit's data, scores and loadings, and their posterior SDs.

    It needs the package anndata. Labels become text, which is all that AnnData takes.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`. Draws from `sample` get the default rotation.
    max_draws : int, optional
        As in `factor_scores`.

    Returns
    -------
    anndata.AnnData
        ``X`` has every input row, with NaN for gaps, and ``obs`` has the group. ``obsm`` has
        ``X_factors`` and ``X_factors_sd``, ``varm`` the standardised ``loadings`` and
        ``loadings_sd``, and ``var`` has ``communality``, ``communality_sd`` and any ``view``.
        ``uns["bayesfa"]`` has ``factors``, ``factor_corr``, ``factor_corr_sd``, ``model`` and
        ``rotation``. With groups all but the scores are the reference group's, and
        ``uns["bayesfa"]["by_group"]`` has each of them with a first axis of groups.

    Raises
    ------
    DataError
        If the fit holds no rows, as that of a `Covariance` or of another model's draws.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3)
    >>> fit = bfa.align(bfa.sample(model, draws=250, random_seed=1, progressbar=False), "oblimin")
    >>> adata = bfa.to_anndata(fit)
    >>> adata.obsm["X_factors"].shape, adata.varm["loadings"].shape
    ((301, 3), (9, 3))
    """
    try:
        import anndata
    except ImportError as error:
        raise ImportError('to_anndata needs anndata: pip install "bayesfa[anndata]".') from error
    refuse_levels(fit, "to_anndata", "AnnData has no place for clusters. Use factor_scores.")
    require_posterior(fit, "to_anndata")
    fit = aligned_whole(fit)
    table = table_of(fit)
    values = _in_own_numbers(table)
    views = AlignedFit.by_group(fit)
    estimates, scores = list(map(_estimates, views)), factor_scores(fit, max_draws=max_draws)
    shown, own = views[reference_of(fit)], estimates[reference_of(fit)]
    record = {
        "factors": shown.factors.to_numpy(dtype=object),
        "factor_corr": own["factor_corr"],
        "factor_corr_sd": own["factor_corr_sd"],
        "model": shown.traits.model,
        "rotation": shown.rotation["name"] or "none",
    }
    if labels := group_labels(fit):
        record["reference_group"] = str(labels[reference_of(fit)])
        record["by_group"] = {name: np.array([each[name] for each in estimates]) for name in own}
        record["by_group"]["groups"] = _as_text(labels).to_numpy()
    var = pd.DataFrame(
        {name: own[name] for name in ("communality", "communality_sd")}, _as_text(table.items)
    )
    for name, at in shown.traits.views.items():
        var.loc[var.index[at], "view"] = name
    return anndata.AnnData(
        values,
        obs=_obs(table),
        var=var,
        obsm={
            "X_factors": scores["score"].to_numpy(),
            "X_factors_sd": scores["score_sd"].to_numpy(),
        },
        varm={name: own[name] for name in ("loadings", "loadings_sd")},
        uns={"bayesfa": record},
    )


def _as_text(labels: Any) -> pd.Index:
    return pd.Index(pd.Index(labels).astype(str), dtype=object)


def _in_own_numbers(table: Table) -> np.ndarray:
    """Return every input row, with an ordinal item's labels if these are numbers."""
    table.require_rows("to_anndata")
    values, numbers = table.with_empty_rows().require_rows("to_anndata"), category_numbers(table)
    for j in table.categories:
        seen = ~np.isnan(values[:, j])
        values[seen, j] = numbers[j, values[seen, j].astype(int)]
    return values


def _obs(table: Table) -> pd.DataFrame:
    obs = pd.DataFrame(index=_as_text(table.rows))
    if table.group is not None:
        codes = np.full(len(obs), -1)
        codes[table.kept] = table.group
        # In an h5ad file a slash would start a folder.
        name = str(table.background.group_column).replace("/", "_")
        obs[name] = pd.Categorical.from_codes(codes, _as_text(table.background.groups))
    return obs


def _estimates(aligned: AlignedFit) -> dict[str, np.ndarray]:
    """Return the means and SDs of one group, for the common factors."""
    draws, k = aligned.draws, aligned.k
    corr = np.eye(k)[None] if draws.factor_corr is None else draws.factor_corr[:, :k, :k]
    each = {"loadings": draws.loadings[..., :k], "communality": 1 - draws.uniqueness}
    found = {}
    for name, values in (each | {"factor_corr": corr}).items():
        found[name] = values.mean(axis=0)
        found[f"{name}_sd"] = values.std(axis=0, ddof=min(1, len(values) - 1))
    return found
