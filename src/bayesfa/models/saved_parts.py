"""The parts as a fit saves them: their names, and one dict of all their fields."""

from dataclasses import fields

import xarray as xr

from bayesfa.core.migrations import Settings
from bayesfa.core.saved import settings_of
from bayesfa.models import parts
from bayesfa.models.parts import Parts

# What the saved ``options`` say where the parts have no such field.
_ABSENT = {
    "constraint": "none",
    "anchors": None,
    "grow": False,
    "concentration": (1.0, 1.0),
    "pattern": None,
    "cross_loadings": 0.0,
}


def builder_of(given: Parts) -> str:
    """Return the name of the function that builds such a model."""
    if given.noise.equal_noise:
        return "ppca"
    if isinstance(given.loadings, parts.Buffet):
        return "ibp"
    return "confirmatory" if given.pattern else "factor_analysis"


def as_settings(given: Parts) -> Settings:
    """Return the settings from which `parts_of` reads the parts again."""
    factors, options = given.factors, dict(_ABSENT)
    for part in given:
        options |= vars(part)
    options["correlated"] = bool(factors.links or factors.fixed_links or factors.higher)
    options["likelihood"] = "student_t" if isinstance(given.response, parts.StudentT) else "normal"
    names = {slot: type(part).__name__ for slot, part in given._asdict().items()}
    return {"model": builder_of(given), "parts": names, "options": options}


def parts_of(fit: xr.DataTree) -> Parts | None:
    """Return the parts of a fit's model, or None if it was built elsewhere.

    A field that the fit lacks has its default.
    """
    settings, chosen = settings_of(fit), {}
    for slot, name in (settings["parts"] or {}).items():
        kind, options = getattr(parts, name), settings["options"]
        chosen[slot] = kind(**{f.name: options[f.name] for f in fields(kind) if f.name in options})
    return Parts(**chosen) if chosen else None


def design_of(fit: xr.DataTree) -> parts.Design:
    """Return the groups and regressors of a fit's model. One that was built elsewhere has none."""
    given = parts_of(fit)
    return parts.Design() if given is None else given.design
