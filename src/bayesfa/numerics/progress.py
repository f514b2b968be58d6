"""A progress bar that appears only once a call has become long."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec

from rich.console import Console
from rich.progress import Progress

# Seconds that pass without a bar.
PATIENCE = 2.0


class _Bar:
    """Follows the passes that a call makes over its draws or replicates."""

    def __init__(self, title: str) -> None:
        self.title, self.passes, self.began = title, 0, time.monotonic()
        # A notebook can show a bar only through ipywidgets, and would warn without them.
        console = Console(stderr=True, force_jupyter=None if find_spec("ipywidgets") else False)
        self.progress = Progress(console=console, transient=True)
        self.task, self.in_use, self.shown = self.progress.add_task(title), False, False

    def follow[T](self, steps: Sequence[T]) -> Iterator[T]:
        self.passes, self.in_use = self.passes + 1, True
        description = f"{self.title}, pass {self.passes}"
        try:
            for done, step in enumerate(steps):
                if not self.shown and time.monotonic() - self.began >= PATIENCE:
                    self.shown = True
                    self.progress.start()
                self.progress.update(
                    self.task, description=description, completed=done, total=len(steps)
                )
                yield step
        finally:
            self.in_use = False


# Each thread has its own, so that the loops far below a call need no argument for it.
_bar: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def showing_progress(title: str) -> Iterator[None]:
    """Show the `watched` loops inside, unless a caller's bar does. It can decorate a function."""
    if _bar.get() is not None:
        yield
        return
    bar = _Bar(title)
    token = _bar.set(bar)
    try:
        yield
    finally:
        _bar.reset(token)
        if bar.shown:
            bar.progress.stop()


def watched[T](steps: Sequence[T]) -> Iterator[T]:
    """Iterate, and move the bar if there is one and no outer loop is moving it."""
    bar = _bar.get()
    return iter(steps) if bar is None or bar.in_use else bar.follow(steps)
