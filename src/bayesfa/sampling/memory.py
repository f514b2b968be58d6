"""What a fit will hold, worked out before sampling."""

import psutil

from bayesfa.models.spec import Spec

# Above this many values (400 MB), the pointwise log-likelihood is left for `loo` to compute.
MAX_LOG_LIKELIHOOD = 50_000_000


def stores_log_likelihood(spec: Spec, total_draws: int) -> bool:
    """Whether a fit with so many draws keeps its pointwise log-likelihood."""
    table = spec.table
    continuous_rows = table.values is not None and not table.categories
    return continuous_rows and total_draws * table.n_obs <= MAX_LOG_LIKELIHOOD


def check_memory(spec: Spec, chains: int, draws: int, *, scores: int = 0) -> None:
    """Refuse a run whose draws, each with so many `scores`, exceed the free memory."""
    p, k = spec.table.n_items, spec.k
    # The loadings twice, as sampled and as standardised, and six values for each item.
    per_draw = 8 * p * (2 * k + 6) + (p * k if "mask" in spec.variables else 0)
    if spec.is_structured:
        per_draw = per_draw * len(spec.group_rows) + 16 * len(spec.structure.parameters)
    # Scores are kept with their noise, and once more when aligned.
    per_draw += 3 * 8 * scores
    if stores_log_likelihood(spec, chains * draws):
        per_draw += 8 * spec.table.n_obs
    needed, free = chains * draws * per_draw, psutil.virtual_memory().available
    if needed > free:
        raise MemoryError(
            f"{chains} chains of {draws} draws of {p} items and {k} factors need about "
            f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free. Ask for at most "
            f"draws={int(0.5 * free / per_draw / chains)}, which leaves room to align them, or "
            "for fewer factors or items."
        )
