"""The rows to condition on, and the average over draws that scores and imputation share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil
import xarray as xr

from bayesfa.core.errors import DataError
from bayesfa.core.options import whole_number
from bayesfa.core.saved import table_of
from bayesfa.core.views import each_group, has_levels
from bayesfa.data import Table, prepare_new
from bayesfa.data.batches import split_batches, with_batches
from bayesfa.fits.conditional import by_group
from bayesfa.fits.draws import Draws, Items
from bayesfa.fits.level_views import each_level
from bayesfa.fits.parameters import Conditional, Parameters
from bayesfa.models.spec import require_posterior
from bayesfa.scores.batch_shift import check_batch, shifted
from bayesfa.scores.continuous_rows import ContinuousRows
from bayesfa.scores.ordinal_rows import DEFAULT_DRAWS, PROBES, OrdinalRows

# By default, so many draws are used as give the mean of each loading this Monte Carlo error. It is
# larger where each draw takes an integral.
_ERROR, _ERROR_OF_INTEGRALS, _FEWEST_DRAWS = 0.0005, 0.005, 100


class Mixture:
    """The mean and SD of an equal mixture, from the moments of one component at a time."""

    def __init__(self) -> None:
        self._count, self._squares = 0, np.zeros(())
        self.mean = np.zeros(())

    def add(self, mean: np.ndarray, variance: np.ndarray) -> None:
        """Take in a component, by Welford's update."""
        self._count += 1
        change = mean - self.mean
        self.mean = self.mean + change / self._count
        self._squares = self._squares + variance + change * (mean - self.mean)

    @property
    def sd(self) -> np.ndarray:
        """The SD within and between the components."""
        return np.sqrt(self._squares / self._count)


def draws_asked(draws: bool | int, used: int, held: int, n_rows: int, values_each: float) -> int:
    """Return how many draws are asked for, if the fit has them and they fit in memory."""
    if isinstance(draws, bool | np.bool_):
        draws = used * int(draws)
    if whole_number(draws, "draws", 0) > held:
        raise ValueError(f"draws={draws} is more than the {held} that the fit holds.")
    size, free = round(8 * n_rows * values_each), psutil.virtual_memory().available
    if draws * size > free:
        raise MemoryError(
            f"{draws} draws for {n_rows} rows need {draws * size / 1e9:.1f} GB, and "
            f"{free / 1e9:.1f} GB are free. Ask for at most draws={free // size // 2}."
        )
    return int(draws)


def _enough(draws: Draws, error: float) -> int:
    """Return how many draws are needed. That depends on the fit alone, and not on the rows."""
    if draws.regressors is not None:
        # The effect of a small batch may be far less certain than the loadings.
        return len(draws)
    some = draws.thinned(_FEWEST_DRAWS)
    variances = (
        a.var(axis=0).max(initial=0.0) for a in (some.loadings, some.origin) if a is not None
    )
    return max(int(max(variances) / error**2), _FEWEST_DRAWS)


