"""A model as plain data: one frozen record for each of five slots, with every prior.

The fields are saved with a fit as JSON, all in one dict. So they hold only numbers, strings, lists
and dicts, and no two slots use the same name. Items, factors and groups are given by position.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

# A distribution's name in PyMC, and its parameters as numbers or nested lists.
Family = tuple[str, list[Any]]
# The means and SDs of normal priors on the loadings, each a number or (item, factor) lists.
LoadingMoments = tuple[Any, Any]
# The items of each view, by its name. A model without views has none.
ViewItems = Mapping[str, Sequence[int]]

# Power, rate and floor of `distributions.noise_variance`. The arithmetic fails below the floor.
# Under a low rate, small samples overstate every noise variance, and the excess adds up in omega.
NOISE_PRIOR = (1.0, 5.0, 1e-4)
# A steeper prior rewards every column of a buffet for the variance that it takes from the noise.
FLAT_NOISE_PRIOR = (1.0, 1.0, 1e-4)
# Under one scale for all columns, the noise can be a far smaller share of the variance.
SHARED_NOISE_PRIOR = (1.0, 1.0, 1e-8)
# Rows of loadings that are Student-t with 2 degrees of freedom. Normal rows take a factor of few
# items for noise, since most items say that its loadings are tiny.
HEAVY_TAILS = (1.0, 1.0)
# The noise of a latent response whose unit is fixed, which gives it a variance near 1.
UNIT_NOISE = 0.5
# A variance of 0 is this share of its variable's, so that every covariance can be inverted.
NO_VARIANCE = 1e-6
# A factor of a few items adds ever less to Omega as the other items grow in number. From so many
# on, the prior's scale falls in step, or it would inflate such a factor.
_MANY_ITEMS = 100
# A factor that is absent from a view adds nothing at all, so there the scale is smaller still.
_ABSENT_SHARE = 0.03


class SearchPrior(TypedDict, total=False):
    """The prior of one kind of departure.

    `share` has the parameters of the beta distribution of how many candidates are real. The size of
    a real one is normal around zero, with a fixed `slab_sd` or an inverse-gamma `slab_variance`.
    """

    share: tuple[float, float]
    slab_sd: float
    slab_variance: tuple[float, float]


SearchPriors = Mapping[str, SearchPrior]
# A pattern may well miss nothing: with a first parameter of 1, a sixth of such tables got a
# finding. A long questionnaire has dozens of small departures, and a slab too wide for them leaves
# the factors' axes loose. So their variance is learned, as if from six of the usual size.
_CROSS_LOADING_PRIORS = {
    "cross_loading": SearchPrior(share=(0.3, 4.0), slab_variance=(3.0, 0.3675))
}
_PAIR_PRIORS = {"residual_pair": SearchPrior(share=(0.3, 4.0), slab_variance=(3.0, 0.27))}
# A fifth of the candidates is expected to be real, and of a size worth reporting.
_DIFFERENCE_PRIORS = {
    "loading": SearchPrior(share=(1.0, 4.0), slab_sd=0.3),
    "intercept": SearchPrior(share=(1.0, 4.0), slab_sd=0.5),
    "thresholds": SearchPrior(share=(1.0, 4.0), slab_sd=0.4),
    "direct_effect": SearchPrior(share=(1.0, 4.0), slab_sd=0.25),
}


@dataclass(frozen=True)
class Exploratory:
    """Every item loads on every factor.

    With `loading_prior` = (d, v), row j is N(0, w_j Omega) and Omega is inverse-Wishart(k + d,
    v I / k), which no rotation changes. `tail_prior` is the shape and scale of the inverse gamma on
    each w_j, and without it they are 1. A user's `loading_moments` replace all that. `anchors` are
    the items on which the matrix is lower triangular. Each of the `views` has an Omega of its own.
    """

    n_factors: int
    constraint: str = "none"
    anchors: list[int] | None = None
    loading_prior: tuple[float, float] = (0.0, 0.3)
    loading_moments: LoadingMoments | None = None
    tail_prior: tuple[float, float] | None = None
    views: ViewItems = field(default_factory=dict)


def exploratory(n_factors: int, n_items: int, views: ViewItems | None = None) -> Exploratory:
    """Return exploratory loadings under the builders' priors."""
    extra, variance = Exploratory.loading_prior
    variance *= min(1.0, _MANY_ITEMS / n_items) * (_ABSENT_SHARE if len(views or ()) > 1 else 1.0)
    loading_prior = extra, variance
    return Exploratory(
        n_factors, loading_prior=loading_prior, tail_prior=HEAVY_TAILS, views=views or {}
    )


