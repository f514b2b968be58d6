"""What the readers of a fit may know of its model."""

import json
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.formats import listed
from bayesfa.core.levels import ShownLevel, plain
from bayesfa.core.saved import groups_of, settings_of, shown_level, stacked
from bayesfa.models.directions import Lead, leads_of
from bayesfa.models.identification import count_parameters
from bayesfa.models.layout.small_terms import SMALL_VARIANCE
from bayesfa.models.layout.ties import tied_cells
from bayesfa.models.parts import Buffet, Design, Exploratory, Parts, Pattern, Polychoric, StudentT
from bayesfa.models.saved_parts import builder_of, parts_of
from bayesfa.models.small_differences import small_sd
from bayesfa.models.spec import Spec

# By builder, the model's name in a report and its default rotation.
_PRESENTED = {
    "factor_analysis": ("Factor analysis", "varimax"),
    "ppca": ("Probabilistic PCA", "principal_axes"),
    "confirmatory": ("Confirmatory factor analysis", None),
    "ibp": ("Indian buffet factor model", None),
}
# So many draws give a remark's figures to two decimals.
_REMARK_DRAWS = 500


class Traits(NamedTuple):
    """Facts about a model.

    Attributes
    ----------
    model, title, remarks
        The builder's name, the model's name in a report, and what a report adds to it.
    rotation
        The default of `align`.
    pattern
        The positions of each named factor's items, if they fix the axes.
    searches_loadings
        Whether a search looks for loadings outside that pattern.
    leads
        One for each factor of a pattern, after those that it refers to.
    higher_leads
        One for each higher factor, whose rows are the factors under it.
    links
        The pairs that correlate: factors, or what higher ones leave of them, and higher factors.
    n_parameters
        Free parameters of the covariance. NaN where a prior decides how many are in use.
    noise_floor
        The constant by which the prior keeps a noise variance from zero.
    equal_noise
        None, or the units in which all items have the same noise: "data" or "standardised".
    family
        Equal for models that differ only in their number of factors. None if that is no option.
    is_prior
        Whether the draws are from the prior alone.
    shrinks_loadings
        Whether each item's loadings rest on one group's rows, under a prior that is centred on
        zero and learns its scale.
    paths
        The effect and the cause of each entry of the posterior's "paths".
    observed
        The factors that only stand for the column of the same name.
    waves
        For each construct, the positions of its factors in order of time.
    fixed_noise
        The items whose noise variance the model fixes.
    signed
        The factors that have one item, or loadings in fixed ratios.
    views
        The positions of each view's items, if there are views.
    row_worth
        What a row is worth in the rule for counting factors.
    """

    model: str
    title: str
    remarks: tuple[str, ...] = ()
    rotation: str | None = None
    pattern: Mapping[str, list[int]] | None = None
    n_parameters: float = 0
    noise_floor: float = 0.0
    equal_noise: str | None = None
    family: Hashable = None
    is_prior: bool = False
    searches_loadings: bool = False
    links: tuple[tuple[int, int], ...] = ()
    leads: tuple[Lead, ...] = ()
    higher_leads: tuple[Lead, ...] = ()
    shrinks_loadings: bool = False
    paths: tuple[tuple[str, str], ...] = ()
    observed: tuple[str, ...] = ()
    waves: Mapping[str, Sequence[int]] = MappingProxyType({})
    fixed_noise: tuple[int, ...] = ()
    signed: tuple[int, ...] = ()
    views: Mapping[str, Sequence[int]] = MappingProxyType({})
    row_worth: float = 1.0


# A fit without parts holds the draws of a model that was built elsewhere.
_OUTSIDE = Traits("outside", "Outside factor model", rotation="varimax", n_parameters=np.nan)


def _design_remarks(design: Design) -> list[str]:
    remarks = []
    if design.groups:
        level = "a search for differences" if design.searches else design.invariance
        remarks.append(f"{len(design.groups)} groups, {level}")
    if design.waves:
        level = "a search for drift" if design.searches else design.invariance
        remarks.append(f"waves of {', '.join(design.waves)}, {level}")
    if covariates := design.regressors[: design.n_covariates]:
        remarks.append(f"covariates {', '.join(covariates)}")
    if adjusted := design.regressors[design.n_covariates :]:
        remarks.append(f"adjusted for {', '.join(adjusted)}")
    return remarks


def _is_constrained(parts: Parts) -> bool:
    """Say whether a tie does more than hold a free path, or make a factor equal its column."""
    pattern = list(parts.pattern.pattern.values()) if parts.pattern else []
    stand_ins = {pattern[c][0] for c in parts.factors.observed}
    ties = [x for x in tied_cells(parts.design) if x.matrix != "noise" or x.row not in stand_ins]
    names = [tuple(tie.names) for tie in ties if tie.weight]
    return () in names or len(set(names)) < len(names)


