"""How a summary's tables and settings read on the page."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesfa.core.clusters import Clusters
from bayesfa.core.formats import Grid, listed
from bayesfa.core.saved import groups_of, whole_table_of
from bayesfa.core.table import Table
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.models.counting import least_eigenvalue
from bayesfa.report.summary_tables import SummaryTables
from bayesfa.robust.account import describe
from bayesfa.rotation.alignment import modal_count

DEFAULT_TABLES = (
    "factor_count",
    "factor_sizes",
    "loadings",
    "higher_loadings",
    "variance_explained",
    "view_variance",
    "factor_corr",
    "residual_pairs",
    "thresholds",
    "skew",
    "nu",
)
TABLES = (*DEFAULT_TABLES, "structure", "salience", "membership", "inclusion", "item_moments")
_EQUAL_NOISE = {
    None: "",
    "standardised": "; each scaled to unit variance, as in PCA of the correlations",
    "data": "; not rescaled, as in PCA of the covariances",
}
_PARAMETERS = {
    "oblimin": "gamma",
    "schmid_leiman": "gamma",
    "promax": "power",
    "geomin": "delta",
    "crawford_ferguson": "kappa",
}
# Counts and columns that are rarer than this are not printed.
_RARE = 0.005
_RARE_COLUMN = 0.1
# A longer list of items would bury the heading.
_NAMED_ITEMS = 50
_DEFAULT_APPLIED = "The draws were not aligned, so the default of align was applied."


def _counted(n: int, noun: str) -> str:
    return f"{n} {noun}{'' if n == 1 else 's'}"


def heading(aligned: AlignedFit, ci_prob: float, whole: Table | None = None) -> list[str]:
    """Say which model, data, sampler and rotation the numbers come from.

    `whole` is the table of all groups, if the numbers are not those of `aligned` alone.
    """
    traits, table = aligned.traits, whole or aligned.table
    count = "" if aligned.is_counted else f" with {_counted(aligned.k, 'factor')}"
    title = "Path model" if traits.observed and not aligned.k else traits.title + count
    lines = _model_and_data(aligned, title, table)
    if aligned.k:
        lines.append(f"Rotation: {_rotation_used(aligned)}.")
        lines += [_DEFAULT_APPLIED] * aligned.aligned_here
    if aligned.is_counted:
        lines += [f"Count: {_counting_rule(aligned, table)}."] if aligned.table.n_obs else []
        lines += _count_against_columns(aligned)
    return [*lines, _kind_of_estimates(aligned, ci_prob)]


def level_heading(levels: list[AlignedFit], ci_prob: float) -> list[str]:
    """Return the `heading` of both levels of a fit, or of one."""
    first, names = levels[0], [own.table.level for own in levels]
    counts = (f"{_counted(own.k, 'factor')} {own.table.level}" for own in levels)
    title = first.traits.title + (" at two levels" if len(levels) > 1 else " at one of two levels")
    title += f", with {' and '.join(counts)} clusters" * (not first.is_counted)
    lines = _model_and_data(first, title, whole_table_of(first.fit))
    for name, own in zip(names, levels, strict=True):
        if own.rotation.get("follows"):
            lines.append(f"Rotation {name} clusters: that within them, whose loadings they share.")
        elif own.k:
            lines.append(f"Rotation {name} clusters: {_rotation_used(own)}.")
        if own.is_counted:
            lines.append(f"Count {name} clusters: {_counting_rule(own, own.table)}.")
            lines += [f"At that level: {line}" for line in _count_against_columns(own)]
    lines += [_DEFAULT_APPLIED] * first.aligned_here
    lines.append("Each level is standardised by the items' SDs at that level.")
    return [*lines, _kind_of_estimates(first, ci_prob)]


def _model_and_data(aligned: AlignedFit, title: str, table: Table) -> list[str]:
    traits, sizes = aligned.traits, groups_of(aligned.fit)["posterior"].sizes
    model, sampler = ", ".join([title, *traits.remarks]), aligned.settings["sampling"]["sampler"]
    sampler = {"nuts": "NUTS", "gibbs": "Gibbs", "prior": "Direct draws"}.get(sampler, sampler)
    lines = [f"{model}. {sampler}: {_counted(sizes['chain'], 'chain')} of {sizes['draw']} draws."]
    if aligned.table.n_obs:
        parts = _clusters_used(table) if aligned.table.level else _groups_used(table)
        lines.append(f"Data: {_data_used(table)}{parts}.")
        kinds = _treatment(table, "normal" if aligned.draws.nu is None else "Student-t")
        lines.append(f"Items: {kinds}{_EQUAL_NOISE[traits.equal_noise]}.")
    return [*lines, *filter(None, [describe(aligned.fit)])]


def _kind_of_estimates(aligned: AlignedFit, ci_prob: float) -> str:
    law = "Prior" if aligned.traits.is_prior else "Posterior"
    return f"{law} means, with {100 * ci_prob:g}% equal-tailed intervals in brackets."


def _count_against_columns(aligned: AlignedFit) -> list[str]:
    """Reconcile a buffet's count and factors with its common columns, where they differ."""
    rotation, shown = aligned.rotation, aligned.k
    count, columns = modal_count(aligned.fit), rotation.get("sparse_columns", shown)
    if rotation["n_factors"] not in (None, count):
        rest = " The other factors are among the minor columns." * (rotation["n_factors"] < count)
        return [f"The most probable count is {count}, and n_factors={rotation['n_factors']}.{rest}"]
    what = "The tables show the counted factors; align(fit, 'sparse') gives the columns."
    if not rotation["name"]:
        what = "The tables show the columns; align(fit, 'oblimin') gives the counted factors."
    reasons = []
    if columns != count and not (rotation["name"] and columns == shown):
        reasons.append(
            f"The most probable count is {count}, and the sparse form has "
            f"{_counted(columns, 'common column')}. The count is of the dimensions that stand out "
            "from noise, and sparse columns can overlap, be weak, or come and go."
        )
    if rotation.get("general_column"):
        reasons.append(
            "A sparse column also holds what the factors share, so the columns' correlations are "
            "not those of the factors."
        )
    return [" ".join([*reasons, what])] if reasons else []


