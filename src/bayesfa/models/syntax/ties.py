"""What the fixed values and labels of a model's text constrain.

In the text a factor has a variance, and some loading or that variance is fixed. Here it has
variance 1, so each loading is multiplied by the factor's SD, and much of what was fixed is free.
"""

from collections import Counter
from collections.abc import Mapping

from bayesfa.core.errors import DataError
from bayesfa.models.syntax.parameter_table import Cell

# The item, the factor, and the weight and named parameters whose product is the loading.
NamedTie = tuple[str, str, float, tuple[str, ...]]


def _scaled_by_variance(loadings: list[Cell], variances: Mapping[str, float]) -> dict[str, bool]:
    """Return whether each factor has its scale from a fixed variance, or else from a loading."""
    source = {cell.column: False for cell in loadings if cell.value} | dict.fromkeys(
        variances, True
    )
    labelled = [cell for cell in loadings if cell.label]
    # A label hands a scale on from one factor to the next.
    for _ in {cell.column for cell in labelled}:
        lent = {cell.label: source[cell.column] for cell in labelled if cell.column in source}
        source = {cell.column: lent[cell.label] for cell in labelled if cell.label in lent} | source
    for cell in loadings:
        if cell.column not in source:
            raise cell.line.error(
                f"The factor {cell.column!r} has no scale, so the model is not identified. Add "
                f"{cell.column} ~~ 1*{cell.column}, or fix one of its loadings at 1.",
                DataError,
            )
    return source


def find_ties(loadings: list[Cell], variances: Mapping[str, float]) -> list[NamedTie]:
    """Return those of the `loadings`, none of them 0, that stay constrained on unit factors."""
    by_variance = _scaled_by_variance(loadings, variances)
    n_factors = Counter(label for label, _ in {(cell.label, cell.column) for cell in loadings})
    ties: list[NamedTie] = []
    for cell in (cell for cell in loadings if cell.is_constrained):
        factor, weight = cell.column, cell.value or 1.0
        names: tuple[str, ...] = (cell.label,) if cell.label else ()
        # A label within one factor absorbs that factor's SD.
        needs_sd = not cell.label or n_factors[cell.label] > 1
        if needs_sd and factor in variances:
            weight *= variances[factor] ** 0.5
        elif needs_sd:
            # The first name has the unit of a loading, and the second is a ratio.
            sd = (f"SD of {factor}",)
            names = names + sd if by_variance[factor] else sd + names
        ties.append((cell.row, factor, weight, names))
    # A product with a parameter that occurs nowhere else can take any value.
    while True:
        uses = Counter(name for *_, names in ties for name in names)
        binding = [tie for tie in ties if all(uses[name] > 1 for name in tie[3])]
        if len(binding) == len(ties):
            return ties
        ties = binding
