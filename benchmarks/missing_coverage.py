"""Measure how often 90% intervals cover the truth when 30% of the cells are missing at random.

The first column is complete, and the higher it is the likelier any other cell is to be missing.

python benchmarks/missing_coverage.py [--runs 60]
"""

import argparse

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

import bayesfa as bfa

ROWS, ITEMS, FACTORS = 400, 12, 3


def simulate(rng):
    """Return the true oblimin loadings, their scores, the full table and the table with gaps."""
    loadings = rng.normal(0, 0.08, (ITEMS, FACTORS))
    loadings[np.arange(ITEMS), np.arange(ITEMS) % FACTORS] = rng.uniform(0.55, 0.8, ITEMS)
    loadings = loadings @ np.linalg.cholesky(0.7 * np.eye(FACTORS) + 0.3)
    loadings /= np.maximum(1, np.linalg.norm(loadings, axis=1, keepdims=True) / 0.9)
    # The rotation of the population's loadings is what a rotated fit estimates.
    truth = bfa.rotate(loadings, "oblimin")
    pattern, corr = np.asarray(truth.loadings), np.asarray(truth.factor_corr)
    scores = rng.multivariate_normal(np.zeros(FACTORS), corr, ROWS)
    noise_sd = np.sqrt(1 - np.sum(loadings**2, axis=1))
    full = scores @ pattern.T + noise_sd * rng.normal(size=(ROWS, ITEMS))
    gaps = rng.random(full.shape) < expit(1.5 * full[:, :1] - 1.02)
    gaps[:, 0] = False
    return pattern, scores, full, np.where(gaps, np.nan, full)


def covered(draws, truth):
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    return np.mean((low <= truth) & (truth <= high))


def one_run(seed):
    pattern, scores, full, table = simulate(np.random.default_rng(seed))
    model = bfa.factor_analysis(table, FACTORS)
    draws = bfa.sample(model, draws=400, cores=1, random_seed=seed, progressbar=False)
    fit, gaps = bfa.align(draws, "oblimin"), np.isnan(table)
    loadings = fit["posterior"]["loadings"].to_numpy().reshape(-1, ITEMS, FACTORS)
    products = pattern.T @ loadings.mean(axis=0)
    rows, order = linear_sum_assignment(-np.abs(products))
    sign = np.sign(products[rows, order])
    options = {"draws": 800, "max_draws": 400, "random_seed": seed}
    result, filled = bfa.factor_scores(fit, **options), bfa.impute(fit, **options)
    mean, sd = (result[name].to_numpy()[:, order] for name in ("score", "score_sd"))
    return {
        "cells missing": gaps.mean(),
        "loadings": covered(loadings[:, :, order] * sign, pattern),
        "scores, from draws": covered(result["score_draws"].to_numpy()[:, :, order] * sign, scores),
        "scores, from mean and SD": np.mean(np.abs(mean * sign - scores) < 1.645 * sd),
        "missing cells": covered(filled["value_draws"].to_numpy()[:, gaps], full[gaps]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    runs = [one_run(seed) for seed in range(parser.parse_args().runs)]
    print(f"90% intervals in {len(runs)} tables of {ROWS} x {ITEMS} with {FACTORS} factors\n")
    print("| | share | standard error |\n|---|---|---|")
    for name in runs[0]:
        shares = np.array([run[name] for run in runs])
        print(f"| {name} | {shares.mean():.1%} | {shares.std(ddof=1) / np.sqrt(len(runs)):.1%} |")
