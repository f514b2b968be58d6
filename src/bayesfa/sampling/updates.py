"""The Gibbs updates, and the choice of the fastest one that can sample a model."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bayesfa.models import parts
from bayesfa.models.spec import Spec
from bayesfa.models.sweep_choice import needs_general_sweep
from bayesfa.models.tall_ratings import latent_rows
from bayesfa.sampling import state
from bayesfa.sampling.kernels import buffet, collapsed, exploratory, normal_priors, wide
from bayesfa.sampling.responses import Completion, LatentRows, NormalRows, WeightedRows
from bayesfa.sampling.structured import engine
from bayesfa.sampling.structured.clustered_rows import ClusteredRows
from bayesfa.sampling.structured.completions import FilledGroups, WeightedGroups


def _sweep_time(spec: Spec) -> float:
    p, k = spec.table.n_items, spec.k
    return 2 + p * (0.45 + 0.005 * k * k + 0.002 * k * min(spec.table.n_obs, p + 1))


def _buffet_time(spec: Spec) -> float:
    p = spec.table.n_items
    weak_columns = 1.5 * p if p > max(collapsed.RIDGE_ITEMS, spec.table.n_obs) else 0
    return _sweep_time(spec) * collapsed.buffet_passes(p) + weak_columns


def _wide_time(spec: Spec) -> float:
    p, k = spec.table.n_items, spec.k
    return 4 + p * (0.17 + 0.02 * k + 0.0002 * k * (k + min(spec.table.n_obs, p + 1)) / 2)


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
    learn
        ``learn(spec, rows, state, prior, rng)`` adapts the sweep to a chain, before its first.
    encode, decode, responses
        Between the free variables and the kernel's state, and the response for each part.
    """

    sweep: Callable[..., None]
    starts: str
    time: Callable[[Spec], float] = _sweep_time
    stride: int = 2
    slow_jumps: bool = False
    shortcut: Shortcut | None = None
    learn: Callable[..., None] | None = None
    encode: Callable[..., Any] = state.encode
    decode: Callable[..., Any] = state.decode
    responses: Mapping[type, Callable[[Spec], Completion]] = {
        parts.Gaussian: NormalRows,
        parts.StudentT: WeightedRows,
        parts.Probit: LatentRows,
        parts.Linked: LatentRows,
        parts.Polychoric: lambda spec: NormalRows(spec, latent_rows(spec.table, spec.response)),  # type: ignore[arg-type]
    }


_GENERAL = Update(
    engine.sweep,
    "simplified",
    engine.sweep_time,
    learn=engine.learn_widths,
    encode=engine.encode,
    decode=engine.decode,
    responses={
        parts.Gaussian: FilledGroups,
        parts.Probit: FilledGroups,
        parts.Linked: FilledGroups,
        parts.StudentT: WeightedGroups,
    },
)
_TWO_LEVELS = _GENERAL._replace(
    starts="by level",
    stride=6,
    responses=dict.fromkeys((parts.Gaussian, parts.Probit), ClusteredRows),
)
# Their pace is set by the jumps of each level's own sweep, which comes with the response.
_TWO_BUFFETS = _TWO_LEVELS._replace(stride=2)
_WIDE = Shortcut(wide.sweep_wide, _wide_time, wide.no_item_dominates)
_EXPLORATORY = Update(exploratory.sweep_free, "modes", shortcut=_WIDE)
_PPCA = Update(exploratory.sweep_free, "principal", lambda s: _sweep_time(s) / 2, shortcut=_WIDE)
_INFORMED = Update(normal_priors.sweep_columns, "modes")
_PATTERN = Update(normal_priors.sweep_columns, "pattern")
_BUFFET = Update(buffet.sweep_buffet, "full and empty", _buffet_time, stride=24, slow_jumps=True)


def _choose(spec: Spec) -> Update | None:
    """Return the update, or None if there is none whose target is this model's posterior."""
    is_buffet, equal_noise = isinstance(spec.loadings, parts.Buffet), spec.noise.equal_noise
    if spec.levels:
        return _TWO_BUFFETS if is_buffet else _TWO_LEVELS
    if needs_general_sweep(spec.parts):
        return None if is_buffet or equal_noise or spec.factors.cholesky else _GENERAL
    # The special sweeps sample correlations as their root, and only those of a pattern.
    if "raw_factor_corr" in spec.variables:
        return None
    if spec.parts.pattern:
        return None if equal_noise else _PATTERN
    if spec.factors.links:
        return None
    if is_buffet:
        return None if equal_noise else _BUFFET
    if spec.parts.loading_moments:
        return _INFORMED
    return _PPCA if equal_noise else _EXPLORATORY


def update_of(spec: Spec) -> Update:
    """Return the fastest update of a model, and never one that was meant for another."""
    if (update := _choose(spec)) is None or type(spec.response) not in update.responses:
        raise NotImplementedError(
            f"There is no Gibbs update for a model of the parts {spec.parts}."
        )
    return update