def _data_used(table: Table) -> str:
    items = _counted(table.n_items, "item")
    if table.values is None:
        return f"{items}; {'the covariance of ' if table.moments else ''}{table.n_obs} rows"
    used, cells = np.count_nonzero(~np.isnan(table.values)), len(table.rows) * table.n_items
    if used == cells:
        return f"{items}; all {table.n_obs} rows and {cells} cells used"
    rows = f"all {table.n_obs} rows"
    if empty := len(table.rows) - table.n_obs:
        rows = f"{table.n_obs} of {len(table.rows)} rows ({empty} wholly empty)"
    return f"{items}; {rows} and {used} of {cells} cells used ({cells - used} missing)"


def _groups_used(table: Table) -> str:
    labels = table.background.groups
    if len(labels) < 2:
        return "".join(f", of the group {label} alone" for label in labels)
    if table.group is None and table.group_moments is None:
        return ""
    sizes = [f"{label} ({table.of_group(g).n_obs})" for g, label in enumerate(labels)]
    return f"; by {table.background.group_column}: {listed(sizes, _NAMED_ITEMS)}"


def _clusters_used(table: Table) -> str:
    if table.scheme.cluster is None:
        return ""
    sizes, column = Clusters(table).sizes, table.scheme.columns["cluster"]
    spread = f"{sizes.min()} to " * bool(np.ptp(sizes))
    return f"; {len(sizes)} clusters of {column}, with {spread}{sizes.max()} rows each"


