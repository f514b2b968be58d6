import pytest

import bayesfa as bfa
from bayesfa.numerics import progress


@pytest.mark.parametrize(
    ("call", "title"),
    [(bfa.align, "Aligning"), (bfa.fit_indices, "Fit indices"), (bfa.reliability, "Reliability")],
)
def test_only_a_long_call_shows_progress(holzinger_draws, monkeypatch, capsys, call, title):
    fit = holzinger_draws.isel(draw=slice(10))
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    for patience in (1e9, 0.0):
        monkeypatch.setattr(progress, "PATIENCE", patience)
        call(fit)
        assert (title in capsys.readouterr().err) == (patience == 0)
