"""Models whose parameters do not fill one matrix each: ties, pairs, searches, groups, covariates.

Such a model is a `Structure`: one vector of parameters, and a table of the cells that each fills.
The PyMC model, the reported quantities, the check of identification and the sampler all read it.
"""