def _remarks(parts: Parts) -> tuple[str, ...]:
    pattern, noise, response = parts.pattern or Pattern(0, {}), parts.noise, parts.response
    applies = {
        "Student-t rows": isinstance(response, StudentT),
        f"cross-loadings shrunk with prior SD {pattern.cross_loadings:g}": pattern.cross_loadings,
        "Normal prior on the loadings": parts.loading_moments,
        "paths": parts.factors.estimands.get("paths"),
        "fixed or equal parameters": _is_constrained(parts) and not parts.design.waves,
        "a search for cross-loadings": pattern.searched_loadings,
        "second-order factors": parts.factors.higher,
    }
    if noise.noise_family:
        applies[f"{noise.noise_family[0]} prior on the noise"] = True
    applies["correlated residuals"] = noise.residual_pairs
    applies["a search for correlated residuals"] = noise.searched_pairs
    remarks = [remark for remark, holds in applies.items() if holds] + _design_remarks(parts.design)
    if views := parts.loadings.views:
        remarks.append(f"views {', '.join(f'{name} ({len(at)})' for name, at in views.items())}")
    if isinstance(response, Polychoric):
        worth = response.row_worth
        remarks.append(f"fitted to polychoric correlations, with a row counted as {worth:.2g}")
    return tuple(remarks)


def _family(parts: Parts) -> str | None:
    if not isinstance(parts.loadings, Exploratory) or parts.loading_moments:
        return None
    # A model without factors has another prior on its noise.
    noise = vars(parts.noise) | {"noise_prior": None}
    response = [type(parts.response).__name__, vars(parts.response)]
    design = vars(parts.design)
    if levels := parts.design.levels:
        design = design | {"levels": {**levels, "factor_level": None}, "paths": None}
    return json.dumps([design, noise, response, parts.loadings.views])


def _shrinks_loadings(parts: Parts) -> bool:
    design = parts.design
    is_pooled = design.groups and (design.invariance != "configural" or design.tied)
    if is_pooled or parts.loading_moments:
        return False
    return not design.tied if parts.pattern else isinstance(parts.loadings, Exploratory)


def _paths(spec: Spec) -> tuple[tuple[str, str], ...]:
    asked, pattern, ends = spec.factors.estimands, spec.parts.pattern, []
    items, factors = (
        list(map(str, spec.table.items)),
        [*(pattern.pattern if pattern else ()), *spec.factors.higher],
    )
    for matrix, row, column in (asked["terms"][formula] for formula in asked.get("paths", ())):
        if matrix == "effects":
            ends.append(([*items, *factors][column], spec.design.regressors[row - 1]))
        else:
            ends.append(((items if matrix == "loadings" else factors)[row], factors[column]))
    return tuple(ends)


def _signed(parts: Parts) -> tuple[int, ...]:
    names: dict[int, list[tuple[str, ...]]] = defaultdict(list)
    for tie in tied_cells(parts.design):
        if tie.matrix == "loadings" and tie.weight and not tie.group:
            names[tie.column].append(tuple(tie.names))
    items = parts.pattern.pattern.values() if parts.pattern else ()
    return tuple(
        c
        for c, own in enumerate(items)
        if len(own) == 1
        or () in names[c]
        or (len(names[c]) >= len(own) and len(set(names[c])) == 1)
    )


def _text_remarks(spec: Spec) -> tuple[str, ...]:
    """Say what a reader could not guess of how the text was read."""
    design, remarks = spec.design, []
    if order := spec.factors.estimands.get("order"):
        remarks.append(f"groups in the order {listed([design.groups[g] for g in order])}")
    if spec.factors.estimands.get("is_theta"):
        remarks.append("ordinal items in units of their residuals (theta)")
    return tuple(remarks)


def describe(spec: Spec) -> Traits:
    """Return the traits of a model as built. The items of two levels are their components."""
    spec = spec.stacked
    parts, noise, factors = spec.parts, spec.noise, spec.factors
    model, has_data = (
        builder_of(parts),
        spec.table.values is not None or spec.table.moments is not None,
    )
    units = "standardised" if noise.standardize else "data"
    return Traits(
        model,
        title=_PRESENTED[model][0],
        remarks=_remarks(parts) + _text_remarks(spec),
        rotation=_PRESENTED[model][1],
        pattern=parts.pattern.pattern if parts.pattern else None,
        n_parameters=count_parameters(spec) if has_data else np.nan,
        noise_floor=0.0 if noise.noise_family else noise.noise_prior[2],
        equal_noise=units if noise.equal_noise else None,
        family=_family(parts),
        links=tuple((int(a), int(b)) for a, b, *_ in (*factors.links, *factors.fixed_links)),
        searches_loadings=bool(parts.pattern and parts.pattern.searched_loadings),
        leads=leads_of(parts.pattern),
        higher_leads=tuple(Lead(*lead) for lead in factors.higher_leads),
        shrinks_loadings=_shrinks_loadings(parts),
        views=parts.loadings.views,
        row_worth=parts.loadings.row_worth if isinstance(parts.loadings, Buffet) else 1.0,
        paths=_paths(spec),
        observed=tuple(spec.coords["factor"][list(factors.observed)].tolist())
        if factors.observed
        else (),
        waves=spec.design.waves,
        signed=_signed(parts),
        fixed_noise=tuple(
            {x.row: 0 for x in tied_cells(spec.design) if x.matrix == "noise" and not x.names}
        ),
    )


