"""From a fit to one whose reported variables have the sandwich covariance."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import chdtri

from bayesfa.core.saved import ADJUSTED, groups_of, make_tree, settings_of
from bayesfa.fits.joining import ScoreProducts
from bayesfa.fits.posterior_group import posterior_of
from bayesfa.models.parts import Polychoric
from bayesfa.models.quantities import COLUMN_CORR, DIMS
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays, Structure
from bayesfa.numerics.pieces import chunks, thinned
from bayesfa.robust.account import obstacle, record_of
from bayesfa.robust.cluster_spreads import MeasuredClusters
from bayesfa.robust.column_correlations import column_correlations
from bayesfa.robust.coordinates import Coordinates
from bayesfa.robust.gauge import Gauge
from bayesfa.robust.sandwich import BlockMap, ItemMap, departs, newton_step, shared_directions
from bayesfa.robust.smooth_forms import SmoothForm, smooth_form
from bayesfa.robust.spreads import MOST_TOGETHER, measure

# The centre is the mean of so many draws.
_CENTRE_DRAWS = 400
# A step that leaves the valid correlation matrices is halved, at most so many times.
_HALVINGS = 8
# So many draws are moved together, since a wide table's maps are read once for each piece.
_FEWEST_MOVED = 48
_COLUMN_DIMS = ("chain", "draw", "sampled_column", "sampled_column_")


class _Frame:
    """Groups that share their loadings, with their rows measured at the centre of `some` draws."""

    def __init__(
        self, form: SmoothForm, groups: list[int], some: Arrays, rng: np.random.Generator
    ) -> None:
        self.form, self.gauge, flat = form, Gauge(form.spec.stacked, groups), form.flattened(some)
        self.gauge.fix(flat)
        self.coordinates = Coordinates(form.spec.stacked, groups, flat)
        self.measured = (
            MeasuredClusters(form.spec, self.coordinates, rng)
            if form.spec.levels
            else measure(self.coordinates, rng)
        )

    def departs(self) -> bool:
        """Say whether the rows vary more than the likelihood says."""
        coordinates, measured = self.coordinates, self.measured
        directions = shared_directions(coordinates.owners, coordinates.joint_directions)
        # Thresholds fit any margins, and the scores of rare categories would drown the test.
        tested = coordinates.owners.copy()
        tested[coordinates.spans.get("raw_thresholds", slice(0))] = -1
        return departs(measured.spread, measured.slope, tested, directions, measured.n_units)

    @cached_property
    def _map(self) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """Return the map of the deviations, and the new centre."""
        coordinates, measured = self.coordinates, self.measured
        spread, owners = measured.spread, coordinates.owners
        # A map of everything would take the spread of some loadings from others that are zero.
        lacks_units = self.form.is_sparse and measured.df < 2 * coordinates.size
        stretch: BlockMap | ItemMap
        if coordinates.size > MOST_TOGETHER or lacks_units:
            stretch = ItemMap(spread, owners, coordinates.joint_directions)
        else:
            owners = np.zeros_like(owners)
            stretch = BlockMap(spread, owners, None if self.form.is_sparse else measured.bend())
        return stretch, coordinates.centre + newton_step(spread, measured.pull, owners)

    def adjust(self, flat: Arrays, rng: np.random.Generator) -> None:
        """Move flattened draws, in place."""
        journey, (stretch, centre) = self.gauge.fix(flat), self._map
        before = self.coordinates.read(flat)
        # J is itself an estimate, which gives the draws the tails of Student's t.
        df, which = np.unique(self.measured.own_df, return_inverse=True)
        widths = np.sqrt(df / chdtri(df, rng.random((len(before), 1))))
        widths = widths if len(df) == 1 else widths[:, which]
        after = centre + widths * stretch(before - self.coordinates.centre)
        after[:, self.measured.is_absorbed] = before[:, self.measured.is_absorbed]
        for left in range(_HALVINGS, -1, -1):
            self.coordinates.write(flat, after)
            if not (invalid := _invalid(self.form.spec.structure, flat)).any():
                break
            after[invalid] = before[invalid] + (after - before)[invalid] * (0.5 if left > 1 else 0)
        self.gauge.release(flat, journey)


def _invalid(structure: Structure, flat: Arrays) -> np.ndarray:
    """Flag the draws whose correlations form no valid matrix, or whose thresholds cross."""
    names = "links", "paths", "variance", "pairs", "noise", "thresholds"
    free = structure.shaped(flat)
    return ~structure.is_valid({name: structure.matrix(name, free) for name in names})


def _measured(
    spec: Spec, free: Arrays, rng: np.random.Generator
) -> tuple[SmoothForm, list[_Frame]]:
    """Return the model's smooth form, and its frames at the centre of the draws."""
    some = {name: thinned(values, _CENTRE_DRAWS) for name, values in free.items()}
    form = smooth_form(spec, some)
    return form, [_Frame(form, own, some, rng) for own in spec.structure.frames]


