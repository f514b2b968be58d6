"""What the factors leave: its variances, its correlations and its tails."""

import numpy as np

from bayesfa.models import priors
from bayesfa.models.layout.sharing import Copies
from bayesfa.models.layout.sheet import Sheet
from bayesfa.models.layout.threshold_terms import searched_thresholds
from bayesfa.models.parts import UNIT_NOISE, Linked, StudentT
from bayesfa.models.priors import Entries


def _has_own_noise(sheet: Sheet) -> np.ndarray:
    """Return for each item whether the groups have their own variances."""
    sharing, n_cuts = sheet.sharing, np.bincount(sheet.table.threshold_items, minlength=sheet.p)
    # A binary item tells two things about a group, which its intercept and loading use up.
    may_differ = sharing.own("intercepts") | sharing.exempt("loadings")
    may_differ |= sharing.exempt("thresholds") | sheet.parts.design.searches
    is_used_up = (n_cuts == 1) & may_differ & ("thresholds" in sharing.shared)
    # Three categories tell three, and a search needs the third for the middle one's width.
    is_used_up |= (n_cuts == 2) & searched_thresholds(sheet)
    return sharing.own("noise") & ~is_used_up


def add_noise(sheet: Sheet) -> None:
    """Add the noise variances, and after them the parameters of the ties."""
    part, named = sheet.parts.noise, list(sheet.ties.of("noise_variance"))
    copies = sheet.sharing.copies(_has_own_noise(sheet) & sheet.sharing.seen)
    copies = copies.where(~np.isin(copies.unit, [j for j, _ in sheet.taken("noise")]))
    is_fixed = np.isin(copies.unit, part.fixed_units) & (copies.group < 0)

    def add(*dims: str) -> str:
        prior = priors.NoiseVariance(*part.noise_prior, part.noise_family)
        return sheet.add(
            "noise_variance", dims, prior, key="noise_variance", positive=True
        ).variable

    if part.equal_noise or (is_fixed.all() and len(named) < 2):
        # Every model has this variable, even if it fills no cell.
        sheet.fill("noise", copies.uses()[:2], Entries(add(), np.array(0)))
        return
    free = copies.where(~is_fixed)
    group, item, copy = free.uses()
    variable = add(sheet.item_dim(free, "noise_term", named))
    sheet.fill("noise", (group, item), Entries(variable, copy))
    sheet.fill("noise", copies.where(is_fixed).uses()[:2], weights=UNIT_NOISE)


def pair_copies(sheet: Sheet, pairs: np.ndarray) -> Copies:
    """Return the copies of (pair, 2) items: one for each group that saw both."""
    return sheet.sharing.copies(sheet.sharing.seen[:, pairs].all(axis=2))


def add_pairs(sheet: Sheet) -> None:
    """Add the correlations of the named pairs of residuals."""
    diagonal, pairs = np.arange(len(sheet.paired)), np.array(sheet.parts.noise.residual_pairs)
    sheet.fill("pairs", (sheet.everywhere, diagonal, diagonal))
    if not len(pairs):
        return
    copies, taken = pair_copies(sheet, pairs), sheet.taken("pairs")
    copies = copies.where(np.array([(min(p), max(p)) not in taken for p in pairs])[copies.unit])
    each = zip(sheet.coords["pair"][copies.unit], copies.group.tolist(), strict=True)
    dims = (sheet.dim("residual_pair", [name + sheet.sharing.suffix(g) for name, g in each]),)
    variable = sheet.add("raw_residual_corr", dims, priors.Correlation()).variable
    group, pair, copy = copies.uses()
    first, second = np.searchsorted(sheet.paired, pairs[pair]).T
    sheet.fill("pairs", (group, first, second), Entries(variable, copy))


def add_transformations(sheet: Sheet) -> None:
    """Add the two parameters of each skewed item's transformation, which all groups share."""
    if isinstance(response := sheet.parts.response, Linked) and sheet.table.skewed:
        dims = ("skewed_item",)
        sheet.add("raw_skew", dims, priors.Normal(0.0, response.skew_sd))
        sheet.add("raw_skew_tail", dims, priors.Gamma(*response.skew_tail_prior), positive=True)


def add_tails(sheet: Sheet) -> None:
    """Add the degrees of freedom of Student-t rows, above 2."""
    if isinstance(response := sheet.parts.response, StudentT):
        sheet.add("raw_nu", (), priors.Gamma(*response.nu_prior), key="nu", positive=True)
