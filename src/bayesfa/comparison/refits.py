"""Scoring rows under the posterior of other rows, by sampling that posterior."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from joblib import cpu_count

from bayesfa.comparison.bridging import bridge, fitted_ends
from bayesfa.comparison.folds import Split
from bayesfa.comparison.jobs import Effort
from bayesfa.comparison.left_out import LeftOut
from bayesfa.comparison.pointwise import Estimate
from bayesfa.comparison.row_densities import (
    blocks,
    evaluate,
    log_mean_exp,
    relative_efficiency,
    thinned,
)
from bayesfa.core.errors import DataError
from bayesfa.core.options import as_seed
from bayesfa.core.saved import settings_of
from bayesfa.core.table import Table
from bayesfa.models.spec import Spec
from bayesfa.sampling.gibbs import Plan, WarmStart
from bayesfa.sampling.reweighted import Reweighted
from bayesfa.sampling.run import refit, starts_from

# A refit starts in the posterior and gives only averages, so it needs fewer draws than a fit.
REFIT_DRAWS = 250
# A left-out row's average that rests on fewer draws than this is bridged.
_FEW_DRAWS = 50
# A bridge of more variance than this is cut in two, at most so many times.
_GOOD_BRIDGE, _HALVINGS = 0.15, 4
# Keeps the (draw, row) arrays of a tall fold small.
_CHUNK_ROWS = 5000

Stage = tuple[float, xr.DataTree]


class HeldOut(NamedTuple):
    """The log predictive density of some rows, the errors of its weighted sum, and problems."""

    elpd: np.ndarray
    variance: float
    shortfall: float
    integration_error: float
    problems: list[str]


@dataclass(frozen=True, eq=False)
class Refitter:
    """All that a worker needs to sample a fit's model again. It holds no draws but the starts.

    `draws` lists the lengths of the chains to try, until a run converges.
    """

    spec: Spec
    starts: WarmStart
    draws: tuple[int, ...]
    seed: int

    @classmethod
    def of(cls, fit: xr.DataTree, draws: int | None, seed: int) -> "Refitter":
        """Take the model, the chains and their last draws from a fit."""
        sampling = settings_of(fit)["sampling"]
        chains = sampling["chains"]
        first = max(REFIT_DRAWS, 4 * REFIT_DRAWS // chains)
        lengths = (first, max(4 * first, sampling["draws"])) if draws is None else (draws,)
        spec = Spec.from_fit(fit)
        return cls(spec, starts_from(fit, spec, chains), lengths, seed)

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
        if table.group is not None:
            _require_every_group(table, self.spec.table, split)
        return self.spec.on(table)

    def sample(self, spec: Spec, *key: int) -> tuple[xr.DataTree, list[str]]:
        """Sample `spec`, with random numbers that depend on the seed and `key` alone."""
        seed = as_seed(np.random.default_rng([self.seed, *key]))
        for draws in self.draws:
            starts = deepcopy(self.starts)
            fit, problems = refit(
                spec, starts, draws=draws, tune=None, chains=len(starts.points), seed=seed
            )
            if not problems:
                break
        return fit, problems


def _require_every_group(training: Table, whole: Table, split: Split) -> None:
    """Refuse a fold that leaves nothing of an item in a group that saw it."""
    for g, label in enumerate(whole.background.groups):
        left, before = (~np.isnan(t.of_group(g).require_rows("A refit")) for t in (training, whole))
        if (lost := before.any(axis=0) & ~left.any(axis=0)).any():
            raise DataError(
                f"The fold that holds out row {whole.obs[split.test[0]]} leaves the group "
                f"{label!r} no value of '{whole.items[lost.argmax()]}' to train on, and the model "
                "predicts only the groups that it has seen. Choose folds that cut across groups."
            )


def shortfall(log_likelihood: np.ndarray, weight: np.ndarray | float = 1.0) -> float:
    """Return roughly how far the log means of (draw, row) likelihoods are too low in all.

    If a log-likelihood has SD s, its mean comes from s SDs above the centre, and S draws reach
    only sqrt(2 log S) SDs.
    """
    centre, top = np.quantile(log_likelihood, [0.5, 0.975], axis=0)
    beyond = (top - centre) / 1.96 - np.sqrt(2 * np.log(len(log_likelihood)))
    return float(np.sum(weight * np.maximum(beyond, 0) ** 2) / 2)


def score(fit: xr.DataTree, table: Table, weight: np.ndarray | None = None) -> HeldOut:
    """Return the log of each row's likelihood, averaged over the fit's draws.

    A `weight` for each row enters only the errors of their sum.
    """
    fit = thinned(fit, len(table.require_rows("Cross-validation")), None)
    weight = np.ones(table.n_obs) if weight is None else weight
    elpd, influence, low, error = np.empty(table.n_obs), np.zeros(()), 0.0, 0.0
    for at in blocks(fit, table, _CHUNK_ROWS):
        logs, integration_error = evaluate(fit, table.take(at))
        elpd[at] = log_mean_exp(logs)
        r_eff = relative_efficiency(logs, fit)
        influence = influence + np.expm1(logs - elpd[at]) @ weight[at] / len(logs) / np.sqrt(r_eff)
        low, error = low + shortfall(logs, weight[at]), error + integration_error
    return HeldOut(elpd, float(np.sum(influence**2)), low, error, [])


@dataclass(frozen=True, eq=False)
class _Path:
    """The posteriors that lead from the one without a row to the one with it.

    At stage t the row is put back, at t times its distance from the columns' centres, and stage
    0 is without it. All keep the scaling of `spec`, so that they differ by that row's likelihood.
    """

    refitter: Refitter
    spec: Spec
    row: int
    problems: list[str]

    def cells(self, t: float) -> np.ndarray:
        """Return the row at stage t. Ordinal cells and counts stay as they are."""
        table, centre = self.refitter.spec.table, self.spec.centre
        cells = table.require_rows("A refit")[[self.row]]
        return np.where(table.is_ordinal | table.is_count, cells, centre + t * (cells - centre))

    def rows(self, before: np.ndarray, *stages: float) -> Table:
        """Return some of the fit's rows, and then the row at each of these stages."""
        table = self.refitter.spec.table.take(np.append(before, [self.row] * len(stages)))
        values = np.vstack([table.require_rows("A refit")[: len(before)], *map(self.cells, stages)])
        return replace(table, values=values, rows=table.kept)

    def stage(self, t: float) -> Stage:
        """Sample the posterior of stage t."""
        others = np.delete(np.arange(self.refitter.spec.table.n_obs), self.row)
        # Whatever the row's own power, its density is the ratio of the evidence at powers 1 and 0.
        power = None if self.spec.power is None else np.append(self.spec.power, 1.0)
        spec = self.spec.on(replace(self.rows(others, t), power=power), same_scaling=True)
        fit, problems = self.refitter.sample(spec, self.row, round(t * 2**_HALVINGS))
        self.problems.extend(problems)
        return t, fit

    def between(self, start: Stage, end: Stage, halvings: int) -> tuple[float, float]:
        """Return the log ratio of two stages' evidence and its variance, via others if need be."""

        def log_ratio(fit: xr.DataTree) -> np.ndarray:
            logs = evaluate(fit, self.rows(np.arange(0), start[0], end[0])).values
            return logs[:, 1] - logs[:, 0] if start[0] else logs[:, 1]

        ratio, variance = bridge(log_ratio(start[1]), log_ratio(end[1]))
        is_discrete = self.spec.table.is_ordinal | self.spec.table.is_count
        if variance < _GOOD_BRIDGE or not halvings or is_discrete.all():
            return ratio, variance
        middle = self.stage((start[0] + end[0]) / 2)
        first, second = (
            self.between(*ends, halvings - 1) for ends in ((start, middle), (middle, end))
        )
        return first[0] + second[0], first[1] + second[1]


