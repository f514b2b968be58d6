"""A model in a form whose every free entry can move on its own, and the way back from it."""

from dataclasses import replace

import numpy as np

from bayesfa.models.counting import common_columns
from bayesfa.models.parts import Buffet, Exploratory
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.robust.gauge import procrustes_mean, turns_towards


class SmoothForm:
    """The model as it is, but for correlations that were sampled as their root."""

    is_sparse = False

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        if spec.factors.cholesky:
            self.spec = replace(spec, factors=replace(spec.factors, cholesky=False))
        self.links = tuple(np.transpose(spec.factors.links))

    def flattened(self, free: Arrays) -> Arrays:
        """Return (draw, entry) copies of the form's variables, from draws of the model's."""
        if (root := free.get("corr_cholesky")) is not None:
            free = free | {"raw_factor_corr": (root @ root.mT)[:, *self.links]}
        return {
            name: free[name].reshape(len(free[name]), -1).copy() for name in self.spec.variables
        }

    def restored(self, flat: Arrays, free: Arrays) -> Arrays:
        """Return the model's variables, where `flat` came from `free` and has since been moved."""
        moved = self.spec.structure.shaped(flat)
        if "corr_cholesky" in free:
            links = self.spec.structure.matrix("links", moved)[:, 0]
            moved["corr_cholesky"] = np.linalg.cholesky(links)
        return {name: moved.get(name, values) for name, values in free.items()}


class SmoothBuffet(SmoothForm):
    """The exploratory model of a buffet's common columns. The rest count as noise."""

    is_sparse = True

    def __init__(self, spec: Spec, some: Arrays) -> None:
        loadings = some["raw_loadings"] * some["mask"]
        total = np.vecdot(loadings, loadings) + some["noise_variance"]
        k = int(np.median(common_columns(loadings / np.sqrt(total)[..., None]).sum(axis=1)))
        self.reference = procrustes_mean(loadings, min(k, spec.table.n_items))
        super().__init__(replace(spec, loadings=Exploratory(self.reference.shape[1])))

    def _common(self, free: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the turns to the reference, and the loadings and the noise that result."""
        loadings = free["raw_loadings"] * free["mask"]
        turns = turns_towards(loadings, self.reference)
        common = loadings @ turns
        rest = np.vecdot(loadings, loadings) - np.vecdot(common, common)
        return turns, common, free["noise_variance"] + rest

    def flattened(self, free: Arrays) -> Arrays:
        """Return (draw, entry) copies of the form's variables, from draws of the model's."""
        _, loadings, noise = self._common(free)
        return super().flattened(free | {"raw_loadings": loadings, "noise_variance": noise})

    def restored(self, flat: Arrays, free: Arrays) -> Arrays:
        """Return the model's variables. Only the loadings that the mask keeps can follow."""
        (turns, common, noise), moved = self._common(free), super().restored(flat, free)
        if self.spec.k:
            moved["raw_loadings"] = (
                free["raw_loadings"] + (moved["raw_loadings"] - common) @ turns.mT
            )
        moved["noise_variance"] = free["noise_variance"] * moved["noise_variance"] / noise
        return moved


def smooth_form(spec: Spec, some: Arrays) -> SmoothForm:
    """Return the form of a model, given some of its draws."""
    return SmoothBuffet(spec, some) if isinstance(spec.loadings, Buffet) else SmoothForm(spec)