def _treatment(table: Table, law: str) -> str:
    """Say how each item was treated. The most common kind comes last, without its items."""
    offset = "without an offset" if table.offset is None else "with an offset"
    offset = f"with the offset {table.offset_column}" if table.offset_column else offset
    kinds = {
        f"counts (Poisson {offset}, on the scale of their log rates)": table.is_count,
        "skewed (normal after a learned transformation, and on its scale)": table.is_skewed,
        "ordinal (probit, on their latent scale)": table.is_ordinal,
    }
    kinds[f"continuous ({law} rows)"] = ~np.any(list(kinds.values()), axis=0)
    *fewer, most = sorted((k for k in kinds if kinds[k].any()), key=lambda k: kinds[k].sum())
    if not fewer:
        return f"all {most}"
    named = [f"{kind}: {listed(table.items[kinds[kind]].tolist(), _NAMED_ITEMS)}" for kind in fewer]
    return "; ".join([*named, f"{most}: the other {kinds[most].sum()}"])


def _counting_rule(aligned: AlignedFit, table: Table) -> str:
    n_counted = table.n_counted * aligned.traits.row_worth
    scale = " of the log rates" if table.is_count.all() else " of the normal responses"
    return (
        f"the dimensions{scale * table.has_links} whose eigenvalue is above "
        f"{least_eigenvalue(table.n_items, n_counted):.2g}, among the columns that more than "
        "two items share. Weaker factors are not ruled out"
    )


def _rotation_used(aligned: AlignedFit) -> str:
    rotation = aligned.rotation
    if aligned.k == 1:
        return "none is needed for one factor; signs matched"
    kind = "correlated" if rotation["oblique"] else "orthogonal"
    if rotation["name"] is None:
        matched = "order and signs" if aligned.is_sparse else "signs"
        return f"none, {matched} matched; {kind} factors"
    name = rotation["name"].replace("_", " ")
    if symbol := _PARAMETERS.get(rotation["name"]):
        name += f" ({symbol} {rotation['parameter']:.3g})"
    kaiser = "with" if rotation["normalize"] else "without"
    corrected = ", corrected for noise" if rotation.get("noise_corrected") else ""
    return f"{name}, {kaiser} Kaiser normalisation; {kind} factors{corrected}"


def intervals(frame: pd.DataFrame, digits: int, any_scale: bool) -> list[str]:
    """Format estimates. Those of `any_scale` get significant digits instead of decimals."""
    spec = f"z#.{digits + 1}g" if any_scale else f"z.{digits}f"
    values = frame[["mean", "lower", "upper"]].to_numpy()
    texts = [[format(value, spec).rstrip(".") for value in row] for row in values.tolist()]
    return [
        "{} [{}, {}]".format(*text) if row.any() else "0"
        for text, row in zip(texts, values, strict=True)
    ]


