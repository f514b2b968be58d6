"""The threads that run chains.

The kernels release the interpreter lock. So a script needs no main guard, draws go straight into
their final arrays, and each chain's own generator makes the result independent of the cores.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from numba.core import event
from rich.console import Console
from rich.progress import Progress

# Below this many microseconds at a time, threads would spend their time waiting for the lock.
_WORTH_A_THREAD = 300.0
# Seconds of one wait. On Windows an interrupt is not seen until a wait ends.
_POLL = 0.1


class _CompilationNotice(event.Listener):
    """Explains the wait, when numba finds no cached kernel."""

    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith("bayesfa"):
            self.given = True
            print(
                "bayesfa is compiling the sampler for this kind of model. It happens once per "
                "installation, and takes up to half a minute.",
                file=sys.stderr,
            )

    def on_end(self, ended: event.Event) -> None:
        pass


@dataclass(eq=False)
class Workers:
    """A pool, a progress bar, and the signal that stops chains. By default, the caller's thread."""

    pool: ThreadPoolExecutor | None = None
    progress: Progress = field(default_factory=lambda: Progress(disable=True))
    stop: threading.Event = field(default_factory=threading.Event)

    def map(
        self, response_time: float, work: Callable[..., Any], *each: Iterable[Any]
    ) -> list[Any]:
        """Run jobs whose chains return to Python after each response of so many microseconds."""
        if self.pool is None or 0 < response_time < _WORTH_A_THREAD:
            return list(map(work, *each))
        jobs = [self.pool.submit(work, *args) for args in zip(*each, strict=True)]
        for job in jobs:
            while wait([job], _POLL).not_done:
                pass
            job.result()
        return [job.result() for job in jobs]


@contextmanager
def open_workers(cores: int, progressbar: bool) -> Iterator[Workers]:
    """Yield workers that stop within a moment when the caller is interrupted."""
    with ExitStack() as stack:
        stack.enter_context(event.install_listener("numba:compile", _CompilationNotice()))
        workers = Workers()
        if progressbar:
            workers.progress = stack.enter_context(Progress(console=Console(stderr=True)))
        if cores > 1:
            workers.pool = ThreadPoolExecutor(cores)
            stack.callback(workers.pool.shutdown, cancel_futures=True)
        stack.callback(workers.stop.set)
        yield workers
