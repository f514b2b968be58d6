"""Which parameters a model's parts have, and which groups share them."""

from collections.abc import Callable, Iterable
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.models.parts.part import Variable
from bayesfa.models.structured import structure as s
from bayesfa.models.structured.structure import ONE, Candidate, Cuts, Density, Structure

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec

# The SDs of a departure that is not zero, on the standardised scales: sizes worth reporting.
SLAB_SD = {
    "cross_loading": 0.35,
    "residual_pair": 0.3,
    "loading": 0.3,
    "intercept": 0.5,
    "direct_effect": 0.25,
}
# A long questionnaire has dozens of small departures of these kinds, and a slab too wide for them
# leaves the factors' axes loose. So their variance is learned, as if from six of the usual size.
_LEARNED_SLABS, _SLAB_SHAPE = ("cross_loading", "residual_pair"), 3.0
# A fifth of each kind of candidate is expected to be real, and most must hold.
SHARE_PRIOR = Density(s.BETA, 1.0, 4.0)
# A pattern may well miss nothing. Under the prior above, a sixth of such tables got a finding.
_SPARSE_SHARE_PRIOR = Density(s.BETA, 0.3, 4.0)
# In SDs of the factor: a group's mean, and the effect of one SD of a covariate.
FACTOR_MEAN_PRIOR, SLOPE_PRIOR = Density(s.NORMAL, 0.0, 1.5), Density(s.NORMAL, 0.0, 1.0)
# The ratio of a standardised loading to its factor's first.
RATIO_PRIOR = Density(s.NORMAL, 0.0, 3.0)
# Beyond so many groups, exploratory axes are not tied to the reference group, which would hold
# all the others back. The reported quantities are still standardised by it.
_FEW_GROUPS = 3
_UNIFORM = Density(s.UNIFORM, -1.0, 1.0)
_LEVELS = {"configural": 0, "metric": 1, "scalar": 2, "search": 2, "strict": 3}
# In the order of their declaration. The first two keep their usual dimensions if they can.
_VARIABLES = {
    "column_variance": Variable(("column",), "column_variance", positive=True),
    "raw_loadings": Variable(("loading_row", "column"), "loadings"),
    "free_loadings": Variable(("free_loading",), "loadings"),
    "loading_ratio": Variable(("loading_label",)),
    "raw_higher_loadings": Variable(("higher_loading",)),
    "raw_factor_corr": Variable(("factor_pair",)),
    "raw_factor_variance": Variable(("group_factor",), positive=True),
    "noise_variance": Variable(("noise_term",), "noise_variance", positive=True),
    "raw_residual_corr": Variable(("residual_pair",)),
    "raw_mean": Variable(("mean_term",), "mean"),
    "raw_effects": Variable(("effect",)),
    "raw_factor_mean": Variable(("factor_mean_term",)),
    "raw_slopes": Variable(("slope",)),
    "raw_thresholds": Variable(("threshold_term",)),
    "raw_nu": Variable((), "nu", positive=True),
    "departure_share": Variable(("departure_kind",)),
    "departure_variance": Variable(("learned_kind",), positive=True),
    "raw_departure": Variable(("departure_term",)),
}


def seen_by_group(spec: "Spec", n_groups: int) -> np.ndarray:
    """Return by (group, item) whether there is any value."""
    table = spec.table
    if table.values is None or table.group is None:
        return np.ones((n_groups, table.n_items), bool)
    return np.array([~np.isnan(table.values[table.group == g]).all(0) for g in range(n_groups)])


