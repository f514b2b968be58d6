"""The paths among the factors, their correlations, and their variances in each group."""

from itertools import combinations, product

import numpy as np

from bayesfa.models import priors
from bayesfa.models.layout.level_terms import add_shared_covariance
from bayesfa.models.layout.sheet import Sheet
from bayesfa.models.priors import Entries

# Beyond so many groups, exploratory axes are not tied to the anchor, which would hold all the
# others back.
_FEW_GROUPS = 3


def _scaled_groups(sheet: Sheet) -> list[int]:
    """Return the groups whose factors have variances of their own."""
    if not sheet.sharing.one_frame:
        return []
    has_many = sheet.parts.pattern is None and sheet.n > _FEW_GROUPS
    return (
        sheet.sharing.groups
        if sheet.parts.design.symmetric or has_many
        else sheet.sharing.groups[1:]
    )


def _shares_paths(sheet: Sheet) -> bool:
    return sheet.sharing.one_frame and sheet.parts.factors.shared_higher


def add_paths(sheet: Sheet) -> None:
    """Add the loadings of factors on higher ones, and the parameters of regressions."""
    factors, names, sharing = sheet.parts.factors, sheet.factors, sheet.sharing
    for name, dim in (("raw_paths", "path_term"), ("raw_covariances", "covariance_term")):
        if named := list(sheet.ties.of(name)):
            sheet.add(name, (sheet.dim(dim, named),), priors.Normal(0.0, factors.path_sd))
    every = {(c, sheet.k + h) for h, lower in enumerate(factors.higher.values()) for c in lower}
    if not (paths := sorted(every - sheet.taken("paths"))):
        return
    owners = [sharing.groups] if _shares_paths(sheet) else [[g] for g in sharing.groups]
    labels = [f"{names[c]}: {names[h]}{sharing.suffix(own[0])}" for own in owners for c, h in paths]
    dims = (sheet.dim("higher_loading", labels),)
    variable, at = sheet.add("raw_higher_loadings", dims, priors.Correlation())
    for groups, own in zip(owners, at.reshape(len(owners), -1), strict=True):
        sheet.fill("paths", (np.c_[groups], *np.transpose(paths)), Entries(variable, own))


def add_links(sheet: Sheet) -> None:
    """Add the correlations of the factors, or of what their paths leave, in each group."""
    factors, names, diagonal = sheet.parts.factors, sheet.factors, np.arange(len(sheet.factors))
    sheet.fill("links", (sheet.everywhere, diagonal, diagonal))
    for a, b, value in factors.fixed_links:
        sheet.fill("links", (sheet.everywhere, a, b), weights=value)
    if factors.cholesky:
        _add_root(sheet)
        return
    # Exploratory axes are uncorrelated only in a group that anchors them.
    oblique, taken = _scaled_groups(sheet) * (sheet.parts.pattern is None), sheet.taken("links")
    every = list(combinations(range(sheet.k), 2)) if oblique else []
    cells = [
        (g, a, b)
        for g in sheet.sharing.groups
        for a, b in (every if g in oblique else factors.links)
        if (a, b) not in taken
    ]
    if cells:
        labels = [f"{names[a]} ~~ {names[b]}{sheet.sharing.suffix(g)}" for g, a, b in cells]
        dims = (sheet.dim("factor_pair", labels),)
        entries = sheet.add("raw_factor_corr", dims, priors.Correlation())
        sheet.fill("links", tuple(np.transpose(cells)), entries)


def _add_root(sheet: Sheet) -> None:
    """Add the correlations as the products of the rows of their Cholesky factor."""
    k, prior = sheet.k, priors.CorrelationRoot(sheet.parts.factors.lkj_eta)
    variable = sheet.add("corr_cholesky", ("column", "column_"), prior).variable
    for column in range(k - 1):
        a, b = (column + at for at in np.triu_indices(k - column, 1))
        left, right = Entries(variable, a * k + column), Entries(variable, b * k + column)
        sheet.fill("links", (sheet.everywhere, a, b), left, right)


def add_variances(sheet: Sheet) -> None:
    """Add the variances, which are 1 except in the groups that have their own."""
    if sheet.levels and sheet.levels.shares_loadings:
        add_shared_covariance(sheet, sheet.levels)
        return
    matrix, count, factors = "variance", len(sheet.factors), sheet.parts.factors
    if factors.higher and not factors.shared_higher:
        # Paths that are a group's own are standardised, and so scale with their factor.
        matrix, count = "total_variance", sheet.k
    taken, named = [c for c, _ in sheet.taken("variance")], sheet.ties.of("raw_factor_variance")
    cells = [(g, c) for g, c in product(_scaled_groups(sheet), range(count)) if c not in taken]
    is_one = {name: np.ones(sheet.shapes[name], bool) for name in ("variance", "total_variance")}
    is_one["variance"][:, taken] = False
    # With uniform correlations, this shape makes a Wishart matrix, which no rotation changes.
    shape = sheet.parts.design.factor_variance_shape if sheet.parts.pattern else (sheet.k + 1) / 2
    if labels := [sheet.factors[c] + sheet.sharing.suffix(g) for g, c in cells] + list(named):
        dims, prior = (sheet.dim("group_factor", labels),), priors.Gamma(shape, shape)
        variable = sheet.add("raw_factor_variance", dims, prior, positive=True).variable
        index = tuple(np.array(cells, int).reshape(-1, 2).T)
        sheet.fill(matrix, index, Entries(variable, np.arange(len(cells))))
        is_one[matrix][index] = False
    for name, ones in is_one.items():
        sheet.fill(name, np.nonzero(ones))
