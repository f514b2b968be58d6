"""Reading the settings of older formats. Each function takes one format to the next."""

from collections.abc import Callable
from typing import Any

Settings = dict[str, Any]


def _from_format_1(settings: Settings) -> Settings:
    """Name the parts, write down the priors that were constants, and sort the user's changes."""
    model, options = settings["model"], settings["options"]
    response = "StudentT" if options["likelihood"] == "student_t" else "Normal"
    parts = {
        "design": "OneGroup",
        "loadings": {"ibp": "Buffet", "confirmatory": "Pattern"}.get(model, "Free"),
        "noise": "Shared" if model == "ppca" else "PerItem",
        "factors": "Correlated"
        if options["correlated"] and options["n_factors"] > 1
        else "Orthogonal",
        "response": "Ordinal" if settings["data"]["categories"] else response,
    }
    priors = {
        "mean_sd": 3.0,
        "loading_prior": (2.0, 1.0),
        "column_prior": (1.5, 0.15),
        "noise_prior": (1.0, 1.0, 1e-8 if model == "ppca" else 1e-4),
        "lkj_eta": 1.0,
        "nu_prior": (2.0, 0.1),
        "threshold_sd": 2.0,
    }
    words = {"priors": "the prior of ", "added": "added ", "replaced": "replaced "}
    edits = {
        kind: [text.removeprefix(start) for text in settings["changes"] if text.startswith(start)]
        for kind, start in words.items()
    }
    # Format 1 does not say which of the replaced variables were fixed.
    edits |= {"fixed": edits["replaced"], "outcomes": []}
    return settings | {"parts": parts, "options": options | priors, "edits": edits}


MIGRATIONS: dict[int, Callable[[Settings], Settings]] = {1: _from_format_1}
