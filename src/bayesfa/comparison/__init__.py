"""Which model predicts new rows best: LOO, K-fold and sweeps over the number of factors."""

from bayesfa.comparison.cells import by_cell
from bayesfa.comparison.ranking import compare
from bayesfa.comparison.sweeps import sweep
from bayesfa.comparison.validation import kfold, loo

__all__ = ["by_cell", "compare", "kfold", "loo", "sweep"]