class Conditioning:
    """Draws, and rows to condition on. `values` has every input row, the empty ones included.

    `new_batch` names the batch of all these rows, if the fit never saw it.
    """

    def __init__(
        self, draws: Draws, table: Table, max_draws: int | None, purpose: str, new_batch: str = ""
    ) -> None:
        self.draws, self.table, self.new_batch = draws, table, new_batch
        table.require_rows(f"{purpose} without data=")
        whole = table.with_empty_rows()
        self.values, self.offset = whole.require_rows(purpose), whole.offset_of_cells
        usual = DEFAULT_DRAWS if table.has_latent else len(draws)
        most = whole_number(usual if max_draws is None else max_draws, "max_draws", 1)
        self._most = min(most, len(draws))
        if max_draws is None:
            most = min(most, _enough(draws, _ERROR_OF_INTEGRALS if table.has_latent else _ERROR))
        self.used = draws.thinned(most)
        self.rows = (
            OrdinalRows.of(whole, draws.thinned(PROBES).each())
            if table.has_latent
            else ContinuousRows(self.values)
        )
        if new_batch:
            check_batch(table, new_batch)
        if new_batch and table.has_latent:
            # The size of each row's rule must suit the means that it will be used with.
            self.rows = OrdinalRows.of(whole, self._each(draws.thinned(PROBES)))

    def _each(self, draws: Draws, factors: Items = slice(0)) -> Iterator[Parameters]:
        each = draws.each(factors)
        return (
            shifted(each, self.values, self.rows, self.table.is_ordinal) if self.new_batch else each
        )

    def conditionals(self, factors: Items = slice(0)) -> Iterator[Conditional]:
        """Yield what each draw says of these factors and of the gaps."""
        return map(self.rows.condition, self._each(self.used, factors))

    def how_many(self, draws: bool | int, values_per_draw: int) -> int:
        """Return the number of draws asked for."""
        n_rows = len(self.values)
        return draws_asked(
            draws, self._most, len(self.draws), n_rows, values_per_draw / max(n_rows, 1)
        )

    def samples(
        self, size: int, rng: np.random.Generator, factors: Items = slice(0)
    ) -> Iterator[tuple[Parameters, np.ndarray, np.ndarray]]:
        """Yield evenly spaced draws of the parameters, each with every row's z and weight."""
        for draw in self._each(self.draws.thinned(size), factors):
            yield draw, *self.rows.draw(draw, rng)


def rows_to_read(
    fit: xr.DataTree,
    data: Any,
    missing_values: Any,
    purpose: str,
    new_batch: Any = None,
    offset: Any = None,
) -> Table:
    """Read `data` as the fitted table was read, or take the fitted rows."""
    require_posterior(fit, purpose)
    draws, table = Draws.of((each_level(fit) or each_group(fit))[0]), table_of(fit)
    if data is None:
        if new_batch is not None:
            raise ValueError("new_batch applies to new rows only. Pass them as data.")
        if offset is not None:
            raise ValueError("offset applies to new rows only. The fitted rows keep their own.")
        if missing_values is not None:
            raise ValueError(
                "missing_values applies to new rows only. For the fitted rows, declare the codes "
                "when you build the model."
            )
        table.require_rows(f"{purpose} without data=")
        return table
    if not table.n_obs:
        table.require_rows(purpose)
    if draws.item_mean is None:
        raise DataError(
            f"{purpose} needs the items' means, and this fit is of a Covariance without "
            "them. Pass means= to Covariance, or fit the model to the rows."
        )
    options = {"missing_values": missing_values, "offset": offset, "clustered": has_levels(fit)}
    return prepare_new(data, with_batches(table, new_batch), **options)


def over_rows(
    compute: Callable[[Conditioning], xr.Dataset],
    fit: xr.DataTree,
    table: Table,
    max_draws: int | None,
    purpose: str,
) -> xr.Dataset:
    """Return a result for every input row, computed a group and a new batch at a time.

    A row whose group or regressors are not known has none.
    """
    if table.group is None and table.regressors is None:
        return compute(Conditioning(Draws.of(fit, table), table, max_draws, purpose))
    if not table.n_obs:
        raise DataError(f"{purpose} needs a row with values, and all of these are empty.")
    parts, (table, batches) = [], split_batches(table)
    for batch in np.unique(batches).tolist():
        own = np.flatnonzero(batches == batch)
        for at, draws, rows in by_group(fit, table.take(own)):
            given = Conditioning(draws, rows.take(slice(None)), max_draws, purpose, batch)
            parts.append(compute(given).assign_coords(obs=table.kept[own[at]]))
    joined = xr.concat(
        parts, "obs", data_vars="minimal", coords="minimal", compat="override", join="exact"
    )
    joined = joined.reindex(obs=np.arange(len(table.rows)), fill_value={"missing": True})
    return joined.assign_coords(obs=table.rows)
