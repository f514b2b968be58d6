"""A Dask table reduced, where its blocks are, to its moments and what the checks need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.errors import DataError
from bayesfa.core.table import Moments, Table
from bayesfa.data import misread
from bayesfa.data.columns import read_numbers
from bayesfa.data.frames import as_frame, library_of
from bayesfa.data.labels import name_of, portable
from bayesfa.data.missing import MissingCodes
from bayesfa.data.problems import Problem, raise_problems
from bayesfa.data.screening import screen

_SAMPLE_ROWS = 20_000
_TAIL_ROWS = 200
_FAN_IN = 8


@dataclass(frozen=True)
class _Digest:
    """Some rows: their count, mean and centred cross-products, a sample and each column's tails."""

    count: int
    mean: np.ndarray
    scatter: np.ndarray
    sample: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    problems: dict[int, Problem]


def is_lazy(data: Any) -> bool:
    """Whether `data` is a Dask array or DataFrame."""
    return library_of(data) in ("dask", "dask_expr")


def lazy_labels(data: Any) -> np.ndarray:
    """Return the column labels of a Dask table."""
    if data.ndim != 2:
        raise DataError(f"Expected a 2-D table, got a Dask {type(data).__name__} of {data.ndim}-D.")
    return portable(data.columns) if hasattr(data, "columns") else np.arange(data.shape[1])


def reduce_lazy(data: Any, taken: np.ndarray, codes: MissingCodes, allowed: np.ndarray) -> Table:
    """Return the moments of the `taken` columns of a Dask table, after one pass over its blocks."""
    import dask

    items = lazy_labels(data)[taken]
    if hasattr(data, "columns"):
        blocks = (data if taken.all() else data[list(data.columns[taken])]).to_delayed()
    else:
        if data.shape[0] <= len(items):
            raise _too_wide(data.shape[0], len(items))
        blocks = data[:, taken].rechunk({1: -1}).to_delayed().ravel()
    names = [name_of(item) for item in items]
    if len(names) < 2:
        misread.check_reading(pd.DataFrame(data.head() if hasattr(data, "head") else [[0]]), names)

    quota = -(-_SAMPLE_ROWS // len(blocks))
    declared = [codes.of(name) for name in names]
    digests = [dask.delayed(_digest)(block, names, declared, quota) for block in blocks]
    while len(digests) > 1:
        groups = (digests[k : k + _FAN_IN] for k in range(0, len(digests), _FAN_IN))
        digests = [dask.delayed(_merged)(group) for group in groups]
    digest = digests[0].compute()

    problems = misread.repeated_names(names) + [digest.problems[j] for j in sorted(digest.problems)]
    sound = [j for j in range(len(names)) if j not in digest.problems]
    if sound:
        misread.check_not_a_matrix(digest.sample[:, sound])
        misread.check_row_count(digest.count)
        problems += screen(
            digest.sample[:, sound],
            [_with_tails(digest, j) for j in sound],
            pd.Index(items[sound]),
            allowed[sound],
            codes,
        )
    raise_problems(codes.advise(problems, names))
    if digest.count <= len(names):
        raise _too_wide(digest.count, len(names))
    moments = Moments(digest.count, digest.scatter / (digest.count - 1), digest.mean)
    return codes.kept_in(Table(items, moments=moments))


def _too_wide(n: int, p: int) -> DataError:
    return DataError(
        f"The Dask table has {n} rows and {p} columns, so its covariance is larger than the table "
        "itself. Load it with table.compute()."
    )


def _digest(block: Any, names: list[str], codes: list[list[Any] | None], quota: int) -> _Digest:
    frame = as_frame(block)
    values = np.full(frame.shape, np.nan, order="F")
    problems = {}
    for j, (_, column) in enumerate(frame.items()):
        numbers = read_numbers(column, names[j], codes[j])
        if isinstance(numbers, Problem):
            problems[j] = numbers
        else:
            values[:, j] = numbers
    values = values[~np.isnan(values).all(axis=1)]
    gaps = np.isnan(values)
    remedy = (
        "A Dask table is reduced to its covariance, which needs complete rows. Load the table or a "
        "sample of it with .compute(), which keeps the gaps, or drop those rows with .dropna()."
    )
    for j in np.flatnonzero(gaps.any(axis=0)).tolist():
        problems.setdefault(j, Problem(names[j], "Gaps", remedy))
    values[gaps] = 0.0
    # Centring first keeps the digits of a small variance around a large mean.
    origin = values[0] if len(values) else np.zeros(len(names))
    centred = values - origin
    shift = centred.sum(axis=0) / max(len(values), 1)
    centred -= shift
    ordered = np.sort(values, axis=0)
    return _Digest(
        len(values),
        origin + shift,
        centred.T @ centred,
        values[:quota].copy(),
        ordered[:_TAIL_ROWS].copy(),
        ordered[-_TAIL_ROWS:].copy(),
        problems,
    )


def _merged(parts: list[_Digest]) -> _Digest:
    """Pool digests: the scatter is that within the parts plus that between their means."""
    counts = np.array([part.count for part in parts])
    origin = parts[counts.argmax()].mean
    offsets = np.array([part.mean - origin for part in parts])
    shift = counts @ offsets / max(counts.sum(), 1)
    offsets -= shift
    return _Digest(
        int(counts.sum()),
        origin + shift,
        sum(part.scatter for part in parts) + (offsets.T * counts) @ offsets,
        np.concatenate([part.sample for part in parts]),
        np.sort(np.concatenate([part.lowest for part in parts]), axis=0)[:_TAIL_ROWS],
        np.sort(np.concatenate([part.highest for part in parts]), axis=0)[-_TAIL_ROWS:],
        {j: problem for part in reversed(parts) for j, problem in part.problems.items()},
    )


def _with_tails(digest: _Digest, j: int) -> np.ndarray:
    """Return a column's sorted sample, with the whole table's extremes in place of its own."""
    sample = np.sort(digest.sample[:, j])
    if len(sample) == digest.count:
        return sample
    size = min(_TAIL_ROWS, digest.count // 2)
    lowest, highest = digest.lowest[:size, j], digest.highest[-size:, j]
    return np.concatenate([lowest, sample[(sample > lowest[-1]) & (sample < highest[0])], highest])
