"""The PyMC models: priors, constraints, likelihoods and the builders."""

from bayesfa.models.builders import confirmatory, factor_analysis, ibp, model_of, ppca

__all__ = ["confirmatory", "factor_analysis", "ibp", "model_of", "ppca"]
