"""Keeping BLAS on one thread, since the package runs its own."""

import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_blas = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit BLAS. The limit is the whole process's, so only the main thread may set it."""
    main = threading.current_thread() is threading.main_thread()
    return _blas().limit(limits=1) if main else nullcontext()