def _of_level(spec: Spec, traits: Traits, shown: ShownLevel) -> Traits:
    """Return the traits of one level, in its own numbers and names."""
    assert spec.levels is not None
    item, factor = ({x: i for i, x in enumerate(own)} for own in (shown.components, shown.factors))
    names, asked = spec.coords["factor"].tolist(), spec.factors.estimands
    own = [names[c] for c in shown.factors if c < spec.k]
    of_path = [spec.levels.of_place(*asked["terms"][path]) for path in asked.get("paths", ())]
    pattern = traits.pattern and {plain(f): [item[j] for j in traits.pattern[f]] for f in own}
    return traits._replace(
        pattern=pattern,
        links=tuple((factor[a], factor[b]) for a, b in traits.links if a in factor),
        # Only the whole fit is aligned, so a level needs no more than its first items.
        leads=tuple(
            Lead(factor[lead.factor], item[lead.row], lead.sign)
            for lead in traits.leads
            if lead.factor in factor and lead.row in item
        ),
        higher_leads=(),
        paths=tuple(
            (plain(effect), plain(cause))
            for (effect, cause), level in zip(traits.paths, of_path, strict=True)
            if level == shown.level
        ),
        observed=tuple(plain(name) for name in traits.observed if name in own),
        fixed_noise=tuple(item[j] for j in traits.fixed_noise if j in item),
        signed=tuple(factor[c] for c in traits.signed if c in factor),
    )


def _small_remarks(spec: Spec, fit: xr.DataTree) -> tuple[str, ...]:
    """Say that small differences were allowed for, and how large they are."""
    if not spec.design.small_differences or SMALL_VARIANCE not in spec.variables:
        return ()
    remark, posterior = "small differences allowed in all intercepts", groups_of(fit)["posterior"]
    # A user's edit may have taken a variable away, or given it another shape.
    shapes = {name: posterior[name].shape[2:] for name in spec.variables if name in posterior}
    if shapes != {name: variable.shape for name, variable in spec.variables.items()}:
        return (remark,)
    step = -(-posterior.sizes["chain"] * posterior.sizes["draw"] // _REMARK_DRAWS)
    sd = small_sd(spec.structure, {name: stacked(fit, name)[::step] for name in shapes})
    share = interval_probability(None)
    lower, upper = np.quantile(sd, [(1 - share) / 2, (1 + share) / 2])
    interval = f"{100 * share:g}% interval {lower:.2f} to {upper:.2f}"
    return (f"{remark} (their SD is {sd.mean():.2f} of an item's, {interval})",)


def traits_of(fit: xr.DataTree) -> Traits:
    """Return what is known of a fit's model, allowing for the user's edits."""
    settings = settings_of(fit)
    traits = _OUTSIDE
    if parts_of(fit) is not None:
        traits = describe(spec := Spec.from_fit(fit))
        traits = traits._replace(remarks=traits.remarks + _small_remarks(spec, fit))
        if shown := shown_level(fit):
            traits = _of_level(spec, traits, shown)
    if settings["sampling"]["sampler"] == "prior":
        title = f"THE PRIOR ONLY. {traits.title}"
        traits = traits._replace(title=title, is_prior=True, shrinks_loadings=False)
    if not settings["changes"]:
        return traits
    edits, posterior = settings["edits"], groups_of(fit)["posterior"]
    noise = posterior[settings.get("sources", {}).get("noise_variance", "noise_variance")]
    # Known noise variances are so many parameters fewer. Other ties are beyond counting.
    fewer = np.nan if edits["fixed"] else 0
    if edits["fixed"] == ["noise_variance"] and not noise.std(("chain", "draw")).max() > 1e-12:
        fewer = noise[0, 0].size
    has_own_noise = "noise_variance" in edits["priors"] + edits["fixed"]
    of_loadings = {"loadings", "raw_loadings", "free_loadings", "column_variance"}
    has_own_loadings = of_loadings & {*edits["priors"], *edits["replaced"]}
    return traits._replace(
        shrinks_loadings=traits.shrinks_loadings and not has_own_loadings,
        remarks=(*traits.remarks, f"changed ({', '.join(settings['changes'])})"),
        n_parameters=traits.n_parameters - fewer,
        noise_floor=0.0 if has_own_noise else traits.noise_floor,
        family=traits.family and (traits.family, *settings["changes"]),
    )
