"""What a fit will hold, worked out before sampling."""

import numpy as np
import psutil

from bayesfa.fits.joining import stores_log_likelihood
from bayesfa.models.parts import Buffet
from bayesfa.models.spec import Spec


def check_memory(spec: Spec, chains: int, draws: int, *, scores: int = 0) -> None:
    """Refuse a run whose draws, each with so many `scores`, exceed the free memory."""
    p, k = spec.table.n_items, spec.k
    free_bytes = (v.size * np.dtype(v.dtype).itemsize for v in spec.variables.values())
    # Beside those, each group has its standardised loadings and four values for each item.
    # An adjusted fit has its free variables twice.
    per_draw = 2 * sum(free_bytes) + 8 * spec.structure.shapes["noise"][0] * p * (k + 4)
    # Scores are kept with their noise, and once more when aligned.
    per_draw += 3 * 8 * scores
    if isinstance(spec.loadings, Buffet):
        # The products of its scores, and the correlations that follow from them.
        per_draw += 4 * 8 * k * k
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
