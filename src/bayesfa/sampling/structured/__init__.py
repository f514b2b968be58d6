"""The Gibbs sampler of a `Structure`. The scores are integrated out of every update.

A sweep updates, in turn: parameters that tie several items, on the whole likelihood; each item's
own, on its regression on the other items; the factors' covariance and scales, on the scores'
sufficient statistics; all that the means are linear in, jointly; and the priors' own parameters.
"""