@dataclass(frozen=True)
class Layout:
    """Turns tables into text, with at most `max_rows` rows of each if that is given."""

    tables: SummaryTables
    max_rows: int | None

    def grid(self, name: str) -> Grid | None:
        """Return one of `TABLES`, or None if the fit has no such table."""
        if name not in TABLES:
            raise ValueError(f"There is no table {name!r}. Choose from {', '.join(TABLES)}.")
        frame = getattr(self.tables, "item_sd" if name == "item_moments" else name)
        if frame is None or (frame.empty and (name != "loadings" or self.tables.items.empty)):
            return None
        title, cells = self._content(name, frame)
        if self.max_rows is not None and len(cells) > self.max_rows:
            title += f" (first {self.max_rows} of {len(cells)} rows; the exports hold all)"
        return Grid(title, cells.iloc[: self.max_rows])

    def _content(self, name: str, frame: pd.DataFrame) -> tuple[str, pd.DataFrame]:
        tables, own = self.tables, self.tables.data_units
        units = "in the data's units" if own else "standardised"
        table = tables.aligned.table
        units += ", or those of log rates and transformed values" * (own and table.has_links)
        units = units if tables.has_noise else "in the model's own units"
        match name:
            case "loadings":
                hidden = f"; those under {tables.hide_below:g} hidden" if tables.hide_below else ""
                return f"Loadings ({units}{hidden})", self._loadings()
            case "structure":
                return f"Structure ({units})", self._wide(frame, tables.items, own)
            case "factor_corr":
                cells = self._wide(frame, tables.factors)
                below = np.tri(len(cells), k=-1, dtype=bool)
                return "Factor correlations", cells.where(below, "").iloc[1:, :-1]
            case "higher_loadings":
                cells = self._column(frame, "loading")["loading"].unstack()
                return "Second-order loadings (standardised)", cells.rename_axis(columns=None)
            case "variance_explained":
                return f"Variance explained ({units})", self._column(frame, "share")
            case "view_variance":
                views, factors = (frame.index.unique(level) for level in ("view", "factor"))
                cells = np.reshape(self._intervals(frame, False), (len(views), -1)).T
                return "Variance explained in each view (standardised)", pd.DataFrame(
                    cells, factors, views
                )
            case "thresholds":
                return "Thresholds", self._column(frame, "threshold")
            case "skew":
                parts = [self._column(frame.loc[name], name) for name in ("skew", "tail")]
                return "Learned transformations (0 and 0 is none)", pd.concat(parts, axis=1)
            case "nu":
                return "Student-t degrees of freedom", self._column(frame, "estimate")
            case "item_moments":
                both = {"mean": tables.item_mean, "SD": frame}
                parts = [self._column(t, label, True) for label, t in both.items() if t is not None]
                if table.has_links:
                    parts.append(tables.item_scale.to_frame())
                    return "Items (each on its own scale)", pd.concat(parts, axis=1)
                return "Items (in the data's units)", pd.concat(parts, axis=1)
            case "residual_pairs":
                cells = self._column(frame, "correlation")
                cells["probability"] = self._plain(frame["probability"])
                return "Residual correlations", cells.set_axis(
                    [f"{a}, {b}" for a, b in cells.index]
                )
            case "factor_count":
                last = np.flatnonzero(frame.max(axis=1) >= _RARE)[-1]
                return "Probability of each number of factors", self._plain(frame.iloc[: last + 1])
            case "factor_sizes":
                return "Columns of the buffet (the loadings show the common ones)", self._sizes(
                    frame
                )
        title = {
            "salience": f"Probability that |standardised loading| > {tables.salient:g}",
            "membership": "Probability that an item loads most on a factor",
            "inclusion": "Probability that a loading is not zero",
        }[name]
        return title, self._plain(frame)

    def _plain(self, numbers: pd.DataFrame | pd.Series) -> pd.DataFrame:
        return numbers.map(lambda value: f"{value:z.{self.tables.digits}f}")

    def _intervals(self, frame: pd.DataFrame, any_scale: bool) -> list[str]:
        return intervals(frame, self.tables.digits, any_scale)

    def _column(self, frame: pd.DataFrame, label: str, any_scale: bool = False) -> pd.DataFrame:
        return pd.DataFrame({label: self._intervals(frame, any_scale)}, frame.index)

    def _wide(self, frame: pd.DataFrame, rows: pd.Index, any_scale: bool = False) -> pd.DataFrame:
        cells = np.array(self._intervals(frame, any_scale), dtype=object)
        factors = self.tables.factors
        return pd.DataFrame(cells.reshape(len(rows), len(factors)), rows, factors)

    def _loadings(self) -> pd.DataFrame:
        tables, own = self.tables, self.tables.data_units
        cells = self._wide(tables.loadings, tables.items, own)
        if tables.hide_below:
            cells = cells.mask(tables.standardised_means.abs() < tables.hide_below, "")
        labels = ("common variance", "unique variance") if own else ("communality", "uniqueness")
        shares = zip((tables.communality, tables.uniqueness), labels, strict=True)
        beside = [self._column(t, label, own) for t, label in shares if t is not None]
        return pd.concat([cells, *beside], axis=1)

    def _sizes(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame[(frame["kind"] != "minor") | (frame["presence"] >= _RARE_COLUMN)]
        return pd.DataFrame(
            {
                "kind": frame["kind"],
                "P(common)": self._plain(frame["presence"]),
                f"items over {self.tables.salient:g}": frame["salient_items"].map("{:.1f}".format),
                "share of variance": self._plain(frame["variance_explained"]),
            }
        )
