"""Running many fits through joblib."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from rich.console import Console
from rich.progress import track

from bayesfa.core.options import whole_number
from bayesfa.numerics.blas import one_blas_thread
from bayesfa.sampling.reweighted import Reweighted

# Fewer draws leave the Pareto fit too short a tail.
MIN_DRAWS = 40


@dataclass(frozen=True)
class Effort:
    """How far to go for an estimate, and how to run its independent jobs.

    They run on threads, unless `joblib.parallel_config` names a backend. The kernels release the
    GIL, and threads need no main guard and copy no data.
    """

    cores: int | None
    progressbar: bool
    seed: int = 0
    refit_draws: int | None = None
    max_refits: int = 0
    max_draws: int | None = None
    # The user's changed model, if it is at hand.
    changed: Reweighted | None = None

    def __post_init__(self) -> None:
        whole_number(self.max_refits, "max_refits", 0)
        for name, least in {"cores": 1, "refit_draws": 4, "max_draws": MIN_DRAWS}.items():
            if getattr(self, name) is not None:
                whole_number(getattr(self, name), name, least)

    def run(self, title: str, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Any]:
        """Return the result of each call, in order."""
        if len(calls) < 2:
            return [function(*call) for call in calls]
        # Asked with prefer="threads", joblib answers 1 where the user has set nothing.
        backend, configured = get_active_backend()
        # Some backends, such as multiprocessing, hand over nothing until all jobs are done.
        shows_progress = self.progressbar and backend.supports_return_generator
        with one_blas_thread():
            parallel = Parallel(
                self.cores or configured or -1,
                prefer="threads",
                return_as="generator" if shows_progress else "list",
                # Arrays that joblib maps from disk are read-only, which the kernels do not take.
                max_nbytes=None,
            )
            results = parallel(delayed(function)(*call) for call in calls)
            if shows_progress:
                results = track(results, title, len(calls), console=Console(stderr=True))
            return list(results)
