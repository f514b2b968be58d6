"""Bayesian factor analysis on PyMC."""
