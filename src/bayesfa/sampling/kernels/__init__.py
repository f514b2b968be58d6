"""Compiled updates, each of which leaves the posterior unchanged.

They change a `State` in place, and share these names:

- ``residuals``: the rows minus their means, by (item, row).
- ``ff``, ``fx``: F'F and X'F for a draw F of the scores.
"""
