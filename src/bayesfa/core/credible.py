"""The probability of a credible interval, for every table and figure."""

from numbers import Real


def interval_probability(ci_prob: float | None) -> float:
    """Check `ci_prob`, or without one return ArviZ's default as it is set now."""
    if ci_prob is None:
        from arviz import rcParams  # Slow to import, and not needed to sample.

        ci_prob = rcParams["stats.ci_prob"]
    if not isinstance(ci_prob, Real) or not 0 < float(ci_prob) < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, such as 0.89; got {ci_prob!r}.")
    return float(ci_prob)