def hold_out(refitter: Refitter, split: Split, fitted_end: np.ndarray | None) -> HeldOut:
    """Refit without a fold, and score its rows. A lone one may have one of the `fitted_ends`."""
    table, spec, first = refitter.spec.table, refitter.without(split), int(split.test[0])
    fit, problems = refitter.sample(spec, first, 0)
    plain = score(fit, table.take(split.test), table.weight[split.test])._replace(problems=problems)
    alone = len(split.test) == 1 and spec.table.n_obs == table.n_obs - 1 and not spec.levels
    if not alone or plain.variance < 1 / _FEW_DRAWS:
        return plain
    elpd, variance = np.nan, np.inf
    if fitted_end is not None:
        elpd, variance = bridge(evaluate(fit, table.take(split.test)).values[:, 0], fitted_end)
    if variance >= _GOOD_BRIDGE:
        path = _Path(refitter, spec, first, problems)
        elpd, variance = path.between((0.0, fit), path.stage(1.0), _HALVINGS)
    variance *= table.weight[first] ** 2
    return HeldOut(np.array([elpd]), variance, 0.0, plain.integration_error, problems)


def hold_out_changed(
    refitter: Refitter, split: Split, whole: xr.DataTree, changed: Reweighted, cores: int
) -> HeldOut:
    """Do the same by NUTS. A lone row is bridged in one step to the fit of the `whole` table.

    That needs a fit in which the rows have no powers.
    """
    table, n_training = refitter.spec.table, refitter.without(split).table.n_obs
    seed = as_seed(np.random.default_rng([refitter.seed, int(split.test[0])]))
    for draws in refitter.draws:
        plan = Plan(draws, None, len(refitter.starts.points), cores, False)
        fit, problems = changed.sample(split.training(table.n_obs), plan, seed)
        if not problems:
            break
    rows = table.take(split.test)
    plain = score(fit, rows, table.weight[split.test])._replace(problems=problems)
    alone = len(split.test) == 1 and n_training == table.n_obs - 1
    if not alone or table.power is not None or plain.variance < 1 / _FEW_DRAWS:
        return plain
    elpd, variance = bridge(*(evaluate(each, rows).values[:, 0] for each in (fit, whole)))
    return HeldOut(np.array([elpd]), variance, 0.0, plain.integration_error, problems)


