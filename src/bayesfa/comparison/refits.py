"""Scoring rows under the posterior of other rows, by sampling that posterior."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.optimize import brentq
from scipy.special import log_expit

from bayesfa.comparison.estimate import Estimate
from bayesfa.comparison.folds import Split
from bayesfa.comparison.jobs import Jobs
from bayesfa.comparison.likelihood import evaluate, log_mean_exp, relative_efficiency, thinned
from bayesfa.errors import DataError
from bayesfa.models.spec import Spec
from bayesfa.models.statistics import reduce_table
from bayesfa.sampling.run import refit, starts_from
from bayesfa.sampling.starts import Point
from bayesfa.tree import settings_of

# A refit starts in the posterior and gives only averages, so it needs fewer draws than a fit.
REFIT_DRAWS = 250
# A left-out row's average that rests on fewer draws than this is bridged.
_FEW_DRAWS = 50
_CHUNK_ROWS = 5000


class HeldOut(NamedTuple):
    """The log predictive density of some rows, the errors of its sum, and what went wrong."""

    elpd: np.ndarray
    variance: float
    shortfall: float
    integration_error: float
    problems: list[str]


@dataclass(frozen=True, eq=False)
class Refitter:
    """All that a worker needs to sample a fit's model again. It holds no draws but the starts."""

    spec: Spec
    starts: list[Point]
    draws: int
    seed: int

    @classmethod
    def of(cls, fit: xr.DataTree, draws: int | None, seed: int) -> "Refitter":
        """Take the model, the chains and their last draws from a fit."""
        sampling = settings_of(fit)["sampling"]
        chains = sampling["chains"]
        if draws is None:
            draws = min(sampling["draws"], max(REFIT_DRAWS, 4 * REFIT_DRAWS // chains))
        return cls(Spec.from_fit(fit), starts_from(fit, chains), draws, seed)

    def without(self, split: Split) -> Spec:
        """Return the model of a fold's training rows, scaled by them alone."""
        table = self.spec.table.take(split.training(self.spec.table.n_obs))
        counts = np.sum(~np.isnan(table.require_rows("A refit")), axis=0)
        if counts.min() < 2:
            raise DataError(
                f"The fold that holds out row {self.spec.table.obs[split.test[0]]} leaves column "
                f"'{table.items[counts.argmin()]}' {counts.min()} values to train on. Choose other "
                "folds, or drop that column."
            )
        return self.spec.on(table)

    def sample(self, spec: Spec, *key: int) -> tuple[xr.DataTree, list[str]]:
        """Sample `spec`, with random numbers that depend on the seed and `key` alone."""
        seed = int(np.random.default_rng([self.seed, *key]).integers(2**53))
        chains = len(self.starts)
        starts = [{name: np.array(value) for name, value in s.items()} for s in self.starts]
        return refit(spec, starts, draws=self.draws, tune=None, chains=chains, seed=seed)


def bridge(without: np.ndarray, within: np.ndarray) -> tuple[float, float]:
    """Return log p(row | other rows) and its variance, by Meng and Wong's optimal bridge.

    The arguments are the row's log-likelihood in draws from the posterior without it and with
    it. The answer c solves mean(expit(without - c)) = mean(expit(c - within)).
    """

    def imbalance(c: float) -> float:
        return float(log_mean_exp(log_expit(without - c)) - log_mean_exp(log_expit(c - within)))

    both = np.concatenate([without, within])
    c = brentq(imbalance, both.min() - 1, both.max() + 1)
    sides = (log_expit(without - c), log_expit(c - within))
    return c, sum(np.exp(side - log_mean_exp(side)).var() / len(side) for side in sides)


def shortfall(log_likelihood: np.ndarray) -> float:
    """Return roughly how far the log means of (draw, row) likelihoods are too low in all.

    If a log-likelihood has SD s, its mean comes from s SDs above the centre, and S draws reach
    only sqrt(2 log S) SDs.
    """
    centre, top = np.quantile(log_likelihood, [0.5, 0.975], axis=0)
    beyond = (top - centre) / 1.96 - np.sqrt(2 * np.log(len(log_likelihood)))
    return float(np.sum(np.maximum(beyond, 0) ** 2) / 2)


def score(fit: xr.DataTree, values: np.ndarray) -> HeldOut:
    """Return the log of each row's likelihood, averaged over the fit's draws."""
    fit = thinned(fit, len(values), None)
    elpd, influence, low, error = [], np.zeros(()), 0.0, 0.0
    for start in range(0, len(values), _CHUNK_ROWS):
        logs, integration_error = evaluate(fit, values[start : start + _CHUNK_ROWS])
        elpd.append(log_mean_exp(logs))
        r_eff = relative_efficiency(logs, fit["posterior"].sizes["chain"])
        influence = influence + np.expm1(logs - elpd[-1]).sum(axis=1) / len(logs) / np.sqrt(r_eff)
        low, error = low + shortfall(logs), error + integration_error
    return HeldOut(np.concatenate(elpd), float(np.sum(influence**2)), low, error, [])


def hold_out(refitter: Refitter, split: Split) -> HeldOut:
    """Refit without a fold, and score its rows."""
    table, spec, first = refitter.spec.table, refitter.without(split), int(split.test[0])
    values = table.require_rows("A refit")[split.test]
    fit, problems = refitter.sample(spec, first, 0)
    plain = score(fit, values)._replace(problems=problems)
    alone = len(split.test) == 1 and spec.table.n_obs == table.n_obs - 1
    if not alone or plain.variance < 1 / _FEW_DRAWS:
        return plain
    # The row goes back in but the scaling stays, so the two posteriors differ by its likelihood.
    rows = reduce_table(table, spec.centre, spec.scale)
    whole, more = refitter.sample(replace(spec, table=table, rows=rows), first, 1)
    elpd, variance = bridge(*(evaluate(f, values).values[:, 0] for f in (fit, whole)))
    return HeldOut(np.array([elpd]), variance, 0.0, plain.integration_error, problems + more)


def _hold_out_all(refitter: Refitter, splits: tuple[Split, ...], title: str, jobs: Jobs) -> HeldOut:
    """Join the folds, with NaN for the rows that none of them holds out."""
    parts: list[HeldOut] = jobs.run(title, hold_out, [(refitter, split) for split in splits])
    elpd = np.full(refitter.spec.table.n_obs, np.nan)
    for split, part in zip(splits, parts, strict=True):
        elpd[split.test] = part.elpd
    problems = []
    if failed := [part.problems[0] for part in parts if part.problems]:
        problems.append(
            f"{len(failed)} of {len(parts)} refits did not converge with refit_draws="
            f"{refitter.draws}. In the first: {failed[0]}"
        )
    return HeldOut(
        elpd,
        sum(part.variance for part in parts),
        sum(part.shortfall for part in parts),
        sum(part.integration_error for part in parts),
        problems,
    )


def with_refits(estimate: Estimate, refitter: Refitter, jobs: Jobs) -> Estimate:
    """Replace the rows of high Pareto k by exact refits."""
    high = estimate.high
    splits = tuple(Split(np.array([row])) for row in high)
    exact = _hold_out_all(refitter, splits, f"Refitting {len(high)} rows", jobs)
    refitted = ~np.isnan(exact.elpd)
    return replace(
        estimate,
        elpd=np.where(refitted, exact.elpd, estimate.elpd),
        pareto_k=np.where(refitted, 0.0, np.asarray(estimate.pareto_k)),
        method=f"psis + {len(high)} refit{'s' * (len(high) > 1)}",
        mcse=float(np.sqrt(estimate.mcse**2 + exact.variance)),
        integration_error=estimate.integration_error + exact.integration_error,
        problems=(*estimate.problems, *exact.problems),
    )


def cross_validate(
    refitter: Refitter, splits: tuple[Split, ...], lppd: np.ndarray, jobs: Jobs
) -> Estimate:
    """Refit for each fold."""
    method = f"{len(splits)}-fold"
    held_out = _hold_out_all(refitter, splits, f"{method} cross-validation", jobs)
    return Estimate(
        elpd=held_out.elpd,
        lppd=lppd,
        n_draws=refitter.draws * len(refitter.starts),
        method=method,
        mcse=float(np.sqrt(held_out.variance)),
        integration_error=held_out.integration_error,
        shortfall=held_out.shortfall,
        splits=splits,
        problems=tuple(held_out.problems),
    )
