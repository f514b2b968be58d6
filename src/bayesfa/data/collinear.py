"""Regressors that repeat each other or the groups, and items that repeat them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data import coding, misread
from bayesfa.data.labels import name_of
from bayesfa.data.problems import Problem, listing, raise_problems

# A column of which the others leave less than this share of variance is a copy, up to rounding.
_LEFT_OVER = 1e-4


def group_marks(table: Table) -> np.ndarray:
    """Return a column of 0 and 1 for each group. Without groups it is the constant."""
    if table.group is None:
        return np.ones((table.n_obs, 1))
    return np.eye(len(table.background.groups))[table.group]


def check_distinct(table: Table) -> None:
    """Refuse regressors that follow from the groups and earlier ones, and items that do."""
    background, values = table.background, table.require_rows("Groups and covariates")
    names, design = coding.regressor_names(background.coding), group_marks(table)
    size = design.shape[1]
    if names and table.n_obs < size + len(names) + misread.MIN_ROWS:
        raise DataError(
            f"{table.n_obs} rows are too few for {len(names)} regressors. Drop some, or merge the "
            "categories of those that have many."
        )
    sources, problems = [background.group_column] * size + names, []
    if (given := table.regressors) is not None:
        design = np.column_stack([design, (given - given.mean(axis=0)) / given.std(axis=0)])
    # The diagonal of the triangle is the length of what the earlier columns leave of each.
    basis, triangle = np.linalg.qr(design)
    is_copy = np.diag(triangle) ** 2 / table.n_obs <= _LEFT_OVER
    is_copy[:size] = False
    for k in np.flatnonzero(is_copy):
        earlier = np.flatnonzero(~is_copy[:k])
        if parts := _explained_by(
            triangle[:, k], triangle[:, earlier], [sources[i] for i in earlier]
        ):
            remedy = (
                "Their effects cannot be told apart, so drop one of them. If it is a square or a "
                "product, centre the columns before you multiply them."
            )
            problems.append(
                Problem(sources[k], "Collinear columns", remedy, f"follows from {parts}")
            )
    raise_problems(problems)
    # Complete items share one regression, which matters when there are thousands.
    centred = values - np.nanmean(values, axis=0)
    share = np.sum((basis.T @ centred) ** 2, axis=0) / np.sum(centred**2, axis=0)
    for j in np.flatnonzero(~(share < 1 - _LEFT_OVER)):
        seen = ~np.isnan(values[:, j])
        is_telling = seen.sum() >= design.shape[1] + misread.MIN_ROWS
        if is_telling and (parts := _explained_by(centred[seen, j], design[seen], sources)):
            fault = "Items that repeat the group or a covariate"
            remedy = "Drop them from the table: nothing is left of them for the factors."
            problems.append(
                Problem(name_of(table.items[j]), fault, remedy, f"follows from {parts}")
            )
    raise_problems(problems)


def _explained_by(column: np.ndarray, design: np.ndarray, sources: Sequence[Any]) -> str:
    """Name the columns of `design` that determine a centred `column`, if they do."""
    weights = np.linalg.lstsq(design, column)[0]
    if np.sum((column - design @ weights) ** 2) > _LEFT_OVER * np.sum(column**2):
        return ""
    large = np.abs(weights) > 0.02 * np.abs(weights).max()
    return listing([s for s in dict.fromkeys(np.array(sources, dtype=object)[large]) if s])