def _moved(
    form: SmoothForm, frames: list[_Frame], free: Arrays, rng: np.random.Generator
) -> Arrays:
    """Return the adjusted draws of the variables that the rows depend on."""
    names = {name for frame in frames for name in frame.coordinates.entries} | {"corr_cholesky"}
    moved = {name: np.empty_like(values) for name, values in free.items() if name in names}
    each = sum(values[0].size for values in free.values())
    for part in chunks(len(free["noise_variance"]), each, unit=_FEWEST_MOVED):
        some = {name: values[part] for name, values in free.items()}
        flat = form.flattened(some)
        for frame in frames:
            frame.adjust(flat, rng)
        for name, values in form.restored(flat, some).items():
            if name in moved:
                moved[name][part] = values
    return moved


def _with_draws(posterior: xr.Dataset, spec: Spec, free: Arrays, moved: Arrays) -> xr.Dataset:
    """Return the posterior with the moved variables, and with what follows from them."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    free = {n: a.reshape(*shape, *a.shape[1:]) for n, a in (free | moved).items()}
    new = posterior_of(spec, free)
    # The count of factors is the model's own.
    reported = {n: new[n].variable for n in DIMS if n in new and n != "n_factors"}
    copies = {ADJUSTED + name: new[name].variable for name in moved}
    if COLUMN_CORR in free:
        copies[ADJUSTED + COLUMN_CORR] = xr.Variable(_COLUMN_DIMS, free[COLUMN_CORR])
        posterior = posterior.assign_coords(factor_=new["factor_"])
    return posterior.assign(reported | copies)


class _Sandwich(NamedTuple):
    moved: Arrays
    reason: str
    df: float


def _sandwich(spec: Spec, robust: Any, free: Arrays, rng: np.random.Generator) -> _Sandwich | None:
    """Return the draws with the sandwich covariance, unless the rows do not call for it."""
    form, frames = _measured(spec, free, rng)
    if not (spec.table.scheme.is_simple or spec.levels):
        reason = "design"
    elif isinstance(spec.response, Polychoric):
        reason = "pairs"
    elif robust is True:
        reason = "asked"
    elif any(frame.departs() for frame in frames):
        reason = "rows"
    else:
        return None
    moved = _moved(form, frames, free, rng)
    return _Sandwich(moved, reason, min(frame.measured.df for frame in frames))


def with_adjustment(
    fit: xr.DataTree, robust: Any, spec: Spec | None = None, products: ScoreProducts | None = None
) -> xr.DataTree:
    """Return a fresh fit adjusted as `robust` asks, with a record of what was done.

    Given a buffet's `products`, its columns are first made to correlate.
    """
    groups, settings = groups_of(fit), settings_of(fit)
    spec = spec or Spec.from_fit(fit)
    refusal = (
        "asked" if robust is False else obstacle(spec, settings["edits"], settings.get("block"))
    )
    record: dict[str, Any] = {"adjusted": False, "reason": refusal or "rows"}
    if refusal and (robust is False or products is None):
        return make_tree(groups, settings | {"robust": record})

    rng, posterior = np.random.default_rng([settings["sampling"]["seed"], 1]), groups["posterior"]
    free = {
        n: posterior.variables[n].to_numpy().reshape(-1, *v.shape)
        for n, v in spec.variables.items()
    }
    if products is not None:
        loadings = posterior["loadings"].to_numpy()
        free[COLUMN_CORR] = column_correlations(spec, loadings, products, rng)
    sandwich = None if refusal else _sandwich(spec, robust, free, rng)
    if sandwich:
        after = _with_draws(posterior, spec, free, sandwich.moved)
        record = record_of(posterior, after, sandwich.reason, sandwich.df)
    else:
        after = _with_draws(posterior, spec, free, {}) if products else posterior
    record |= {"correlated": True} if products else {}
    return make_tree(groups | {"posterior": after}, settings | {"robust": record})
