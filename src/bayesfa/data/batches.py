"""Batches that a fit never saw: further labels of a column that it was adjusted for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data import coding
from bayesfa.data.columns import plain
from bayesfa.data.labels import name_of
from bayesfa.data.problems import listing, raise_problems


def with_batches(fitted: Table, new_batch: Any) -> Table:
    """Return the fitted table with the further labels that `new_batch` allows in new rows."""
    if new_batch is None:
        return fitted
    rules = [dict(rule) for rule in fitted.background.coding]
    open_rules = {rule["column"]: rule for rule in rules if coding.holds_batches(rule)}
    columns = list(open_rules)
    if not columns:
        raise ValueError(
            "new_batch needs a fit with a column of categories in adjust_for=, and this has none."
        )
    if not isinstance(new_batch, Mapping):
        if len(columns) > 1:
            raise ValueError(
                f"The fit is adjusted for {listing(columns)}. Say which has the new label, as in "
                f"new_batch={{{columns[0]!r}: {new_batch!r}}}."
            )
        new_batch = {columns[0]: new_batch}
    for column, labels in new_batch.items():
        if (rule := open_rules.get(name_of(column))) is None:
            raise ValueError(
                f"new_batch names {column!r}, and only {listing(columns)} can have new labels."
            )
        rule["new"] = _new_labels(labels, rule)
        rule["levels"] = [*rule["levels"], *rule["new"]]
    assert fitted.regressors is not None
    regressors = np.zeros((fitted.n_obs, len(is_new := _is_new(rules))))
    regressors[:, ~is_new] = fitted.regressors
    background = fitted.background._replace(coding=tuple(rules))
    return replace(fitted, regressors=regressors, background=background)


def _new_labels(given: Any, rule: Mapping[str, Any]) -> list[Any]:
    """Return the labels, unless one is a fitted label or may be a slip for one."""
    is_one = isinstance(given, str) or not np.iterable(given)
    labels = list(dict.fromkeys(map(plain, [given] if is_one else given)))
    name, known = rule["column"], list(rule["levels"])
    if seen := [label for label in labels if coding.position_of(known, label) >= 0]:
        raise DataError(
            f"new_batch names {listing(seen)}, which the fit knows in {name!r}. Leave it out of "
            "new_batch, or if these rows are of another batch, give them another label."
        )
    # The fitted spelling counts twice, so that it is the one suggested.
    spellings = pd.Series([*known, *known, *labels], dtype=object)
    raise_problems(list(filter(None, [coding.twins_among(spellings, name, [*known, *labels])])))
    return labels


def _is_new(rules: Any) -> np.ndarray:
    """Return whether each regressor marks a new batch. Those are the last of their column."""
    marks = []
    for rule in rules:
        count, new = len(coding.regressor_names([rule])), len(rule.get("new", ()))
        marks += [False] * (count - new) + [True] * new
    return np.array(marks, dtype=bool)


def split_batches(table: Table) -> tuple[Table, np.ndarray]:
    """Return the rows with the fit's own regressors, and each one's new batch, or "" for none.

    In those regressors a new batch looks like the first fitted one.
    """
    rules = table.background.coding
    if table.regressors is None or not (is_new := _is_new(rules)).any():
        return table, np.full(table.n_obs, "")
    names = np.array(coding.regressor_names(rules))[is_new]
    batches = np.array([", ".join(names[marks > 0]) for marks in table.regressors[:, is_new]], str)
    fitted = [dict(rule) for rule in rules]
    for rule in fitted:
        if new := rule.pop("new", None):
            rule["levels"] = rule["levels"][: -len(new)]
    background = table.background._replace(coding=tuple(fitted))
    return replace(table, regressors=table.regressors[:, ~is_new], background=background), batches
