"""The PyMC models: priors, constraints, likelihoods and the builders."""

from bayesfa.models.assembly import model_of
from bayesfa.models.builders.block import factor_block
from bayesfa.models.builders.buffet_model import ibp
from bayesfa.models.builders.confirmatory_model import confirmatory
from bayesfa.models.builders.exploratory_models import factor_analysis, ppca

__all__ = ["confirmatory", "factor_analysis", "factor_block", "ibp", "model_of", "ppca"]
