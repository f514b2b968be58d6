"""The package's exception and warning."""


class DataError(ValueError):
    """The data would give a wrong answer. The message names the columns and the remedy."""


class ConvergenceWarning(UserWarning):
    """The draws, or an estimate, should not be trusted yet. The message gives the remedy."""
