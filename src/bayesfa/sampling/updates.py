"""The table of Gibbs updates. A combination of parts that is not here has no fast sampler."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, NamedTuple

from bayesfa.models import parts
from bayesfa.models.spec import Spec
from bayesfa.sampling import state
from bayesfa.sampling.kernels import buffet, collapsed, columns, exploratory, wide
from bayesfa.sampling.responses import Normal, Ordinal, Response, StudentT
from bayesfa.sampling.structured import engine
from bayesfa.sampling.structured.sweep import sweep_structure


def _sweep_time(spec: Spec) -> float:
    p, k = spec.table.n_items, spec.k
    return 2 + p * (0.45 + 0.005 * k * k + 0.002 * k * min(spec.table.n_obs, p + 1))


def _buffet_time(spec: Spec) -> float:
    return _sweep_time(spec) * collapsed.buffet_passes(spec.table.n_items)


def _wide_time(spec: Spec) -> float:
    p, k = spec.table.n_items, spec.k
    return 150 + p * (0.2 + 0.025 * k + 0.0001 * k * min(spec.table.n_obs, p + 1))


class Shortcut(NamedTuple):
    """A cheaper sweep with the same target, and whether it mixes as well near a given state."""

    sweep: Callable[..., None]
    time: Callable[[Spec], float]
    suits: Callable[[Any], bool]


class Update(NamedTuple):
    """How one kind of model is sampled.

    Attributes
    ----------
    sweep
        The kernel: ``sweep(rows, state, prior, sweeps, record, rng)``.
    starts
        The key in `starts.STARTS` of the way to find starting points.
    time
        Rough microseconds of a sweep, from the sizes alone: a clock would let results vary.
    stride
        The most sweeps for which costly imputed rows are kept.
    slow_jumps
        Whether discrete variables change on scales far longer than one lag shows.
    shortcut
        Taken in place of `sweep` if it suits the chain while that is tuned.
    encode, decode, responses
        Between the free variables and the kernel's state, and the response for each part.
    """

    sweep: Callable[..., None]
    starts: str
    time: Callable[[Spec], float] = _sweep_time
    stride: int = 2
    slow_jumps: bool = False
    shortcut: Shortcut | None = None
    encode: Callable[..., Any] = state.encode
    decode: Callable[..., Any] = state.decode
    responses: Mapping[type, Callable[[Spec], Response]] = {
        parts.Normal: Normal,
        parts.StudentT: StudentT,
        parts.Ordinal: Ordinal,
        parts.Polychoric: lambda spec: Normal(spec, spec.response.rows(spec)),  # type: ignore[union-attr]
    }


def _for(update: Update, *choices: tuple[type, ...]) -> dict[tuple[type, ...], Update]:
    return dict.fromkeys(product(*choices), update)


_STRUCTURE = Update(
    sweep_structure,
    "simplified",
    engine.sweep_time,
    encode=engine.encode,
    decode=engine.decode,
    responses={
        parts.Normal: engine.Cells,
        parts.Ordinal: engine.Cells,
        parts.StudentT: engine.WeightedCells,
    },
)
_ONE_GROUP, _ORTHOGONAL, _PER_ITEM = (
    (parts.OneGroup, parts.Adjusted),
    (parts.Orthogonal,),
    (parts.PerItem,),
)
_WIDE = Shortcut(wide.sweep_wide, _wide_time, wide.no_item_dominates)
# The keys are the types of the loadings, the factors, the noise and the design.
# Later entries replace earlier ones, so a model has a structure only if one of its parts needs it.
UPDATES = {
    **_for(
        _STRUCTURE,
        (parts.Free, parts.Informed, parts.Pattern, parts.Constrained),
        (parts.Orthogonal, parts.Correlated, parts.Restricted, parts.SecondOrder),
        (parts.PerItem, parts.Paired),
        (*_ONE_GROUP, parts.Conditional),
    ),
    **_for(
        Update(exploratory.sweep_free, "modes", shortcut=_WIDE),
        *((parts.Free,), _ORTHOGONAL, _PER_ITEM, _ONE_GROUP),
    ),
    **_for(
        Update(exploratory.sweep_free, "principal", lambda s: _sweep_time(s) / 2, shortcut=_WIDE),
        *((parts.Free,), _ORTHOGONAL, (parts.Shared,), _ONE_GROUP),
    ),
    **_for(
        Update(columns.sweep_columns, "modes"),
        *((parts.Informed,), _ORTHOGONAL, (parts.PerItem, parts.Shared), _ONE_GROUP),
    ),
    **_for(
        Update(columns.sweep_columns, "pattern"),
        *((parts.Pattern,), (parts.Orthogonal, parts.Correlated), _PER_ITEM, _ONE_GROUP),
    ),
    **_for(
        Update(buffet.sweep_buffet, "full and empty", _buffet_time, stride=16, slow_jumps=True),
        *((parts.Buffet,), _ORTHOGONAL, _PER_ITEM, _ONE_GROUP),
    ),
}


def update_of(spec: Spec) -> Update:
    """Return a model's entry in the table."""
    *key, response = map(type, spec.parts)
    if (update := UPDATES.get(tuple(key))) is None or response not in update.responses:
        names = ", ".join(type(part).__name__ for part in spec.parts)
        raise NotImplementedError(f"There is no Gibbs update for a model of the parts {names}.")
    return update
