"""`ibp`: the model whose number of factors is unknown."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any

import pymc as pm

from bayesfa.core.options import whole_number
from bayesfa.data.kinds import is_auto
from bayesfa.models import parts
from bayesfa.models.assembly import assemble
from bayesfa.models.builders.exploratory_levels import (
    buffet_levels,
)
from bayesfa.models.builders.finishing import finish
from bayesfa.models.builders.item_views import Views, views_of
from bayesfa.models.builders.rated_buffet import buffet_response, row_worth
from bayesfa.models.builders.roles import Collected, ItemChoice, ItemOptions, Roles, read_table
from bayesfa.models.builders.two_levels import finished, refuse_options
from bayesfa.models.identification import check_count
from bayesfa.models.leading_axes import beyond_noise, principal_axes
from bayesfa.models.parts import FLAT_NOISE_PRIOR
from bayesfa.models.spec import Spec
from bayesfa.models.tall_ratings import polychoric_response


def ibp(
    data: Any,
    *,
    max_factors: int | None = None,
    ordinal: ItemChoice = "auto",
    counts: ItemChoice = "auto",
    offset: Any = None,
    skewed: ItemChoice = "auto",
    likelihood: str = "normal",
    missing_values: Collection[Any] | None = None,
    allow: Collection[Hashable] = (),
    adjust_for: Any = None,
    views: Views = None,
    cluster: Any = None,
    between: bool = False,
    weights: Any = None,
    strata: Any = None,
    time: Any = None,
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Build a sparse factor model whose number of factors is unknown.

    The loadings are a binary mask, with an Indian buffet prior over the items, times normal
    weights. `factor_count` reads the number of common factors from a fit.

    Parameters
    ----------
    data, ordinal, counts, offset, skewed, likelihood, missing_values, allow, adjust_for
        As in `factor_analysis`. The three kinds of item are "auto" by default, because
        treating ratings, counts or skewed measurements as normal makes factors of their skew.
        Under "auto", a table of more than 250,000 ratings
        is fitted through its polychoric correlations where they are precise enough.
    views, cluster, weights, strata, time
        As in `factor_analysis`. Dependent rows count as fewer, so that they make no false factors.
    between : bool
        Whether there is a second buffet, between the clusters. `max_factors` is then that of each
        level's mask, and does not grow. Further columns between clusters may borrow the loadings
        of the factors within.
    max_factors : int, optional
        Number of columns of the mask. Residual correlations take columns too, so leave room. By
        default it is set from the data, and `sample` raises it if the posterior reaches it.
    priors : dict, optional
        ``{"concentration": pm.Gamma.dist(shape, rate)}``; the default is Gamma(1, 1). A larger
        concentration expects more factors. Also an inverse gamma for ``"column_variance"``, and
        those priors of `factor_analysis` that keep the fast sampler, except for the loadings.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.ibp(bfa.datasets.holzinger_swineford(), max_factors=8)
    >>> model["mask"].type.shape
    (9, 8)
    """
    if has_levels := between is not None and between is not False:
        others = {"weights": weights, "strata": strata, "time": time, "views": views}
        refuse_options(cluster, likelihood, offset=offset, **others)
    roles = Roles(adjust_for=adjust_for)
    intake = {"missing_values": missing_values, "allow": allow}
    collected = Collected(cluster, weights, strata, time)
    options = ItemOptions(ordinal, counts, skewed, offset)
    read = read_table(data, likelihood, options, roles, collected, **intake)
    table = read["table"]
    worth = row_worth(table)
    read["response"] = buffet_response(read["response"], table.n_counted * worth)
    if has_levels:
        return assemble(finished(buffet_levels(read, between, max_factors, allow), priors))
    check_count(table, 1, shared_noise=False)
    spec = finish(
        Spec(
            loadings=parts.Buffet(
                1, max_factors is None, views=views_of(table, views, data), row_worth=worth
            ),
            noise=parts.Noise(FLAT_NOISE_PRIOR),
            **read,
        ),
        priors,
    )
    if spec.priors:
        raise ValueError(
            f"Only the Gibbs sampler can sample ibp, and it cannot take this prior for "
            f"{list(spec.priors)}. Give 'concentration' and 'nu' a pm.Gamma.dist(shape, rate), "
            "'column_variance' an inverse gamma and 'mean' a normal."
        )
    if is_auto(ordinal) and not table.has_links:
        spec = replace(spec, response=polychoric_response(spec.counted.table) or spec.response)
    if max_factors is None:
        # Twice the eigenvalues beyond those of noise, and room for columns of one or two items.
        eigenvalues = principal_axes(spec.rows)[1]
        max_factors = 2 * beyond_noise(eigenvalues, table.n_items, spec.table.n_counted) + 6
    return assemble(spec.with_loadings(n_factors=whole_number(max_factors, "max_factors", 1)))