@dataclass(frozen=True)
class Pattern:
    """Named factors, each with its items.

    Attributes
    ----------
    cross_loadings
        The prior SD of the loadings outside the pattern, which is 0 if they are absent.
    column_prior
        Shape and scale of the inverse gamma on the variance of each factor's own loadings, of which
        there is one in each of the `views`.
    loading_moments
        A user's, in place of both. A parameter of the ties has its own in its first cell.
    leads
        The fields of a `Lead` for each factor that need not point as its first item.
    ratio_sd
        The prior SD of the second parameter of a tie, which only fits of format 2 have.
    searched_loadings
        (item, factor) cells outside the pattern, each zero or normal.
    """

    n_factors: int
    pattern: dict[str, list[int]]
    cross_loadings: float = 0.0
    column_prior: tuple[float, float] = (0.5, 0.3)
    loading_moments: LoadingMoments | None = None
    leads: Sequence[Sequence[Any]] = ()
    ratio_sd: float = 3.0
    searched_loadings: Sequence[tuple[int, int]] = ()
    cross_loading_priors: SearchPriors = field(default_factory=_CROSS_LOADING_PRIORS.copy)
    views: ViewItems = field(default_factory=dict)


@dataclass(frozen=True)
class Buffet:
    """A binary mask with an Indian buffet prior, times normal weights.

    `n_factors` is the truncation, which the sampler may raise if `grow` is set. `concentration`
    is the shape and rate of a gamma prior, and `column_prior` and `views` are as in `Pattern`.
    The rule for counting factors takes each row for `row_worth` of one. With two levels,
    `borrowed_moments` are the prior of the loadings that columns between clusters may borrow. The
    last columns of all do so, one for each factor that those moments have.
    """

    n_factors: int
    grow: bool = False
    concentration: tuple[float, float] = (1.0, 1.0)
    column_prior: tuple[float, float] = (1.5, 0.15)
    views: ViewItems = field(default_factory=dict)
    row_worth: float = 1.0
    borrowed_moments: LoadingMoments | None = None

    @property
    def n_borrowing(self) -> int:
        """Number of columns that borrow their loadings, and so have no mask over the items."""
        return len(self.borrowed_moments[0][0]) if self.borrowed_moments else 0


@dataclass(frozen=True)
class Factors:
    """How the factors relate. By default they are uncorrelated.

    Higher factors have no items, and are numbered after the others. In a link, a factor that has
    causes stands for what they leave of it.

    Attributes
    ----------
    links, fixed_links
        The pairs whose correlation is free, and (factor, factor, correlation) for those that are
        fixed. The free ones are uniform over the valid matrices.
    cholesky, lkj_eta
        Whether a matrix of all free links is instead sampled as its root, under an LKJ prior.
    higher, higher_leads
        The factors under each higher factor, and the fields of its `Lead`.
    shared_higher
        Whether groups that share their loadings share the higher ones too.
    left_variance
        The factors whose variance is that of what their causes leave, and not of the whole.
    path_sd
        The prior SD of a regression on a factor, and of a covariance that is tied.
    observed
        The factors that only stand for the column of the same name.
    estimands
        The fields of `Estimands`, if a model's text has paths, constraints or definitions.
    """

    links: Sequence[tuple[int, int]] = ()
    fixed_links: Sequence[tuple[int, int, float]] = ()
    cholesky: bool = False
    lkj_eta: float = 1.0
    higher: Mapping[str, Sequence[int]] = field(default_factory=dict)
    higher_leads: Sequence[Sequence[Any]] = ()
    shared_higher: bool = True
    left_variance: Sequence[int] = ()
    path_sd: float = 1.5
    observed: Sequence[int] = ()
    estimands: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Noise:
    """What the factors leave of each item.

    Attributes
    ----------
    noise_prior, noise_family
        The parameters of the default prior of a variance, and a user's family in its place.
    equal_noise, standardize
        Whether all items have one variance, and whether each is first divided by its own SD.
    residual_pairs, searched_pairs
        Items whose residuals correlate, uniformly over the valid matrices, and items whose
        correlation is zero or normal.
    fixed_units
        The ordinal items whose first variance is fixed, in fits of format 2.
    """

    noise_prior: tuple[float, float, float] = NOISE_PRIOR
    noise_family: Family | None = None
    equal_noise: bool = False
    standardize: bool = True
    residual_pairs: Sequence[tuple[int, int]] = ()
    searched_pairs: Sequence[tuple[int, int]] = ()
    pair_priors: SearchPriors = field(default_factory=_PAIR_PRIORS.copy)
    fixed_units: Sequence[int] = ()


