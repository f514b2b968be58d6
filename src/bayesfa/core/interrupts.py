"""Ctrl-C during compiled code."""

from collections.abc import Callable
from functools import wraps


def interruptible[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Let Ctrl-C leave `function` as a KeyboardInterrupt.

    numba runs Python code to return a kernel's arrays. A waiting interrupt is raised in there,
    and for a tuple of arrays it comes out as the cause of a SystemError.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except SystemError as error:
            cause = error.__cause__
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            raise

    return call
