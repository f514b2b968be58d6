from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference values, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    return SHARED
