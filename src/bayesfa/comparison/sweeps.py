"""`sweep`: one fit for each number of factors."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesfa.comparison.jobs import Effort
from bayesfa.core.errors import ConvergenceWarning
from bayesfa.core.options import as_seed, whole_number
from bayesfa.fits.joining import with_log_likelihood
from bayesfa.models.assembly import changes_of, spec_of
from bayesfa.models.spec import Spec
from bayesfa.numerics.blas import one_blas_thread
from bayesfa.robust.adjustment import with_adjustment
from bayesfa.sampling.memory import check_memory
from bayesfa.sampling.run import refit, sample


def _fit(spec: Spec, sampling: dict[str, Any], seed: int) -> tuple[xr.DataTree, list[str]]:
    """Return what `sample` would, with the problems that a worker's warning would lose."""
    fit, problems = refit(spec, None, seed=seed, **sampling)
    with one_blas_thread():
        return with_adjustment(with_log_likelihood(fit, spec), "auto"), problems


def sweep(
    builder: Callable[..., pm.Model],
    data: Any,
    n_factors: Iterable[int],
    *,
    cluster: Any = None,
    weights: Any = None,
    strata: Any = None,
    time: Any = None,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
) -> dict[int, xr.DataTree]:
    """Fit a model with each of several numbers of factors, for `compare`.

    Parameters
    ----------
    builder : callable
        `factor_analysis`, `ppca`, or any function of the data and a count that returns a model.
        Set options with ``functools.partial(bfa.factor_analysis, ordinal=True)``, and so too
        ``counts=``, ``offset=`` and ``skewed=``.
    data : table
        As for the builder.
    n_factors : iterable of int
        The counts. 0 is the model of independent items.
    cluster, weights, strata, time : optional
        How the rows were collected. Those that you give are passed to the builder.
    draws, tune, chains, random_seed, progressbar
        As in `sample`. Each fit is the one that `sample` gives with this seed.
    cores : int, optional
        Most fits at once; by default one per core. The result does not depend on it.

    Returns
    -------
    dict
        The unaligned fits by their count.

    Warns
    -----
    ConvergenceWarning
        Once, naming each fit that has not converged.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> table = bfa.datasets.holzinger_swineford()
    >>> fits = bfa.sweep(
    ...     bfa.factor_analysis, table, [2, 3, 4], draws=250, random_seed=1, progressbar=False
    ... )
    >>> bfa.compare(fits).query("smallest_adequate").index.tolist()
    [3]
    """
    if isinstance(builder, pm.Model) or not callable(builder):
        raise TypeError(
            "sweep takes the function that builds a model, such as bfa.factor_analysis."
        )
    if not isinstance(n_factors, Iterable):
        raise TypeError(f"n_factors must list the counts, such as range(6), not {n_factors!r}.")
    counts = list(dict.fromkeys(whole_number(count, "n_factors", 0) for count in n_factors))
    if not counts:
        raise ValueError("n_factors is empty. List the counts to fit, such as range(6).")
    sampling: dict[str, Any] = {
        "draws": whole_number(draws, "draws", 4),
        "tune": None if tune is None else whole_number(tune, "tune", 0),
        "chains": whole_number(chains, "chains", 1),
    }
    effort, seed = Effort(cores, progressbar), as_seed(random_seed)
    collected = {"cluster": cluster, "weights": weights, "strata": strata, "time": time}
    given = {keyword: column for keyword, column in collected.items() if column is not None}
    # All are built first, so that too high a count is refused before any sampling.
    models = {count: builder(data, count, **given) for count in counts}
    specs = {count: spec_of(model) for count, model in models.items()}
    _check_total_memory(list(specs.values()), chains, draws)

    # The slowest go first, so that no core is left waiting for one at the end.
    plain = sorted(
        (c for c, model in models.items() if not (changes_of(model) or model.deterministics)),
        reverse=True,
    )
    done = effort.run("Fitting", _fit, [(specs[count], sampling, seed) for count in plain])
    fits = {count: fit for count, (fit, _) in zip(plain, done, strict=True)}
    problems = {c: " ".join(found) for c, (_, found) in zip(plain, done, strict=True) if found}
    if problems:
        lines = [f"With {count} factors: {problems[count]}" for count in sorted(problems)]
        warnings.warn("\n".join(lines), ConvergenceWarning, stacklevel=2)
    sampling |= {"cores": cores, "random_seed": seed, "progressbar": progressbar}
    fits |= {count: sample(models[count], **sampling) for count in counts if count not in fits}
    return {count: fits[count] for count in counts}


def _check_total_memory(specs: list[Spec], chains: int, draws: int) -> None:
    """Refuse a sweep whose fits would not all fit in memory, reckoned as chains of the median."""
    middle = sorted(specs, key=lambda spec: spec.k)[len(specs) // 2]
    try:
        check_memory(middle, chains * len(specs), draws)
    except MemoryError as error:
        raise MemoryError(f"A sweep keeps all its {len(specs)} fits. {error}") from None
