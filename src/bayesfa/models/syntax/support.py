"""Refusing the cells of a model's text that the parts cannot express yet."""

from bayesfa.models.syntax.parameter_table import Cell, ParameterTable


def higher_factors(table: ParameterTable) -> dict[str, list[str]]:
    """Return the factors under each higher factor."""
    paths = [cell for cell in table.of("paths") if cell.measures]
    under = {name: [cell.row for cell in paths if cell.column == name] for name in table.factors}
    return {name: lower for name, lower in under.items() if lower}


def fixed_variances(table: ParameterTable) -> dict[str, float]:
    """Return the variances at which the text fixes factors."""
    return {cell.row: cell.value for cell in table.of("links") if cell.is_variance and cell.value}


def _check_hierarchy(table: ParameterTable) -> None:
    higher, measurements = higher_factors(table), table.measurements
    for cell in measurements:
        if cell.row == cell.column:
            raise cell.line.error(f"The factor {cell.row!r} measures itself. Give it another name.")
    for cell in (cell for cell in measurements if cell.column in higher):
        if cell.matrix == "loadings":
            raise cell.line.error(
                f"{cell.column!r} has both factors and items, which is not supported. Give it only "
                "factors, or only items, as in a bifactor model with correlated=False."
            )
        if cell.row in higher:
            raise cell.line.error(
                f"Third-order factors are not supported. Remove {cell.column!r}, and the "
                "second-order factors will correlate."
            )
        if sum(cell.row in lower for lower in higher.values()) > 1:
            raise cell.line.error(f"{cell.row!r} can be under one higher factor only. Choose one.")


def _check_variance(cell: Cell) -> None:
    if cell.is_constrained and cell.matrix == "residuals":
        raise cell.line.error(
            "A column's variance cannot be fixed or tied. Remove the modifier: the prior keeps "
            "residual variances positive, and priors={'noise_variance': ...} can narrow them."
        )
    if cell.label or (cell.value is not None and cell.value <= 0):
        raise cell.line.error(
            "A factor's variance can only be free, or fixed at a positive number. Remove the "
            "modifier: the prior keeps it positive."
        )


def _check_higher_scales(table: ParameterTable) -> None:
    """Refuse what does more than set a scale in a second-order model."""
    variances = {c.row: c for c in table.of("links") if c.is_variance and c.value}
    measurements = table.measurements
    for name, lower in higher_factors(table).items():
        fixed = [cell for cell in measurements if cell.column == name and cell.is_constrained]
        if len(fixed) + (name in variances) > 1 or any(not cell.value for cell in fixed):
            raise fixed[-1].line.error(
                f"The loadings on {name!r} cannot be constrained. Set its scale by the first "
                f"loading alone, or by NA*{lower[0]} and {name} ~~ 1*{name}. Over two factors a "
                "higher one only restates their correlation, so leave it out."
            )
        for factor in (factor for factor in lower if factor in variances):
            own = [cell for cell in measurements if cell.column == factor]
            elsewhere = {c.label for c in measurements if c.column != factor and c.label}
            if any(cell.value or cell.label in elsewhere for cell in own):
                raise variances[factor].line.error(
                    f"The residual variance of {factor!r} can be fixed only to set its scale, "
                    "with NA* on its first loading and no label shared with another factor. "
                    "Remove this line, and let a loading set the scale."
                )


def _regression_fault(cell: Cell, table: ParameterTable) -> str | None:
    """Return what is wrong with a cell that was written with ~, if anything is."""
    if cell.matrix == "intercepts":
        if cell.row not in table.factors and not cell.is_constrained:
            return None
        return (
            "Intercepts are free and factors have mean 0, so remove this line. To compare means, "
            "use group=, invariance= and free=."
        )
    if cell.matrix != "effects":
        return (
            "Regressions on factors are not supported. Let factors correlate with ~~, and compute "
            "slopes from the draws of factor_corr. For an outcome, use factor_block."
        )
    if cell.row in higher_factors(table):
        return (
            "A higher factor cannot have covariates. Regressing each of its factors is a wider "
            "model, in which their slopes need not follow their loadings."
        )
    if cell.row not in table.factors:
        return (
            "Only factors can be regressed here. For direct effects on an item use covariates= "
            "with free={'intercepts': [...]}, or adjust_for= for all items."
        )
    if cell.column in table.items:
        return f"{cell.column!r} cannot be both an item and a covariate. Choose one."
    if cell.value or cell.label:
        return "A slope can only be free or fixed at 0. Remove the modifier."
    return None


def _check_covariances(table: ParameterTable) -> None:
    covariates, items = {cell.column for cell in table.of("effects")}, table.items
    for cell in table.of("links", "residuals"):
        names = {cell.row, cell.column}
        if names <= covariates and not cell.is_constrained:
            continue
        if not (names <= set(table.factors) or names <= items):
            raise cell.line.error(
                "~~ must join two factors, or two items of factors. Put an item on a factor with "
                "=~, and regress a factor on any other column with ~."
            )
        if not cell.is_variance and (cell.label or (cell.value and names <= items)):
            raise cell.line.error(
                "Covariances cannot be tied, and one of residuals can be fixed only at 0. Remove "
                "the modifier, and compare the free estimates."
            )


def check_supported(table: ParameterTable) -> None:
    """Refuse the first cell that no part can hold, with its line and a remedy."""
    _check_hierarchy(table)
    for cell in table.cells:
        if cell.is_variance:
            _check_variance(cell)
    _check_higher_scales(table)
    for cell in table.of("intercepts", "effects", "paths", "loadings"):
        if not cell.measures and (fault := _regression_fault(cell, table)):
            raise cell.line.error(fault)
    _check_covariances(table)
    slopes = table.of("effects")
    if slopes and all(cell.value == 0 for cell in slopes):
        raise slopes[0].line.error("Every slope is fixed at 0. Remove the regressions.")
