"""What the readers of a fit need of its log prior, by variable and draw.

LOO needs its slopes in the items' scales. Power-scaling needs the priors whose parameters are
constants, since those are the ones that someone chose. A level below them, such as the loadings
given their learned variance, is part of the model.
"""

import numpy as np
import pymc as pm
from scipy import sparse

from bayesfa.models import own_priors, priors
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays, Structure

# The step in the log of a variance by which a user's density is differentiated.
_STEP = 1e-6


def normal_variances(structure: Structure, name: str, free: Arrays) -> np.ndarray:
    """Return the prior variance of each entry of a normal variable, by draw if it is learned."""
    prior, shape = structure.variables[name].prior, structure.variables[name].shape
    assert isinstance(prior, priors.Normal)
    fixed = np.broadcast_to(np.square(prior.sd), shape).ravel()
    if prior.variances is None or prior.variances.variable not in free:
        return fixed
    at = np.broadcast_to(prior.variances.at, shape).ravel()
    return np.where(at >= 0, structure.values(prior.variances.variable, free)[:, at], fixed)


def _pull(structure: Structure, name: str, free: Arrays) -> np.ndarray:
    """Return the slope of minus the log density of a normal variable."""
    variable = structure.variables[name]
    assert isinstance(variable.prior, priors.Normal)
    mean = np.broadcast_to(variable.prior.mean, variable.shape).ravel()
    return (structure.values(name, free) - mean) / normal_variances(structure, name, free)


def _evened_rows(name: str, prior: priors.LearnedRows, free: Arrays) -> np.ndarray:
    """Return each row over the root of its multiple, so that all have one covariance."""
    if prior.multiples is None or prior.multiples not in free:
        return free[name]
    return free[name] / np.sqrt(free[prior.multiples])[..., None]


def _noise_slopes(prior: priors.NoiseVariance, noise: np.ndarray) -> np.ndarray:
    if prior.family is None:
        return prior.floor / noise - prior.rate * noise
    nearby = noise * np.exp([[[_STEP]], [[-_STEP]]])
    logs = own_priors.evaluate(pm.logp(own_priors.distribution(prior.family), nearby))
    return np.nan_to_num((logs[0] - logs[1]) / (2 * _STEP), posinf=0, neginf=0)


def _entry_slopes(structure: Structure, name: str, free: Arrays) -> np.ndarray | None:
    """Return how each entry's log prior grows with the log precision of the item that it is of."""
    values = structure.values(name, free)
    match structure.variables[name].prior:
        case priors.Normal():
            # An entry that is switched off has no density.
            return 0.5 * ((values != 0) - values * _pull(structure, name, free))
        case priors.LearnedRows(extra, variance) as prior:
            rows = _evened_rows(name, prior, free)
            slopes, k = np.empty_like(rows), rows.shape[2]
            for view in np.unique(prior.views):
                own = rows[:, prior.views == view]
                inverse = np.linalg.inv(variance / k * np.eye(k) + own.mT @ own)
                slopes[:, prior.views == view] = (
                    -(k + extra + own.shape[1]) / 2 * (own @ inverse * own)
                )
            return slopes.reshape(values.shape)
        case priors.NoiseVariance() as prior:
            return _noise_slopes(prior, values)
    return None


def _owners(spec: Spec, name: str) -> sparse.csr_array:
    """Return by (entry, item) the share of an entry that a continuous item's scale moves."""
    structure, p, found = spec.structure, spec.table.n_items, []
    for matrix, axis in (("loadings", 1), ("noise", 1), ("effects", 2)):
        entries, *index = structure.filled_by(matrix, name)
        is_continuous = np.append(~spec.table.is_ordinal, np.zeros(spec.k, bool))[index[axis]]
        found.append((entries * p + index[axis])[is_continuous])
    entries, items = np.divmod(np.unique(np.concatenate(found)), p)
    counts = np.bincount(entries)[entries]
    # One noise variance has one prior, which the items' equal shifts divide among them. Other
    # entries of several items are left out.
    shares = 1 / counts if spec.noise.equal_noise else 1.0 * (counts == 1)
    return sparse.csr_array((shares, (entries, items)), (structure.variables[name].size, p))


class PriorSlopes:
    """Gives by variable how its log prior grows with each item's log precision 1 / s^2.

    The draws are held fixed in the data's units. LOO needs this, because the left-out row has
    helped to set s. Terms that are equal in all draws are left out.
    """

    def __init__(self, spec: Spec) -> None:
        self.structure, self.n_items = spec.structure, spec.table.n_items
        self.owners = {name: _owners(spec, name) for name in spec.variables}

    def __call__(self, free: Arrays) -> Arrays:
        """Return (draw, item) slopes, and under "centre" those in each item's centre."""
        slopes = {"centre": np.zeros((len(free["noise_variance"]), self.n_items))}
        for name, owners in self.owners.items():
            each = (
                _entry_slopes(self.structure, name, free) if name in free and owners.nnz else None
            )
            if each is not None:
                slopes[name] = each @ owners
        if "raw_mean" in slopes:
            slopes["centre"] = _pull(self.structure, "raw_mean", free) @ self.owners["raw_mean"]
        return slopes


def top_terms(structure: Structure, free: Arrays) -> Arrays:
    """Return the log priors to power-scale, for the variables of which PyMC's will not do.

    None of them depends on the anchors, the rotation or the order of the factors.
    """
    terms = {}
    for name, variable in structure.variables.items():
        match variable.prior:
            case priors.LearnedRows(extra, variance) as prior if name in free:
                # The mean of log p(Omega) given the loadings.
                rows, k = _evened_rows(name, prior, free), variable.shape[1]
                terms[name] = np.zeros(len(rows))
                for view in np.unique(prior.views):
                    own = rows[:, prior.views == view]
                    sizes = 1 + np.linalg.eigvalsh(own.mT @ own) * k / variance
                    each = (2 * k + extra + 1) * np.log(sizes) + (k + extra + own.shape[1]) / sizes
                    terms[name] -= 0.5 * each.sum(axis=1)
            case priors.CorrelationRoot(eta) if name in free:
                terms[name] = (eta - 1) * np.linalg.slogdet(free[name] @ free[name].mT)[1]
            case priors.Normal(mean, sd, (source, at)) if source in free and (at < 0).any():
                # The entries whose variance is fixed share a variable with learned ones.
                terms[name] = -0.5 * np.sum(((free[name] - mean) / sd)[:, at < 0] ** 2, axis=1)
    return terms
