"""Which parameters a model's parts have, and the cells that each of them fills."""

from collections.abc import Callable, Sequence
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.models.parts import Conditional
from bayesfa.models.structured import structure as s
from bayesfa.models.structured.naming import name_variables
from bayesfa.models.structured.sharing import Copy, Sharing, Weights
from bayesfa.models.structured.structure import ONE, Candidate, Cuts, Density, Structure

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec

# Beyond so many groups, exploratory axes are not tied to the anchor, which would hold all the
# others back.
_FEW_GROUPS = 3
_UNIFORM = Density(s.UNIFORM, -1.0, 1.0)
# The noise of ordinal items with equal loadings. Only the ratio of the two has a meaning.
_TIED_NOISE = 0.5
# Where one parameter of a candidate goes: the matrix, the groups, and the index within a group.
Place = tuple[str, Weights, tuple[int, ...]]


class _Layout:
    """Adds the parameters of each part to a `Structure`."""

    def __init__(self, spec: "Spec") -> None:
        self.spec, self.options, (p, k) = spec, spec.options, (spec.table.n_items, spec.k)
        self.design = spec.design if isinstance(spec.design, Conditional) else Conditional()
        self.sharing = sharing = Sharing(self.design, spec.table)
        self.items, self.exploratory = spec.table.items.astype(str), self.options["pattern"] is None
        higher = self.options.get("higher", {})
        self.factors = [*spec.part_coords["factor"], *higher]
        parents, n, m = np.zeros(k, np.int64), len(sharing.groups), len(self.factors)
        for h, lower in enumerate(higher.values()):
            parents[list(lower)] = k + h
        paired = sorted({j for pair in self.get("residual_pairs", "searched_pairs") for j in pair})
        shapes = {
            "loadings": (n, p, k),
            "noise": (n, p),
            "pairs": (n, len(paired), len(paired)),
            "effects": (n, 1 + len(self.get("regressors")), p + k),
            "variance": (n, k),
            "links": (n, m, m),
            "higher": (n, k),
            "higher_variance": (n, k),
            "thresholds": (n, len(spec.owners)),
        }
        self.one_frame = "loadings" in sharing.shared
        frames = [sharing.groups] if self.one_frame else [[g] for g in sharing.groups]
        self.into = Structure(shapes, paired, parents, frames, sharing.seen)
        self.into.add(None, "1", Density(s.NORMAL), 1.0)
        self.slabs: dict[str, Density] = {}
        self.search_priors = {
            **self.options.get("cross_loading_priors", {}),
            **self.options.get("pair_priors", {}),
            **self.design.difference_priors,
        }

    def get(self, *names: str) -> list[Any]:
        """Return the entries of these options, of those that the parts have."""
        return [entry for name in names for entry in self.options.get(name) or ()]

    def place(
        self,
        matrix: str,
        weights: Weights,
        index: tuple[int, ...],
        a: int,
        weight: float = 1.0,
        b: int = ONE,
    ) -> None:
        """Add a term to the same cell of several groups."""
        for g, own in weights.items():
            self.into.fill(matrix, (g, *index), a, own * weight, b)

    def _slab(self, kind: str) -> Density:
        """Return the prior of a departure's size, after adding what its kind has in common."""
        if kind not in self.slabs:
            into, prior = self.into, self.search_priors[kind]
            share = Density(s.BETA, *prior["share"])
            into.shares[kind] = into.add("departure_share", kind, share, 0.05)
            if "slab_sd" in prior:
                self.slabs[kind] = Density(s.NORMAL, 0.0, prior["slab_sd"])
            else:
                shape, scale = prior["slab_variance"]
                learned = Density(s.INVERSE_GAMMA, shape, scale)
                link = into.add("departure_variance", kind, learned, scale / shape)
                self.slabs[kind] = Density(s.NORMAL, link=link)
        return self.slabs[kind]

    def candidate(
        self,
        kind: str,
        item: int,
        other: Any,
        places: Sequence[Place],
        factor: int | None = None,
        sign: float = 1.0,
    ) -> None:
        """Add a departure with one parameter in each of these places."""
        slab, label, members = self._slab(kind), f"{kind}: {self.items[item]}, {other}", []
        if kind == "loading" and factor is not None:
            label += f", {self.factors[factor]}"
        for i, place in enumerate(places):
            suffix = f" [{i}]" if len(places) > 1 else ""
            members.append(self.into.add("raw_departure", label + suffix, slab))
            self.place(*place, members[-1])
        self.into.candidates.append(Candidate(kind, item, other, factor, members, sign))

    def _loading_prior(self) -> Callable[[int, int], Density]:
        """Return the prior of the loading (item, factor), after adding what it depends on."""
        into, (p, k) = self.into, (len(self.items), self.spec.k)
        if moments := self.options.get("loading_moments"):
            mean, sd = (np.broadcast_to(values, (p, k)) for values in moments)
            return lambda j, c: Density(s.NORMAL, mean[j, c], sd[j, c])
        if self.exploratory:
            return lambda j, c: Density(s.ROW, link=len(into.parameters) - c)
        if "loadings" in self.spec.priors:
            return lambda j, c: Density(s.NORMAL)
        prior = Density(s.INVERSE_GAMMA, *self.options["column_prior"])
        variances = [into.add("column_variance", name, prior, 0.3) for name in self.factors[:k]]
        small = Density(s.NORMAL, 0.0, self.options["cross_loadings"])
        main = [set(items) for items in self.options["pattern"].values()]
        return lambda j, c: Density(s.NORMAL, link=variances[c]) if j in main[c] else small

    def _ties(self, prior_of: Callable[[int, int], Density]) -> None:
        """Add each named parameter in the unit that makes its weights about 1."""
        ties = [(j, c, w / self.spec.scale[j], tuple(names)) for j, c, w, names in self.get("ties")]
        at, units = {None: ONE}, {None: 1.0}
        for depth in (0, 1):
            for name in dict.fromkeys(names[depth] for *_, names in ties if len(names) > depth):
                if name in at:
                    continue
                own = [tie for tie in ties if tie[3][depth : depth + 1] == (name,)]
                weights = [w * units[names[0] if depth else None] for _, _, w, names in own]
                units[name] = float(np.mean(np.square(weights))) ** -0.5
                ratio = Density(s.NORMAL, 0.0, self.options["ratio_sd"])
                prior = ratio if depth else prior_of(*own[0][:2])
                at[name] = self.into.add("loading_ratio" if depth else "free_loadings", name, prior)
        for j, c, weight, names in ties:
            a, b = (*names, None, None)[:2]
            scaled = weight * units[a] * units[b]
            self.place("loadings", self.sharing.everywhere, (j, c), at[a], scaled, at[b])

    def loadings(self) -> None:
        """Add the loadings, and the candidates among them."""
        prior_of, free = self._loading_prior(), self.spec.loadings.free(len(self.items))
        variable = "raw_loadings" if self.exploratory else "free_loadings"
        tied = {(j, c) for j, c, *_ in self.get("ties")}
        for j, item in enumerate(self.items):
            columns = [c for c in np.flatnonzero(free[j]).tolist() if (j, c) not in tied]
            copies = self.sharing.copies(self.sharing.is_own("loadings", j), [j])
            for (weights, suffix), c in product(copies, columns):
                name = item if self.exploratory else f"{item}: {self.factors[c]}"
                at = self.into.add(variable, name + suffix, prior_of(j, c))
                self.place("loadings", weights, (j, c), at)
        self._ties(prior_of)
        for j, c in self.get("searched_loadings"):
            places = [("loadings", dict.fromkeys(f, 1.0), (j, c)) for f in self.into.frames]
            self.candidate("cross_loading", j, self.factors[c], places, c)
        for j, c in self.design.equal_loadings:
            free[j, c] = False
        for j in range(len(self.items)):
            self._loading_differences(j, np.flatnonzero(free[j]).tolist())

    def _loading_differences(self, j: int, columns: list[int]) -> None:
        for weights, g, sign in self.sharing.differences(j):
            group, places = self.sharing.labels[g], [("loadings", weights, (j, c)) for c in columns]
            if not self.exploratory:
                for c, place in zip(columns, places, strict=True):
                    self.candidate("loading", j, group, [place], c, sign)
            elif places:
                # One loading's difference would depend on the rotation, so a row goes together.
                self.candidate("loading", j, group, places, None, sign)

    def _variance(self, factor: int, suffix: str, is_free: bool) -> int:
        # With uniform correlations, this shape makes a Wishart matrix, which no rotation changes.
        shape = (self.spec.k + 1) / 2 if self.exploratory else self.design.factor_variance_shape
        label, prior = self.factors[factor] + suffix, Density(s.GAMMA, shape, shape)
        return self.into.add("raw_factor_variance", label, prior, 1.0) if is_free else ONE

    def factor_covariance(self) -> None:
        """Add the factors' variances, correlations and higher loadings, by group."""
        into, k, names = self.into, self.spec.k, self.factors
        every = list(combinations(range(k), 2))
        links = self.options.get("links", every if self.options["correlated"] else [])
        unanchored = self.design.symmetric
        unanchored |= self.exploratory and len(self.sharing.groups) > _FEW_GROUPS
        shared_higher = self.one_frame and self.options.get("shared_higher", False)
        higher: dict[int, int] = {}
        for [g], suffix in self.sharing.copies(True):
            scaled = self.one_frame and (unanchored or g != self.design.anchor)
            count = len(names) if shared_higher else k
            variances = [self._variance(c, suffix, scaled) for c in range(count)]
            for c, parent in enumerate(into.parents.tolist()):
                into.fill("variance", (g, c), variances[c])
                if not parent:
                    into.fill("higher_variance", (g, c), ONE)
                    continue
                if c not in higher or not shared_higher:
                    label = f"{names[c]}: {names[parent]}{suffix}"
                    higher[c] = into.add("raw_higher_loadings", label, _UNIFORM)
                into.fill("higher", (g, c), higher[c])
                # Loadings that are a group's own are standardised, and scale with their factor.
                into.fill("higher_variance", (g, c), variances[parent if shared_higher else c])
            for a, b in every if self.exploratory and scaled else links:
                label = f"{names[a]} ~~ {names[b]}{suffix}"
                into.fill("links", (g, a, b), into.add("raw_factor_corr", label, _UNIFORM))
            diagonal = [(c, c, 1.0) for c in range(len(names))]
            for a, b, value in self.get("fixed_links") + diagonal:
                into.fill("links", (g, a, b), ONE, value)

    def _has_own_noise(self, j: int) -> bool:
        sharing, is_binary = self.sharing, len(self.spec.table.categories.get(j, ())) == 2
        # A binary item tells two things about a group, which its intercept and loading use up.
        may_differ = sharing.is_own("intercepts", j) or sharing.is_exempt("loadings", j)
        if is_binary and self.one_frame and (may_differ or self.design.invariance == "search"):
            return False
        return sharing.is_own("noise", j)

    def noise(self) -> None:
        """Add the noise variances."""
        tied = {tie[0] for tie in self.get("ties")} & set(self.spec.table.categories)
        free: list[tuple[int, Copy]] = []
        fixed: list[tuple[int, Copy]] = []
        for j in range(len(self.items)):
            for copy in self.sharing.copies(self._has_own_noise(j), [j]):
                # Equal loadings of latent responses would say nothing if their units were free.
                (fixed if j in tied and not copy.suffix else free).append((j, copy))
        for count, (j, (weights, suffix)) in enumerate(free):
            prior = Density(s.NOISE, link=count)
            at = self.into.add("noise_variance", self.items[j] + suffix, prior, 0.5)
            self.place("noise", weights, (j,), at)
        at, value = ONE, _TIED_NOISE
        if not free:
            # Every model has this variable. One unit for all the items ties them just as well.
            at, value = self.into.add("noise_variance", "all items", Density(s.NOISE), 0.5), 1.0
        for j, (weights, _) in fixed:
            self.place("noise", weights, (j,), at, value)

    def pairs(self) -> None:
        """Add the correlations of the residuals."""
        slot = {j: i for i, j in enumerate(self.into.paired)}
        for i in slot.values():
            self.place("pairs", self.sharing.everywhere, (i, i), ONE)
        for a, b in self.get("residual_pairs"):
            for weights, suffix in self.sharing.copies(True, [a, b]):
                label = f"{self.items[a]} ~~ {self.items[b]}{suffix}"
                at = self.into.add("raw_residual_corr", label, _UNIFORM)
                self.place("pairs", weights, (slot[a], slot[b]), at)
        for a, b in self.get("searched_pairs"):
            copies = self.sharing.copies(True, [a, b])
            places = [("pairs", weights, (slot[a], slot[b])) for weights, _ in copies]
            self.candidate("residual_pair", a, self.spec.table.items[b].item(), places)

    def means(self) -> None:
        """Add the intercepts and the factors' means."""
        spec, into, sharing, p = self.spec, self.into, self.sharing, len(self.items)
        centre, sd = np.zeros(p), np.full(p, np.max(self.options["mean_sd"]))
        centre[spec.has_mean] = self.options["mean_centre"]
        sd[spec.has_mean] = self.options["mean_sd"]
        for j, item in enumerate(self.items):
            copies = sharing.copies(sharing.is_own("intercepts", j), [j])
            if j in spec.table.categories and self.one_frame:
                # The first intercept is in the thresholds.
                copies = copies[1:]
            elif not spec.has_mean[j]:
                continue
            for weights, suffix in copies:
                at = into.add("raw_mean", item + suffix, Density(s.NORMAL, centre[j], sd[j]))
                self.place("effects", weights, (0, j), at)
            if sharing.is_equal("intercepts", j):
                continue
            for weights, g, sign in sharing.differences(j):
                places = [("effects", weights, (0, j))]
                self.candidate("intercept", j, sharing.labels[g], places, None, sign)
        copies, spread = sharing.factor_means()
        for (weights, suffix), c in product(copies, range(spec.k)):
            prior = Density(s.NORMAL, 0.0, spread)
            at = into.add("raw_factor_mean", self.factors[c] + suffix, prior)
            self.place("effects", weights, (0, p + c), at)

    def regressions(self) -> None:
        """Add the covariates' slopes, and the regressors' effects on the items."""
        into, design, everywhere = self.into, self.design, self.sharing.everywhere
        regressors, paths = self.get("regressors"), design.paths
        if paths is None:
            paths = list(product(range(design.n_covariates), range(self.spec.k)))
        for d, c in paths:
            prior = Density(s.NORMAL, 0.0, design.slope_sd)
            at = into.add("raw_slopes", f"{self.factors[c]} ~ {regressors[d]}", prior)
            self.place("effects", everywhere, (1 + d, len(self.items) + c), at)
        for (d, name), (j, item) in product(enumerate(regressors), enumerate(self.items)):
            place = ("effects", everywhere, (1 + d, j))
            if d >= design.n_covariates or self.sharing.is_exempt("intercepts", j):
                prior = Density(s.NORMAL, 0.0, self.options["effect_sd"])
                self.place(*place, into.add("raw_effects", f"{item} ~ {name}", prior))
            elif design.invariance == "search":
                self.candidate("direct_effect", j, name, [place])

    def response(self) -> None:
        """Add the thresholds, which groups share with their loadings, and nu."""
        spec, into, copies = self.spec, self.into, self.sharing.copies(not self.one_frame)
        for j, (weights, suffix) in product(sorted(spec.table.categories), copies):
            members, prior = [], Density(s.NORMAL, 0.0, self.options["threshold_sd"])
            for t in np.flatnonzero(spec.owners == j).tolist():
                label = spec.part_coords["threshold"][t] + suffix
                members.append(into.add("raw_thresholds", label, prior))
                self.place("thresholds", weights, (t,), members[-1])
            shift = into.add(None, "shift", prior)
            self.place("effects", weights, (0, j), shift)
            into.cuts.append(Cuts(j, list(weights), members, shift))
        if "nu_prior" in self.options:
            into.add("raw_nu", "nu", Density(s.GAMMA, *self.options["nu_prior"]), 5.0)


def lay_out(spec: "Spec") -> Structure:
    """Return the structure of a model."""
    layout = _Layout(spec)
    if not layout.one_frame and not layout.sharing.seen.all():
        g, j = np.argwhere(~layout.sharing.seen)[0]
        raise DataError(
            f"The group {layout.sharing.labels[g]!r} has no value of {layout.items[j]}, and a "
            "configural model shares nothing between groups. Drop the item, or choose another "
            "invariance."
        )
    layout.loadings()
    layout.factor_covariance()
    layout.noise()
    layout.pairs()
    layout.means()
    layout.regressions()
    layout.response()
    name_variables(spec, layout.into)
    return layout.into
