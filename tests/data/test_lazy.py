import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesfa.core.errors import DataError
from bayesfa.data import prepare

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(scope="module")
def tall():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(60_000, 4)) + rng.normal(size=(60_000, 1))).add_prefix("v")


def test_a_small_variance_around_a_large_mean_keeps_its_digits(tall):
    shifted = tall.to_numpy() + 1e9
    moments = prepare(da.from_array(shifted, chunks=(3000, 3))).moments
    assert moments.n_obs == 60_000
    assert_allclose(moments.covariance, np.cov(shifted - 1e9, rowvar=False), rtol=1e-7)
    assert_allclose(moments.mean - 1e9, tall.mean(), atol=1e-6)


def test_a_frame_with_empty_partitions_on_a_cluster(tall):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    options |= {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        table = prepare(dd.from_pandas(tall, npartitions=10).query("index >= 20000"))
    assert (list(table.items), table.n_obs) == (list(tall), 40_000)
    assert_allclose(table.moments.covariance, tall[20_000:].cov())


def test_faults_in_a_single_late_row_are_found(tall):
    frame = tall.assign(id=tall.index, word="a", same=2.0, total=tall.v2 + tall.v3)
    frame.iloc[-1, :2] = -99, np.nan
    with pytest.raises(DataError) as error:
        prepare(dd.from_pandas(frame, npartitions=4))
    for text in ("'v0' (-99", "Gaps: 'v1'", "dropna", "'id'", "'word'", "'same'", "'total'"):
        assert text in str(error.value)


def test_ratings_and_rare_events_pass(tall):
    frame = tall.round().clip(-2, 2).assign(rare=tall.index == 59_999)
    assert_allclose(prepare(dd.from_pandas(frame, npartitions=4)).moments.covariance, frame.cov())


def test_a_wide_array_is_to_be_loaded(tall):
    with pytest.raises(DataError, match="compute"):
        prepare(da.from_array(tall.to_numpy().T))
