"""Which model predicts new rows best: LOO, K-fold and sweeps over the number of factors."""

from bayesfa.comparison.cells import by_cell
from bayesfa.comparison.invariance import invariance_table
from bayesfa.comparison.ranking import compare
from bayesfa.comparison.sweeps import sweep
from bayesfa.comparison.validation import kfold, loo

__all__ = ["by_cell", "compare", "invariance_table", "kfold", "loo", "sweep"]
