"""The collapsed Gibbs sampler as a PyMC step method."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from pymc.step_methods.compound import BlockedStep
from pytensor.graph import vectorize_graph

from bayesfa.core.saved import OBSERVED
from bayesfa.models.assembly import changes_of, spec_of
from bayesfa.sampling.chain import Chain, tune_window, windows
from bayesfa.sampling.responses import LatentRows
from bayesfa.sampling.starts import choose_starts
from bayesfa.sampling.state import allocate, constrain
from bayesfa.sampling.structured.completions import FilledGroups


class FactorGibbs(BlockedStep):
    """Update all the free variables of a model from this package, by collapsed Gibbs sampling.

    `bayesfa.sample` runs the same chains without PyMC's bookkeeping for every draw. Use this class
    to run them inside `pymc.sample`. Each chain starts from its own pilots, not from `initvals`.

    Parameters
    ----------
    vars : list, optional
        All the model's value variables, which is the default.
    model : pymc.Model, optional
        A model as built. A changed model is refused, since these updates would ignore the change.
    blocked : bool
        PyMC passes this. The variables are always updated together.

    Examples
    --------
    >>> import pymc as pm
    >>> import bayesfa as bfa
    >>> with bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3):
    ...     draws = pm.sample(200, tune=100, chains=1, step=bfa.FactorGibbs(), quiet=True)
    >>> draws["posterior"]["raw_loadings"].shape
    (1, 200, 9, 3)
    """

    name = "factor_gibbs"
    default_blocked = True
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"sweeps": (int, [])}

    def __init__(
        self, vars: list[Any] | None = None, *, model: pm.Model | None = None, blocked: bool = True
    ) -> None:
        self.model = pm.modelcontext(model)
        if changes := changes_of(self.model):
            raise ValueError(
                f"The Gibbs sampler cannot honour changes to the model ({', '.join(changes)})."
            )
        self.vars = self.model.value_vars
        if vars is not None and len(vars) != len(self.vars):
            raise ValueError("FactorGibbs updates all of the model's variables, or none.")
        self.spec = spec_of(self.model).counted
        if "scores" in self.model.named_vars and spec_of(self.model).power is not None:
            raise ValueError(
                "FactorGibbs cannot give scores to ordinal rows that count more or less than once. "
                "Use bayesfa.sample."
            )
        if self.spec.table.counts:
            raise ValueError(
                "FactorGibbs does not keep the log rates of counts. Use bayesfa.sample."
            )
        self.rng, self.tune = np.random.default_rng(), True

    @cached_property
    def _to_values(self) -> Any:
        """Compile the map from the free variables to PyMC's transformed ones."""
        inputs = [rv.type(name=rv.name) for rv in self.model.free_RVs]
        outputs = [
            value if transform is None else transform.forward(value, *rv.owner.inputs)
            for rv, value in zip(self.model.free_RVs, inputs, strict=True)
            for transform in [self.model.rvs_to_transforms[rv]]
        ]
        return pm.compile(inputs, outputs, mode="FAST_COMPILE")

    def setup_chain(self, rng: Generator, tune: int, draws: int) -> None:
        """Start and tune a chain. Buffet chains start full or empty at random."""
        super().setup_chain(rng, tune, draws)
        start = choose_starts(self.spec, 2, self.rng)[0][self.rng.integers(2)]
        self.chain = Chain(self.spec, start, self.rng)
        self.draw = allocate(self.spec, 1)
        for length in windows(tune):
            tune_window(self.chain, length)

    @cached_property
    def _given_scores(self) -> Any:
        """Compile an ordinal model's means at zero scores and at each unit score, and its noise."""
        scores, likelihood = self.model["scores"], self.model[OBSERVED].owner
        (n, k), (*_, means, noise, _) = scores.type.shape, likelihood.op.dist_params(likelihood)
        inputs = {rv: rv.type(name=rv.name) for rv in self.model.free_RVs if rv is not scores}
        corners = pt.constant(np.eye(k + 1, k, -1)[:, None].repeat(n, axis=1))
        outputs = vectorize_graph([means, noise], inputs | {scores: corners})
        return pm.compile(
            [*inputs.values()], outputs, mode="FAST_COMPILE", on_unused_input="ignore"
        )

    def _scores(self, free: Mapping[str, np.ndarray]) -> np.ndarray:
        """Draw an ordinal model's standard normal scores, given the latent responses.

        The loadings are read from the model, whose scores may also stand for residual pairs.
        """
        means, noise = self._given_scores(**free)
        seen = ~np.isnan(self.spec.table.require_rows("Scores"))
        loadings = np.moveaxis(means[1:] - means[0], 0, 1)
        weighted = loadings * (seen / noise)[:, None]
        lower = np.linalg.cholesky(np.eye(len(means) - 1) + weighted @ loadings.mT)
        latent = cast(LatentRows | FilledGroups, self.chain.response).by_row(
            cast(Any, self.chain.state)
        )
        residuals = self.spec.centre + self.spec.scale * latent - means[0]
        whitened = np.linalg.solve(lower, weighted @ residuals[..., None])
        whitened += self.rng.standard_normal(whitened.shape)
        return np.linalg.solve(lower.mT, whitened)[..., 0]

    def step(self, point: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], list[dict[str, int]]]:
        """Make one draw."""
        self.chain.draw(self.draw, slice(0, 1))
        constrain(self.spec, self.draw, self.rng)
        free = {name: np.array(value[0]) for name, value in self.draw.items()}
        if "scores" in self.model.named_vars:
            free["scores"] = self._scores(free)
        values = self._to_values(**free)
        new = {variable.name: value for variable, value in zip(self.vars, values, strict=True)}
        return {name: new[name] for name in point}, [{"sweeps": self.chain.sweeps}]