@dataclass(frozen=True)
class Design:
    """How the rows differ. By default they have one mean.

    Attributes
    ----------
    mean_centre, mean_sd
        The normal prior of the items' intercepts.
    regressors, regressor_centre, regressor_scale, coding
        The names of the table's regressors, how they are standardised, and how new rows give them.
    n_covariates, paths
        The first regressors act on the factors, by these (covariate, factor) slopes or else by all.
        The others have a free effect on every item.
    flat_effects
        Whether those effects are kept as a vector even if they fill a matrix.
    groups, group_column
        The groups' labels, if any, and the column that holds them.
    reference
        The group in whose SDs the results are reported. The model does not use it.
    anchor, symmetric
        The group whose factors have mean 0 and variance 1 in the model, unless that is `symmetric`
        and treats all groups alike.
    exempt
        Under "thresholds", "loadings", "intercepts" and "noise", what `invariance` does not bind.
    difference_priors
        By kind of departure. Thresholds are searched only if they are among these.
    tied
        The fields of each `Tied`. Whatever is tied in one group is listed in all.
    from_zero
        Whether the intercepts are those at which the tied slopes' regressors are 0.
    waves
        For each construct, its factors in order of time.
    levels
        The fields of `Levels`, if the model has two. Positions are then those of components.
    effect_sd, slope_sd, factor_mean_sd
        The prior SDs of one SD of a regressor's effect on an item and on a factor, and of the
        difference between two groups' factors.
    factor_variance_shape
        The shape and rate of the gamma prior on the variance of a confirmatory factor in a group.
    """

    mean_sd: float | list[float] = 3.0
    mean_centre: float | list[float] = 0.0
    regressors: Sequence[str] = ()
    regressor_centre: Sequence[float] = ()
    regressor_scale: Sequence[float] = ()
    coding: Sequence[Any] = ()
    n_covariates: int = 0
    paths: Sequence[tuple[int, int]] | None = None
    flat_effects: bool = False
    groups: Sequence[Any] = ()
    group_column: Any = None
    reference: int = 0
    anchor: int = 0
    symmetric: bool = False
    invariance: str = "search"
    exempt: Mapping[str, Sequence[int]] = field(default_factory=dict)
    effect_sd: float = 1.0
    slope_sd: float = 1.0
    factor_mean_sd: float = 1.5
    factor_variance_shape: float = 1.5
    difference_priors: SearchPriors = field(default_factory=_DIFFERENCE_PRIORS.copy)
    tied: Sequence[Sequence[Any]] = ()
    from_zero: bool = False
    waves: Mapping[str, Sequence[int]] = field(default_factory=dict)
    small_differences: Mapping[str, Sequence[float]] = field(default_factory=dict)
    levels: Mapping[str, Any] = field(default_factory=dict)

    @property
    def moves_factors(self) -> bool:
        """Whether the factors depend on groups or covariates."""
        return bool(self.groups or self.n_covariates)

    @property
    def shares_loadings(self) -> bool:
        """Whether the level of invariance gives groups or waves the same factors."""
        return self.invariance not in ("configural", "thresholds")

    @property
    def ties_means(self) -> bool:
        """Whether ties say anything of the intercepts, the factors' means or the thresholds."""
        return any(m == "thresholds" or (m, row) == ("effects", 0) for m, _, row, *_ in self.tied)

    @property
    def searches(self) -> bool:
        """Whether a search looks for items that differ by group, wave or covariate."""
        return bool(self.moves_factors or self.waves) and self.invariance == "search"

    def first_waves(self, n_factors: int) -> list[int]:
        """Return for each factor the one whose unit it shares, which is mostly itself."""
        shared = self.waves.values() if self.shares_loadings else ()
        first = {c: own[0] for own in shared for c in own}
        return [first.get(c, c) for c in range(n_factors)]


@dataclass(frozen=True)
class Gaussian:
    """Normal rows, or only their covariance."""


@dataclass(frozen=True)
class StudentT:
    """Multivariate t rows. The degrees of freedom above 2 have a gamma prior: shape and rate."""

    nu_prior: tuple[float, float] = (2.0, 0.1)


@dataclass(frozen=True)
class Probit:
    """Normal rows whose ordinal items are seen only between thresholds, which are normal."""

    threshold_sd: float = 2.0


@dataclass(frozen=True)
class Linked:
    """Normal rows behind counts or skewed items, and any ordinal ones. See `numerics.families`.

    A transformation's skew is normal around zero, and its tail has a gamma prior: shape and rate.
    """

    threshold_sd: float = 2.0
    skew_sd: float = 1.5
    skew_tail_prior: tuple[float, float] = (1.0, 2.0)


@dataclass(frozen=True)
class Polychoric:
    """The latent correlations, as if from so many normal rows for each real one, and the margins.

    The thresholds are on the standardised scale. Their standard normal prior makes the shares of
    an item's categories uniform, and so Dirichlet in the posterior.
    """

    threshold_sd: float = 1.0
    row_worth: float = 1.0


Loadings = Exploratory | Pattern | Buffet
Response = Gaussian | StudentT | Probit | Linked | Polychoric


class Parts(NamedTuple):
    """The five slots."""

    loadings: Loadings
    factors: Factors
    noise: Noise
    design: Design
    response: Response

    @property
    def pattern(self) -> Pattern | None:
        """The loadings, if they follow a pattern."""
        return self.loadings if isinstance(self.loadings, Pattern) else None

    @property
    def loading_moments(self) -> LoadingMoments | None:
        """A user's normal prior on the loadings."""
        return None if isinstance(self.loadings, Buffet) else self.loadings.loading_moments
