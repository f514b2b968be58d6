"""Which items are counts, and which are skewed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.data.labels import chosen_items, names_of
from bayesfa.data.problems import Problem, as_typed, listing

# The top of the longest usual rating scale.
_TOP_RATING = 10
# Clear skew is at least this, and so many of a normal sample's standard errors.
_CLEAR_SKEW, _CLEAR_ERRORS = 1.0, 5.0
# Beside items that are clearly skewed, or counts, so many errors are enough.
_LIKELY_ERRORS = 2.0
# With this share of clear cases, a table is taken to be of their kind.
_TYPICAL = 0.25
# A clear count has a twentieth of its values below this share of its mean.
_NEAR_ZERO = 0.35
# On its own it also has this SD over its mean, which the scores of a hard test do not reach.
_LONE_SPREAD = 0.9
# With fewer different values, an item is a rating or a short score.
_MANY_LEVELS = 20
# A scale has a ceiling if its top holds this share of the answers, and three or more.
_CEILING = 0.01


def is_auto(option: Any) -> bool:
    """Say whether an option leaves the choice of items to the data."""
    return isinstance(option, str) and option == "auto"


class Kinds(NamedTuple):
    """The masks of the items of each kind, and the names of the options that are "auto"."""

    ordinal: np.ndarray
    counts: np.ndarray
    skewed: np.ndarray
    auto: frozenset[str]

    @classmethod
    def of(cls, labels: np.ndarray, taken: np.ndarray, options: dict[str, Any]) -> "Kinds":
        """Read the three options. True takes the items that no other one names."""
        auto = frozenset(name for name, option in options.items() if is_auto(option))
        masks = {
            name: chosen_items(labels, False if name in auto else option, name)[taken]
            for name, option in options.items()
        }
        whole = [name for name, option in options.items() if option is True or option is np.True_]
        named = [mask for name, mask in masks.items() if name not in whole]
        for name in whole:
            masks[name] = masks[name] & ~np.any(named, axis=0)
        if (twice := np.sum(list(masks.values()), axis=0) > 1).any():
            raise DataError(
                f"{listing(names_of(labels[taken][twice]))} cannot be of two kinds. Name an item "
                "in only one of ordinal=, counts= and skewed=. True takes those that the others "
                "leave."
            )
        return cls(**masks, auto=auto)

    @property
    def is_open(self) -> np.ndarray:
        """Whether each item is of none of the kinds so far."""
        return ~(self.ordinal | self.counts | self.skewed)


def count_problem(ordered: np.ndarray, name: str) -> Problem | None:
    """Refuse a count whose sorted values are not 0, 1, 2, ..."""
    if len(negative := np.unique(ordered[ordered < 0])):
        remedy = "Declare a code in missing_values=, or leave the item out of counts=."
        return Problem(name, "Negative counts", remedy, listing(list(map(as_typed, negative)), 3))
    if len(fractions := np.unique(ordered[ordered % 1 > 0])):
        remedy = (
            "Pass the counts as they were before any normalising, with offset=np.log(depth). "
            "Measured amounts belong in skewed=."
        )
        detail = listing(list(map(as_typed, fractions)), 3)
        return Problem(name, "Counts that are not whole numbers", remedy, detail)
    return None


def _third_moment(values: np.ndarray) -> float:
    """Return that of the standardised values. SciPy's takes a millisecond for each column."""
    deviations = values - values.mean()
    deviations /= np.sqrt(deviations @ deviations / len(values))
    return float(deviations**2 @ deviations / len(values))


def _skewness(ordered: np.ndarray) -> tuple[float, float]:
    """Return a column's skewness, and in standard errors that of all but its outermost values.

    The second is near zero for heavy tails on both sides, and for a stray value.
    """
    n = len(ordered)
    if n < 10 or ordered[1] == ordered[-2]:
        return 0.0, 0.0
    cut = max(n // 50, 1)
    inner = np.clip(ordered, ordered[cut], ordered[-1 - cut])
    if inner[0] == inner[-1]:
        inner = ordered
    # Pulling in a fiftieth on each side leaves a normal sample's skewness a variance of 3 / n.
    return _third_moment(ordered), _third_moment(inner) * (n / 3) ** 0.5


def _has_ceiling(ordered: np.ndarray) -> bool:
    return bool(np.sum(ordered == ordered[-1]) >= max(3, _CEILING * len(ordered)))


def _is_typical(is_clear: np.ndarray, among: np.ndarray) -> bool:
    return bool(is_clear.sum() >= max(2, _TYPICAL * among.sum()))


def likely_counts(ordered: Sequence[np.ndarray], is_open: np.ndarray, exposed: bool) -> np.ndarray:
    """Return the mask of the open items that look like counts, from their sorted values.

    A clear count starts near zero, and thins out far beyond any rating scale. Rare species look
    like ratings of rare symptoms, so they are counts only beside clear ones, or if `exposed` says
    that there is an offset.
    """
    is_whole, is_clear, is_likely, is_lone = np.zeros((4, len(ordered)), bool)
    for j in np.flatnonzero(is_open).tolist():
        x = ordered[j]
        if len(x) < 3 or x[0] < 0 or np.any(x % 1):
            continue
        is_whole[j], (skew, errors), mean = True, _skewness(x), x.mean()
        if x[-1] > _TOP_RATING and not _has_ceiling(x):
            is_wide = x[len(x) // 20] < _NEAR_ZERO * mean and x[0] <= 0.1 * mean + 1
            is_clear[j] = is_wide and skew > _CLEAR_SKEW and errors > _CLEAR_ERRORS
            is_likely[j] = skew > 0 or (exposed and errors > -_LIKELY_ERRORS)
            is_lone[j] = is_clear[j] and x.std() > _LONE_SPREAD * mean
        elif x[0] == 0 and not (x[-1] >= _TOP_RATING and _has_ceiling(x)):
            is_likely[j] = errors > _LIKELY_ERRORS or (exposed and skew > 0)
    return is_likely if exposed or _is_typical(is_clear, is_whole) else is_lone


def likely_skewed(ordered: Sequence[np.ndarray], is_open: np.ndarray) -> np.ndarray:
    """Return the mask of the open items that are clearly skewed measurements."""
    is_measured, is_clear, is_likely = np.zeros((3, len(ordered)), bool)
    for j in np.flatnonzero(is_open).tolist():
        if np.count_nonzero(np.diff(ordered[j])) + 1 >= _MANY_LEVELS:
            skew, errors = _skewness(ordered[j])
            is_measured[j], errors = True, errors * np.sign(skew)
            is_clear[j] = abs(skew) > _CLEAR_SKEW and errors > _CLEAR_ERRORS
            is_likely[j] = errors > _LIKELY_ERRORS
    return is_likely if _is_typical(is_clear, is_measured) else is_clear