class _Layout:
    """Adds the parameters of each part to a `Structure`."""

    def __init__(self, spec: "Spec") -> None:
        self.spec, self.options, (p, k) = spec, spec.options, (spec.table.n_items, spec.k)
        self.labels, self.reference = self.get("groups") or [""], self.options.get("reference", 0)
        n = len(self.labels)
        self.groups = sorted(range(n), key=lambda g: g != self.reference)
        self.searching = self.options.get("invariance") == "search"
        self.level = _LEVELS[self.options.get("invariance", "strict")] if n > 1 else 3
        self.seen, self.items = seen_by_group(spec, n), spec.table.items.astype(str)
        higher = self.options.get("higher", {})
        self.factors = [*spec.part_coords["factor"], *higher]
        parents, m = np.zeros(k, np.int64), len(self.factors)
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
            "thresholds": (n, len(spec.owners)),
        }
        frames = [self.groups] if self.level else [[g] for g in self.groups]
        self.into = Structure(shapes, paired, parents, frames)
        self.into.add(None, "1", Density(s.NORMAL), 1.0)
        self.slabs: dict[str, Density] = {}
        self.tied = {tie[0] for tie in self.get("ties")}

    def get(self, *names: str) -> list[Any]:
        """Return the entries of these options, of those that the parts have."""
        return [entry for name in names for entry in self.options.get(name) or ()]

    def exempt(self, kind: str, j: int) -> bool:
        """Whether the user has freed this of item j."""
        return j in self.options.get("exempt", {}).get(kind, ())

    def is_free(self, kind: str, j: int) -> bool:
        """Whether each group has its own loadings, intercepts or noise for item j."""
        return self.level <= ("loadings", "intercepts", "noise").index(kind) or self.exempt(kind, j)

    def owners(self, own: bool, items: Iterable[int] = ()) -> list[tuple[list[int], str]]:
        """Return the groups that share each copy of a parameter, and the end of its label.

        A group that never saw the items has nothing to learn a copy from, and shares the first.
        """
        able = [g for g in self.groups if own and self.seen[g, list(items)].all()][1:]
        first = [g for g in self.groups if g not in able]
        return [(first, ""), *(([g], f" | {self.labels[g]}") for g in able)]

    def place(self, matrix: str, groups: list[int], index: tuple[int, ...], *term: Any) -> None:
        """Add a term to the same cell of several groups."""
        for g in groups:
            self.into.fill(matrix, (g, *index), *term)

    def candidate(
        self, kind: str, item: int, other: Any, factor: int | None, cells: list[tuple[Any, ...]]
    ) -> None:
        """Add a departure with one parameter for each (matrix, groups, index) of `cells`."""
        if kind not in self.into.shares:
            share = _SPARSE_SHARE_PRIOR if kind in _LEARNED_SLABS else SHARE_PRIOR
            self.into.shares[kind] = self.into.add("departure_share", kind, share, 0.05)
            self.slabs[kind], variance = Density(s.NORMAL, 0.0, SLAB_SD[kind]), SLAB_SD[kind] ** 2
            if kind in _LEARNED_SLABS:
                prior = Density(s.INVERSE_GAMMA, _SLAB_SHAPE, _SLAB_SHAPE * variance)
                link = self.into.add("departure_variance", kind, prior, variance)
                self.slabs[kind] = Density(s.NORMAL, link=link)
        label = f"{kind}: {self.items[item]}, {other}"
        label += "" if factor is None or kind != "loading" else f", {self.factors[factor]}"
        members = []
        for i, (matrix, groups, index) in enumerate(cells):
            prior, suffix = self.slabs[kind], f" [{i}]" * (len(cells) > 1)
            members.append(self.into.add("raw_departure", label + suffix, prior))
            self.place(matrix, groups, index, members[-1])
        self.into.candidates.append(Candidate(kind, item, other, factor, members))

    def differing(self, kind: str, j: int) -> list[int]:
        """Return the groups in which a search looks at item j. Of two, either would do."""
        saw = [g for g in self.groups if self.seen[g, j]]
        return saw[len(saw) < 3 :] if self.searching and not self.is_free(kind, j) else []

    def _loading_prior(self) -> Callable[[int, int], Density]:
        """Return the prior of the loading (item, factor), after adding what it depends on."""
        into, (p, k) = self.into, (len(self.items), self.spec.k)
        if moments := self.options.get("loading_moments"):
            mean, sd = (np.broadcast_to(values, (p, k)) for values in moments)
            return lambda j, c: Density(s.NORMAL, mean[j, c], sd[j, c])
        if self.options["pattern"] is None:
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
                prior = RATIO_PRIOR if depth else prior_of(*own[0][:2])
                at[name] = self.into.add("loading_ratio" if depth else "free_loadings", name, prior)
        for j, c, weight, names in ties:
            a, b = (*names, None, None)[:2]
            self.place("loadings", self.groups, (j, c), at[a], weight * units[a] * units[b], at[b])

    def loadings(self) -> None:
        """Add the loadings, and the candidates among them."""
        prior_of, exploratory = self._loading_prior(), self.options["pattern"] is None
        free, variable = (
            self.spec.loadings.free(len(self.items)),
            "raw_loadings" if exploratory else "free_loadings",
        )
        tied = {(j, c) for j, c, *_ in self.get("ties")}
        for j, item in enumerate(self.items):
            columns = np.flatnonzero(free[j]).tolist()
            for (groups, suffix), c in product(
                self.owners(self.is_free("loadings", j), [j]), columns
            ):
                if (j, c) not in tied:
                    label = item + ("" if exploratory else f": {self.factors[c]}") + suffix
                    self.place(
                        "loadings", groups, (j, c), self.into.add(variable, label, prior_of(j, c))
                    )
        self._ties(prior_of)
        for j, c in self.get("searched_loadings"):
            cells = [("loadings", groups, (j, c)) for groups in self.into.frames]
            self.candidate("cross_loading", j, self.factors[c], c, cells)
        for j in range(len(self.items)):
            columns = np.flatnonzero(free[j]).tolist()
            # One exploratory loading's difference depends on the rotation, so a row goes together.
            sets = [columns] * bool(columns) if exploratory else [[c] for c in columns]
            for g, together in product(self.differing("loadings", j), sets):
                cells = [("loadings", [g], (j, c)) for c in together]
                self.candidate(
                    "loading", j, self.labels[g], None if exploratory else together[0], cells
                )

    def factor_covariance(self) -> None:
        """Add the factors' variances, correlations and higher loadings, by group."""
        k, names, exploratory = self.spec.k, self.factors, self.options["pattern"] is None
        every = list(combinations(range(k), 2))
        links = self.options.get("links", every if self.options["correlated"] else [])
        # With uniform correlations, this shape makes a Wishart matrix, which no rotation changes.
        shape = (k + 1) / 2 if exploratory else 1.5
        loose = exploratory and len(self.groups) > _FEW_GROUPS
        for [g], suffix in self.owners(True):
            scaled = bool(self.level) and (g != self.reference or loose)
            for c in range(k):
                prior = Density(s.GAMMA, shape, shape)
                at = (
                    self.into.add("raw_factor_variance", names[c] + suffix, prior, 1.0)
                    if scaled
                    else ONE
                )
                self.into.fill("variance", (g, c), at)
                if parent := self.into.parents[c]:
                    label = f"{names[c]}: {names[parent]}{suffix}"
                    self.into.fill(
                        "higher", (g, c), self.into.add("raw_higher_loadings", label, _UNIFORM)
                    )
            for a, b in every if exploratory and scaled else links:
                label = f"{names[a]} ~~ {names[b]}{suffix}"
                self.into.fill(
                    "links", (g, a, b), self.into.add("raw_factor_corr", label, _UNIFORM)
                )
            for a, b, value in [
                *self.get("fixed_links"),
                *((c, c, 1.0) for c in range(len(names))),
            ]:
                self.into.fill("links", (g, a, b), ONE, value)

    def noise(self) -> None:
        """Add the noise variances and the pairs' correlations."""
        table, slot = self.spec.table, {j: i for i, j in enumerate(self.into.paired)}
        count = 0
        for j, item in enumerate(self.items):
            own = self.is_free("noise", j)
            # A binary item tells two things about a group, which its intercept and loading use up.
            if len(table.categories.get(j, ())) == 2 and self.level:
                own &= not (
                    self.searching or self.is_free("intercepts", j) or self.exempt("loadings", j)
                )
            for groups, suffix in self.owners(own, [j]):
                # Equal loadings of latent responses would say nothing if their units were free.
                if j in self.tied and j in table.categories and not suffix:
                    self.place("noise", groups, (j,), ONE, 0.5)
                    continue
                at = self.into.add(
                    "noise_variance", item + suffix, Density(s.NOISE, link=count), 0.5
                )
                self.place("noise", groups, (j,), at)
                count += 1
        for i in slot.values():
            self.place("pairs", self.groups, (i, i), ONE)
        for a, b in self.get("residual_pairs"):
            for groups, suffix in self.owners(True, [a, b]):
                label = f"{self.items[a]} ~~ {self.items[b]}{suffix}"
                self.place(
                    "pairs",
                    groups,
                    (slot[a], slot[b]),
                    self.into.add("raw_residual_corr", label, _UNIFORM),
                )
        for a, b in self.get("searched_pairs"):
            cells = [
                ("pairs", groups, (slot[a], slot[b])) for groups, _ in self.owners(True, [a, b])
            ]
            self.candidate("residual_pair", a, table.items[b].item(), None, cells)

    def means(self) -> None:
        """Add the intercepts, the factors' means, and the regressors' effects."""
        spec, into, p = self.spec, self.into, len(self.items)
        centre, sd = np.zeros(p), np.full(p, np.max(self.options["mean_sd"]))
        centre[spec.has_mean], sd[spec.has_mean] = (
            self.options["mean_centre"],
            self.options["mean_sd"],
        )
        for j, item in enumerate(self.items):
            ordinal = j in spec.table.categories
            if not (spec.has_mean[j] or (ordinal and self.level)):
                continue
            # An ordinal item's first intercept is in its thresholds.
            for groups, suffix in self.owners(self.is_free("intercepts", j), [j])[ordinal:]:
                at = into.add("raw_mean", item + suffix, Density(s.NORMAL, centre[j], sd[j]))
                self.place("effects", groups, (0, j), at)
            for g in self.differing("intercepts", j):
                self.candidate("intercept", j, self.labels[g], None, [("effects", [g], (0, j))])
        for (groups, suffix), c in product(self.owners(self.level > 1)[1:], range(spec.k)):
            at = into.add("raw_factor_mean", self.factors[c] + suffix, FACTOR_MEAN_PRIOR)
            self.place("effects", groups, (0, p + c), at)
        regressors, n_covariates = self.get("regressors"), self.options.get("n_covariates", 0)
        paths = self.options.get("paths")
        for d, c in product(range(n_covariates), range(spec.k)) if paths is None else paths:
            at = into.add("raw_slopes", f"{self.factors[c]} ~ {regressors[d]}", SLOPE_PRIOR)
            self.place("effects", self.groups, (1 + d, p + c), at)
        for (d, name), (j, item) in product(enumerate(regressors), enumerate(self.items)):
            if d >= n_covariates or self.exempt("intercepts", j):
                prior = Density(s.NORMAL, 0.0, self.options["effect_sd"])
                self.place(
                    "effects",
                    self.groups,
                    (1 + d, j),
                    into.add("raw_effects", f"{item} ~ {name}", prior),
                )
            elif self.searching:
                self.candidate(
                    "direct_effect", j, name, None, [("effects", self.groups, (1 + d, j))]
                )

    def response(self) -> None:
        """Add the thresholds, which groups share with their loadings, and nu."""
        spec, into = self.spec, self.into
        for j, (groups, suffix) in product(
            sorted(spec.table.categories), self.owners(not self.level)
        ):
            members, prior = [], Density(s.NORMAL, 0.0, self.options["threshold_sd"])
            for t in np.flatnonzero(spec.owners == j).tolist():
                members.append(
                    into.add("raw_thresholds", spec.part_coords["threshold"][t] + suffix, prior)
                )
                self.place("thresholds", groups, (t,), members[-1])
            shift = into.add(None, "shift", prior)
            self.place("effects", groups, (0, j), shift)
            into.cuts.append(Cuts(j, groups, members, shift))
        if "nu_prior" in self.options:
            into.add("raw_nu", "nu", Density(s.GAMMA, *self.options["nu_prior"]), 5.0)

    def name_variables(self) -> None:
        """Gather the parameters into free variables with labelled dimensions."""
        into, known = self.into, self.spec.part_coords
        for name, variable in _VARIABLES.items():
            at = np.flatnonzero([parameter.variable == name for parameter in into.parameters])
            if not len(at):
                continue
            at = at.reshape([(), (-1,), (-1, self.spec.k)][len(variable.dims)])
            if variable.dims and name != "column_variance":
                labels = np.array([into.parameters[i].label for i in at.reshape(len(at), -1)[:, 0]])
                usual = {"item": self.items, "threshold": known.get("threshold", np.empty(0))}
                dim = next((d for d, u in usual.items() if np.array_equal(labels, u)), None)
                if dim is None:
                    into.coords[variable.dims[0]] = labels
                variable = variable._replace(dims=(dim or variable.dims[0], *variable.dims[1:]))
            into.variables[name], into.at[name] = variable, at
        if into.candidates:
            first = (into.parameters[c.members[0]].label for c in into.candidates)
            into.coords["candidate"] = np.array([label.removesuffix(" [0]") for label in first])
            into.variables["departure_on"] = Variable(("candidate",), dtype=np.int8)
        for dim, name in (("pair", "residual_pairs"), ("searched_pair", "searched_pairs")):
            if self.get(name):
                into.coords[dim] = np.array(
                    [" ~~ ".join(self.items[list(p)]) for p in self.get(name)]
                )
        others = {"group": self.get("groups"), "higher_factor": self.factors[self.spec.k :]}
        others["covariate"] = self.get("regressors")[: self.options.get("n_covariates", 0)]
        into.coords |= {dim: np.array(labels) for dim, labels in others.items() if labels}


def lay_out(spec: "Spec") -> Structure:
    """Return the structure of a model."""
    layout = _Layout(spec)
    if not layout.level and not layout.seen.all():
        g, j = np.argwhere(~layout.seen)[0]
        raise DataError(
            f"The group {layout.labels[g]!r} has no value of {layout.items[j]}, and a configural "
            "model shares nothing between groups. Drop the item, or choose another invariance."
        )
    for add in (
        layout.loadings,
        layout.factor_covariance,
        layout.noise,
        layout.means,
        layout.response,
    ):
        add()
    layout.name_variables()
    return layout.into
