import _thread
import threading
import time

import pytest

import bayesfa as bfa
from bayesfa.core.interrupts import interruptible
from tests.kinds import data_of, fit_of


@pytest.mark.parametrize("delay", [0.05, 0.11, 0.17])
def test_ctrl_c_while_scoring_ordinal_rows(delay, ctrl_c):
    fit, rows = bfa.align(fit_of("mixed")), data_of("mixed")
    bfa.factor_scores(fit, rows.head(2), max_draws=2)
    timer = threading.Timer(delay, _thread.interrupt_main)
    deadline = time.monotonic() + 30
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        while time.monotonic() < deadline:
            bfa.factor_scores(fit, rows)


@pytest.mark.parametrize(
    ("cause", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (ValueError(), SystemError)]
)
def test_only_an_interrupt_is_unwrapped(cause, raised):
    @interruptible
    def kernel():
        raise SystemError from cause

    with pytest.raises(raised):
        kernel()
