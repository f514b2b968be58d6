"""Columns whose rows sum to a constant, as shares of a whole do."""

from typing import Any

import numpy as np

from bayesfa.data.problems import Problem, listing


def composition_problem(parts: np.ndarray, names: list[str], keys: list[Any]) -> Problem:
    """Describe a composition, with a remedy that suits its values. The last part is blamed."""
    gaps = np.isnan(parts).sum(axis=1)
    # Adding 0 turns -0 into 0.
    total = np.median(np.nansum(parts[gaps == gaps.min()], axis=1)).round(6) + 0
    detail = f"with {listing(names[:-1], 6)}, every row sums to {total:.4g}"
    cause = "One part can rise only if others fall, and factors would describe that."
    keep = f"To fit the parts as they are, pass allow=[{keys[-1]!r}]."
    levels = np.unique(parts[~np.isnan(parts)])
    if len(levels) == 2:
        remedy = "They mark the categories of one variable, which belongs in group= or covariates=."
    elif levels[0] < 0:
        remedy = "Use the values as they were before each row was centred."
    else:
        # A zero has no logarithm, and half of a part's smallest amount is the usual stand-in.
        smallest = np.median(np.nanmin(np.where(parts > 0, parts, np.nan), axis=0))
        shift = float(f"{smallest / 2:.2g}") if levels[0] == 0 else 0
        # The reference is in every ratio, so the steadiest part adds the least to them.
        base = keys[np.nanvar(np.log(parts + shift), axis=0).argmin()]
        ratio = f"c / table[{base!r}]"
        if shift:
            ratio = f"(c + {shift}) / (table[{base!r}] + {shift})"
        remedy = (
            "Use the amounts as they were measured, or else log-ratios to one part: "
            f"table.apply(lambda c: np.log({ratio}) if c.name in {keys} else c)"
            f".drop(columns=[{base!r}])."
        )
        remedy += " Declared codes must be NaN for that." * bool(gaps.any())
    return Problem(names[-1], "Parts of a composition", f"{cause} {remedy} {keep}", detail)
