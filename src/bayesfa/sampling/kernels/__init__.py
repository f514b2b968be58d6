"""Compiled updates, each of which leaves the posterior unchanged.

They change their arguments in place, and share these names:

- ``columns``, ``intercept``, ``n``: the data, as `bayesfa.models.statistics.Rows`.
- ``residuals``: ``columns`` minus the intercept times the mean, by (item, row).
- ``mask``: which loadings are free. Those of item j have the normal prior whose precision is
  ``precision + diag(ridge[j])``.
- ``base``: the prior precision of the scores, Phi^-1.
- ``ff``, ``fx``: F'F and X'F for a draw F of the scores.
"""
