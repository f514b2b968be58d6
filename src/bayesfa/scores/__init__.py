"""What a fit says of single rows: their scores, missing cells and weights."""

from bayesfa.scores.imputation import impute
from bayesfa.scores.scoring import factor_scores
from bayesfa.scores.weights import row_weights

__all__ = ["factor_scores", "impute", "row_weights"]