def cross_validate(
    fit: xr.DataTree, splits: tuple[Split, ...], lppd: np.ndarray, effort: Effort
) -> Estimate:
    """Refit for each fold. Rows that none of them holds out get NaN."""
    refitter = Refitter.of(fit, effort.refit_draws, effort.seed)
    n_draws = refitter.draws[0] * len(refitter.starts.points)
    # The bars of a comparison must tell its models apart.
    model = "the buffet" if "mask" in refitter.spec.variables else f"k = {refitter.spec.k}"
    title = f"{len(splits)} refits of {model}"
    if effort.changed is None:
        lone = [int(split.test[0]) for split in splits if len(split.test) == 1]
        ends = fitted_ends(fit, refitter.spec, lone, n_draws)
        calls: list[tuple] = [(refitter, s, ends.get(int(s.test[0]))) for s in splits]
        parts: list[HeldOut] = effort.run(title, hold_out, calls)
    else:
        # nutpie has threads of its own, and only the main thread's run can be interrupted.
        calls = [(refitter, s, fit, effort.changed, effort.cores or cpu_count()) for s in splits]
        parts = replace(effort, cores=1).run(title, hold_out_changed, calls)
    elpd = np.full(len(lppd), np.nan)
    for split, part in zip(splits, parts, strict=True):
        elpd[split.test] = part.elpd
    failed = [part.problems[0] for part in parts if part.problems]
    count = f"{len(failed)} of {len(parts)} refits did not converge with refit_draws="
    return Estimate(
        elpd=elpd,
        lppd=lppd,
        n_draws=n_draws,
        method=f"{len(splits)}-fold",
        mcse=float(np.sqrt(sum(part.variance for part in parts))),
        integration_error=sum(part.integration_error for part in parts),
        shortfall=sum(part.shortfall for part in parts),
        splits=splits,
        problems=(f"{count}{refitter.draws[-1]}. In the first: {failed[0]}",) if failed else (),
    )


def with_refits(fit: xr.DataTree, estimate: Estimate, units: LeftOut, effort: Effort) -> Estimate:
    """Replace the units of high Pareto k by exact refits."""
    splits = tuple(Split(np.flatnonzero(units.of_row == unit)) for unit in estimate.high(units))
    exact = cross_validate(fit, splits, estimate.lppd, effort)
    refitted = ~np.isnan(exact.elpd)
    return replace(
        estimate,
        elpd=np.where(refitted, exact.elpd, estimate.elpd),
        pareto_k=np.where(refitted, 0.0, np.asarray(estimate.pareto_k)),
        method=f"psis + {len(splits)} refit{'s' * (len(splits) > 1)}",
        mcse=float(np.hypot(estimate.mcse, exact.mcse)),
        integration_error=estimate.integration_error + exact.integration_error,
        shortfall=exact.shortfall,
        problems=(*estimate.problems, *exact.problems),
    )
