"""What differs in the layout of a two-level model: exploratory loadings, and who has effects."""

from itertools import combinations

import numpy as np

from bayesfa.core.levels import BETWEEN, LEVELS, WITHIN, Levels
from bayesfa.models import priors
from bayesfa.models.layout.sheet import Sheet
from bayesfa.models.parts import Buffet, Exploratory, Loadings
from bayesfa.models.priors import Entries

# What starts the names of each level's own variables and dimensions.
PREFIXES = ("", "between_")
# The loadings that may be borrowed, and what starts the names of the buffet that picks among them.
BORROWED, BORROWING = "borrowed_loadings", "borrowing_"


def own_factors(levels: Levels, part: Loadings, level: int) -> np.ndarray:
    """Return the positions of a level's factors, without those that borrow their loadings."""
    n_borrowing = part.n_borrowing if isinstance(part, Buffet) else 0
    return levels.factors(level, part.n_factors - n_borrowing)


def _dims(sheet: Sheet, levels: Levels, level: int, items: np.ndarray) -> tuple[str, str]:
    """Add the dimensions of a level's matrix of loadings."""
    columns = f"{LEVELS[level]}_column"
    sheet.coords[columns] = np.arange(len(own_factors(levels, sheet.parts.loadings, level)))
    return sheet.dim(f"{LEVELS[level]}_item", sheet.items[items].tolist()), columns


def _add_rows(
    sheet: Sheet, part: Exploratory, prefix: str, dims: tuple[str, str], spread: float = 1.0
) -> str:
    tails, views = None, np.zeros(len(sheet.coords[dims[0]]), np.int64)
    if part.tail_prior:
        tails = prefix + "loading_variance"
        sheet.add(tails, dims[:1], priors.InverseGamma(*part.tail_prior), "loading_variance", True)
    extra, variance = part.loading_prior
    prior = priors.LearnedRows(extra, variance * spread**2, None, tails, views)
    return sheet.add(prefix + "raw_loadings", dims, prior).variable


def _add_buffet(sheet: Sheet, part: Buffet, prefix: str, dims: tuple[str, str]) -> str:
    concentration, variance = prefix + "concentration", prefix + "column_variance"
    sheet.add(concentration, (), priors.Gamma(*part.concentration), "concentration", True)
    mask = sheet.add(prefix + "mask", dims, priors.BuffetMask(concentration), dtype=np.int8)
    prior = priors.InverseGamma(*part.column_prior)
    columns = sheet.add(variance, dims[1:], prior, "column_variance", True)
    each = columns._replace(at=np.tile(columns.at, (len(sheet.coords[dims[0]]), 1)))
    weights = priors.Normal(variances=each)
    return sheet.add(prefix + "raw_loadings", dims, weights, gates=mask).variable


def _fill(sheet: Sheet, level: int, variable: str, rows: np.ndarray, weights: object = 1.0) -> None:
    """Put these rows of a variable into the loadings of a level."""
    assert sheet.levels is not None
    components = sheet.levels.components(level)
    factors = own_factors(sheet.levels, sheet.parts.loadings, level)
    entries = Entries(variable, rows[:, None] * len(factors) + np.arange(len(factors)))
    sheet.fill("loadings", (0, components[:, None], factors), entries, weights=weights)


def _add_borrowing(sheet: Sheet, levels: Levels, part: Buffet) -> None:
    """Add the columns between clusters that are sums of loadings like those within.

    Their weights are a buffet over the factors within. So the prior charges such a column for one
    or two entries, and not for one of each item, which few clusters could not pay.
    """
    assert part.borrowed_moments is not None
    m, components = part.n_borrowing, levels.components(BETWEEN)
    dims = "borrowed_factor", "borrowing_column"
    sheet.coords |= dict.fromkeys(dims, np.arange(m))
    mean, sd = map(np.array, part.borrowed_moments)
    sheet.add(BORROWED, (f"{LEVELS[BETWEEN]}_item", dims[0]), priors.Normal(mean, sd))
    weights = _add_buffet(sheet, part, BORROWING, dims)
    index = 0, components[:, None], levels.factors(BETWEEN)[-m:]
    for factor in range(m):
        loadings = Entries(BORROWED, np.arange(len(components))[:, None] * m + factor)
        sheet.fill("loadings", index, loadings, Entries(weights, factor * m + np.arange(m)))


def add_level_loadings(sheet: Sheet, levels: Levels, part: Exploratory | Buffet) -> None:
    """Add each level's own loadings, or those that both have."""
    if levels.shares_loadings:
        assert isinstance(part, Exploratory)
        variable = _add_rows(
            sheet, part, "", _dims(sheet, levels, WITHIN, np.arange(levels.n_items))
        )
        _fill(sheet, WITHIN, variable, levels.items(WITHIN))
        # The factors between clusters are in a unit in which their variance is near 1.
        ratio = levels.ratio[levels.components(BETWEEN)]
        weights = shared_unit(levels) / ratio[:, None]
        _fill(sheet, BETWEEN, variable, levels.items(BETWEEN), weights)
        return
    for level, prefix in enumerate(PREFIXES):
        if len(levels.factors(level)):
            dims = _dims(sheet, levels, level, levels.items(level))
            if isinstance(part, Buffet):
                variable = _add_buffet(sheet, part, prefix, dims)
            else:
                spread = levels.between_spread if level == BETWEEN else 1.0
                variable = _add_rows(sheet, part, prefix, dims, spread)
            _fill(sheet, level, variable, np.arange(len(levels.items(level))))
    if isinstance(part, Buffet) and part.n_borrowing:
        _add_borrowing(sheet, levels, part)


def shared_unit(levels: Levels) -> float:
    """Return the usual SD between clusters, in SDs within them."""
    return float(np.sqrt(np.mean(levels.ratio[levels.n_items :] ** 2)))


def add_shared_covariance(sheet: Sheet, levels: Levels) -> None:
    """Add the factors' variances and correlations between clusters, if the loadings are shared."""
    factors = levels.factors(BETWEEN)
    # With uniform correlations, this shape makes a Wishart matrix, which no rotation changes.
    shape = (len(factors) + 1) / 2
    dims = (sheet.dim("group_factor", [sheet.factors[c] for c in factors]),)
    entries = sheet.add("raw_factor_variance", dims, priors.Gamma(shape, shape), positive=True)
    sheet.fill("variance", (0, factors), entries)
    sheet.fill("variance", (0, levels.factors(WITHIN)))
    sheet.fill("total_variance", (0, np.arange(sheet.k)))
    if pairs := list(combinations(factors.tolist(), 2)):
        labels = [f"{sheet.factors[a]} ~~ {sheet.factors[b]}" for a, b in pairs]
        dims = (sheet.dim("factor_pair", labels),)
        entries = sheet.add("raw_factor_corr", dims, priors.Correlation())
        sheet.fill("links", (0, *np.transpose(pairs)), entries)


def can_have_effect(levels: Levels) -> np.ndarray:
    """Return by (regressor, component) where a free effect goes: to an item's own, if it can."""
    is_own = np.arange(len(levels.item_of)) < levels.n_items
    is_within = np.equal(levels.level_of, WITHIN)
    return np.asarray(is_own & (is_within | (levels.regressor_level == BETWEEN)[:, None]))
