"""The columns of clusters, strata, weights and time, as users have them."""

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.data.background import prepare_with_background

ROW = np.arange(120)
TABLE = bfa.simulate([0.7] * 4, 120, random_seed=0)
DAYS = pd.date_range("2020", periods=120)


def scheme_of(table=TABLE, group=None, allow=(), missing_values=None, **collected):
    options = {"group": group, "allow": allow, "missing_values": missing_values}
    return prepare_with_background(table, collected=collected, **options).scheme


def spoilt(values, cell):
    return pd.Series([cell, *values[1:]], name="z", dtype=object)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[
            ({key: spoilt(ROW // 4 + 1, gap)}, "Gaps: 'z'")
            for key in ("cluster", "strata", "weights", "time")
            for gap in (None, " ", "NA")
        ],
        *[
            ({key: spoilt(ROW // 4 + 1, -9)}, "Negative values")
            for key in ("cluster", "strata", "weights", "time")
        ],
        ({"weights": spoilt(ROW + 1, -9), "allow": ["z"]}, "cannot be below zero"),
        ({"weights": spoilt(ROW + 1, 999), "missing_values": [999]}, "Gaps: 'z'"),
        ({"weights": spoilt(ROW + 1, "heavy")}, "Weights must be numbers"),
        ({"weights": spoilt(ROW + 1, np.inf)}, "Infinite"),
        ({"weights": 0 * ROW}, "all zero"),
        ({"weights": spoilt(ROW + 1, 1e9)}, "so uneven that they count as 1.0"),
        ({"cluster": ROW % 9}, "Too few clusters.* has 9, and needs 10"),
        ({"cluster": ROW // 10, "group": ROW < 30}, "the group True has 3"),
        ({"cluster": spoilt([f"school {i // 4}" for i in ROW], "School 0")}, "differ only by case"),
        ({"cluster": ROW // 4, "strata": ROW < 4}, "only one cluster"),
        ({"strata": ROW < 1}, "only one row"),
        ({"cluster": ROW % 12, "strata": ROW // 60}, "lie in several strata"),
        ({"time": ROW % 3}, "Too few times"),
        ({"time": DAYS.strftime("%d/%m/%Y")}, "order is not clear"),
        ({"time": ROW, "strata": ROW % 2}, "form one series"),
        ({"cluster": "school"}, "school"),
        ({"cluster": ROW[:50]}, "has 50 values"),
        ({"table": TABLE.set_axis(DAYS.where(ROW > 0))}, "time=False"),
        ({"table": bfa.Covariance(TABLE.cov(), 120), "weights": "w"}, "needs the rows in memory"),
    ],
)
def test_what_cannot_describe_a_design_is_refused_with_its_cause(options, message):
    with pytest.raises(bfa.DataError, match=message):
        scheme_of(**options)


@pytest.mark.parametrize(
    "labels",
    [
        ROW // 4 * 1.0,
        [str(i // 4) if i % 2 else i // 4 for i in ROW],
        pd.Categorical([f"school {i // 4:02}" for i in ROW]),
        [str(10**18 + i // 4) for i in ROW],
        DAYS[ROW // 4],
    ],
)
def test_clusters_are_the_same_however_they_are_typed(labels):
    table = TABLE.assign(school=labels)
    found = scheme_of(table, cluster="school", missing_values=[9]).cluster
    np.testing.assert_array_equal(pd.factorize(found)[0], ROW // 4)


@pytest.mark.parametrize(
    "times",
    [ROW / 12, DAYS, DAYS.astype(str), DAYS.to_period("D"), DAYS.tz_localize("UTC"), DAYS.date],
)
def test_times_give_their_order(times):
    np.testing.assert_array_equal(
        scheme_of(TABLE.assign(t=times)[::-1], time="t").period, ROW[::-1]
    )


def test_a_series_is_matched_by_its_index_and_empty_rows_are_left_out():
    table = TABLE.copy()
    table.iloc[0] = np.nan
    weights = pd.Series(np.append(np.nan, ROW[1:]))[::-1]
    np.testing.assert_allclose(scheme_of(table, weights=weights).weight, ROW[1:] / 119)


def test_a_column_of_the_design_may_be_a_covariate_but_no_item():
    table = TABLE.assign(day=np.sqrt(ROW))
    assert bfa.factor_analysis(table, 1, time="day", covariates=["day"]).coords["item"] == tuple(
        TABLE
    )
    with pytest.raises(bfa.DataError, match="two roles"):
        bfa.confirmatory(table, "f =~ x1 + x2 + x3 + day", time="day")
