"""A model in a form whose every free entry can move on its own, and the way back from it."""

from dataclasses import replace

import numpy as np

from bayesfa.core.levels import BETWEEN, WITHIN
from bayesfa.models.counting import common_columns
from bayesfa.models.layout.level_terms import BORROWED, BORROWING, PREFIXES
from bayesfa.models.parts import Buffet, Exploratory
from bayesfa.models.quantities import COLUMN_CORR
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


def _borrowing(free: Arrays) -> np.ndarray:
    return free[BORROWING + "raw_loadings"] * free[BORROWING + "mask"]


class _CommonColumns:
    """The buffet of one level. Its items' noise lies `at` these, among that of all levels."""

    def __init__(self, spec: Spec, level: int, some: Arrays) -> None:
        self.weights, self.mask = PREFIXES[level] + "raw_loadings", PREFIXES[level] + "mask"
        at, self.columns = np.arange(spec.table.n_items), np.arange(spec.k)
        if spec.levels:
            at, self.columns = spec.levels.components(level), spec.levels.factors(level)
        self.at = at
        self.borrows = level == BETWEEN and BORROWED in some
        loadings = self.loadings(some)
        total = np.vecdot(loadings, loadings) + some["noise_variance"][:, at]
        k = int(np.median(common_columns(loadings / np.sqrt(total)[..., None]).sum(axis=1)))
        self.k = min(k, len(at))
        self.reference = procrustes_mean(loadings @ self.root(some), self.k)

    def loadings(self, free: Arrays) -> np.ndarray:
        """Return by draw the loadings of all the level's columns."""
        own = free[self.weights] * free[self.mask]
        return np.dstack([own, free[BORROWED] @ _borrowing(free)]) if self.borrows else own

    def shifted(self, free: Arrays, change: np.ndarray) -> Arrays:
        """Return the variables whose loadings have changed by this much, as far as they can."""
        own, others = np.dsplit(change, [free[self.mask].shape[2]])
        moved = {self.weights: free[self.weights] + own}
        if self.borrows:
            moved[BORROWED] = free[BORROWED] + others @ np.linalg.pinv(_borrowing(free))
        return moved

    def root(self, free: Arrays) -> np.ndarray:
        """Return by draw what turns the loadings into those of uncorrelated columns."""
        if COLUMN_CORR not in free:
            return np.eye(len(self.columns))
        return np.linalg.cholesky(free[COLUMN_CORR][:, self.columns[:, None], self.columns])

    def of(self, free: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the turns to the reference, the loadings that result, and the variance left."""
        loadings = self.loadings(free) @ self.root(free)
        turns = turns_towards(loadings, self.reference)
        common = loadings @ turns
        return turns, common, np.vecdot(loadings, loadings) - np.vecdot(common, common)


class SmoothBuffet(SmoothForm):
    """The exploratory model of each buffet's common columns. The rest count as noise."""

    is_sparse = True

    def __init__(self, spec: Spec, some: Arrays) -> None:
        levels, design = spec.levels, spec.design
        each = (WITHIN, BETWEEN) if levels else (WITHIN,)
        self.buffets = [_CommonColumns(spec, level, some) for level in each]
        counts = [buffet.k for buffet in self.buffets]
        if levels:
            of_factor = np.repeat([WITHIN, BETWEEN], counts).tolist()
            design = replace(design, levels={**design.levels, "factor_level": of_factor})
        super().__init__(replace(spec, loadings=Exploratory(sum(counts)), design=design))

    def flattened(self, free: Arrays) -> Arrays:
        """Return (draw, entry) copies of the form's variables, from draws of the model's."""
        smooth = free | {"noise_variance": free["noise_variance"].copy()}
        for buffet in self.buffets:
            _, smooth[buffet.weights], rest = buffet.of(free)
            smooth["noise_variance"][:, buffet.at] += rest
        return super().flattened(smooth)

    def restored(self, flat: Arrays, free: Arrays) -> Arrays:
        """Return the model's variables. Only the loadings that the mask keeps can follow."""
        moved = super().restored(flat, free)
        for buffet in self.buffets:
            turns, common, rest = buffet.of(free)
            if buffet.k:
                back = turns.mT @ np.linalg.inv(buffet.root(free))
                moved |= buffet.shifted(free, (moved[buffet.weights] - common) @ back)
            noise = free["noise_variance"][:, buffet.at]
            moved["noise_variance"][:, buffet.at] *= noise / (noise + rest)
        return moved


def smooth_form(spec: Spec, some: Arrays) -> SmoothForm:
    """Return the form of a model, given some of its draws."""
    return SmoothBuffet(spec, some) if isinstance(spec.loadings, Buffet) else SmoothForm(spec)
