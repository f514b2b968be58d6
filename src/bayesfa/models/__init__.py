"""The PyMC models: priors, constraints, likelihoods and the builders."""

from bayesfa.models.block import factor_block
from bayesfa.models.builders import factor_analysis, ibp, model_of, ppca
from bayesfa.models.confirmatory import confirmatory

__all__ = ["confirmatory", "factor_analysis", "factor_block", "ibp", "model_of", "ppca"]
