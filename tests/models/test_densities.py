"""Every kind of model has the log density that was recorded for it, up to a constant."""

import json

import numpy as np
import pytest

from tests.models.every_kind import KINDS, RECORD, log_densities

RECORDED = json.loads(RECORD.read_text())


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_log_density_is_the_recorded_one(kind):
    gaps = np.subtract(log_densities(KINDS[kind]()), RECORDED[kind])
    assert np.isfinite(gaps).all()
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-9 * np.abs(RECORDED[kind]).max())
