"""From whatever the user has to a checked `Table`."""

from typing import Any

import numpy as np

from bayesfa.data.categories import code_numbers, code_ordered
from bayesfa.data.columns import declared_codes, is_ordered, read_numbers
from bayesfa.data.covariance import Covariance
from bayesfa.data.frames import as_frame
from bayesfa.data.labels import find_items, name_of, portable
from bayesfa.data.problems import Problem, raise_problems
from bayesfa.data.table import Moments, Table


def prepare(
    data: Any, *, ordinal: Any = False, missing_values: Any = None, allow: Any = ()
) -> Table:
    """Read a table."""
    if isinstance(data, Table):
        return data
    if isinstance(data, Covariance):
        return Table(data.items, moments=Moments(data.n_obs, data.matrix, data.means))
    frame, codes = as_frame(data), declared_codes(missing_values)
    items = portable(frame.columns)
    chosen = find_items(items, items if ordinal is True else ordinal or (), "ordinal")
    columns, categories = [], {}
    for j, (_, column) in enumerate(frame.items()):
        if j in chosen and is_ordered(column):
            values, categories[j] = code_ordered(column, codes)
        else:
            values = read_numbers(column, name_of(items[j]), codes)
            if j in chosen and not isinstance(values, Problem):
                values, categories[j] = code_numbers(values)
        columns.append(values)
    raise_problems([column for column in columns if isinstance(column, Problem)])
    values = np.column_stack(columns)
    kept = np.flatnonzero(~np.isnan(values).all(axis=1))
    return Table(items, values[kept], portable(frame.index), kept, categories, codes)
