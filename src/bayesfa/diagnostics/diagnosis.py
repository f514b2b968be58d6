"""What `diagnose` returns, and how it prints."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesfa.core.formats import Grid, Report, as_html, as_text


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """The verdict on a fit. Print it to read it.

    Attributes
    ----------
    problems : list of str
        Reasons not to trust the fit, each with its remedy.
    notes : list of str
        What to know when reporting it. Notes do not change the verdict.
    mixing : pandas.DataFrame
        Bulk ESS and rank R-hat of the slowest quantities, and the limits that apply to each.
    divergences : int
        Divergent NUTS transitions.
    congruence : pandas.Series
        Each factor's mean Tucker coefficient with the reference of the alignment.
    ambiguous : float
        Share of the draws whose factors could be matched in another way.
    heywood : list
        Items whose uniqueness only the prior holds above zero.
    undetermined : list
        Factors whose sign the draws do not determine. They have not been found.
    """

    problems: list[str]
    notes: list[str]
    mixing: pd.DataFrame
    divergences: int
    congruence: pd.Series
    ambiguous: float
    heywood: list[Any]
    undetermined: list[str]

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def verdict(self) -> list[str]:
        """Return the verdict, the problems and the notes as paragraphs."""
        figures = f"smallest ESS {self.mixing['ess'].min():.0f}"
        if self.mixing["r_hat"].notna().any():
            figures += f", largest R-hat {self.mixing['r_hat'].max():.3f}"
        verdict = "ok" if self.ok else "NOT OK, resolve the problems before you report this fit"
        return [
            f"Diagnosis: {verdict} (among the slowest quantities: {figures}).",
            *(f"Problem: {problem}" for problem in self.problems),
            *(f"Note: {note}" for note in self.notes),
        ]

    def _report(self) -> Report:
        worst = self.mixing.sort_values(["ok", "ess"]).head(5)
        cells = pd.DataFrame(
            {"ESS": worst["ess"].map("{:.0f}".format), "R-hat": worst["r_hat"].map("{:.3f}".format)}
        )
        report: Report = [*self.verdict(), Grid("Slowest quantities", cells)]
        if len(self.congruence):
            report.append(
                f"Alignment: lowest mean congruence {self.congruence.min():.3f} "
                f"({self.congruence.idxmin()}); {self.ambiguous:.1%} of the draws are ambiguous."
            )
        return report

    def __repr__(self) -> str:
        return as_text(self._report())

    def _repr_html_(self) -> str:
        return as_html(self._report())
