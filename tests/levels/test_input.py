"""What a two-level model refuses, and what does not change it."""

import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from tests.levels.conftest import ITEMS, PLAIN, ROOMS

TEXT = "level: 1; f =~ q1 + q2 + q3; level: 2; g =~ q1 + q2 + q3 + size"
MEANS = PLAIN.groupby("room")["q1"].transform("median")
SLIP = ROOMS.assign(size=ROOMS["size"].mask(ROOMS.index == 0, 0.5))
CENTRED = PLAIN.assign(**PLAIN[ITEMS] - PLAIN.groupby("room").transform("mean"))


def explored(table=PLAIN, **options):
    return bfa.factor_analysis(table, 2, **{"cluster": "room", "between": 1} | options)


def partly(stored):
    """Return the table with a column of the clusters, which is `stored` so in every other row."""
    return PLAIN.assign(climate=MEANS.where(np.arange(len(PLAIN)) % 2 == 0, stored))


def test_single_precision_in_some_rows_is_no_variation():
    clean, mixed = (spec_of(explored(partly(x))).levels for x in (MEANS, MEANS.astype("float32")))
    assert mixed.level_of == clean.level_of
    np.testing.assert_allclose(mixed.scale, clean.scale, 1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bfa.factor_analysis(PLAIN[ITEMS], 2, between=1), "needs cluster="),
        (lambda: bfa.ibp(PLAIN[ITEMS], between=True), "needs cluster="),
        (lambda: bfa.confirmatory(ROOMS, TEXT), "needs cluster="),
        (lambda: explored(PLAIN[PLAIN["room"] < "r2"], between=2), "Too few clusters"),
        (lambda: explored(between=5), "at most 4"),
        (lambda: explored(PLAIN.assign(room=PLAIN.index)), "hardly any two"),
        (lambda: explored(CENTRED), "uncentred"),
        (lambda: explored(SLIP[[*PLAIN, "size"]]), "'size'.*varies within"),
        (lambda: explored(partly(MEANS.round(2))), "'climate'.*rounding"),
        (lambda: explored(partly(MEANS.round(2)), covariates="climate"), "'climate'.*rounding"),
        (lambda: bfa.confirmatory(SLIP, TEXT, cluster="room"), "'size'.*varies within"),
        (lambda: explored(weights=np.ones(len(PLAIN))), "weights= are not supported: "),
        (lambda: explored(likelihood="student_t"), "not supported: "),
        (lambda: explored(invariance="metric"), "between must equal"),
        (lambda: bfa.confirmatory(ROOMS, "level: 1; f =~ q1 + q2", cluster="room"), "has two"),
    ],
)
def test_the_cause_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_the_order_of_the_rows_changes_nothing():
    first, second = (spec_of(explored(own)).levels for own in (PLAIN, PLAIN.sort_values("room")))
    np.testing.assert_allclose(first.scale, second.scale)
    assert first.n_units == second.n_units == [len(PLAIN) - 60, 60]


def test_an_item_lies_at_the_levels_at_which_it_varies():
    table = ROOMS[[*PLAIN, "size"]].assign(q8=CENTRED["q8"])
    levels = spec_of(explored(table)).levels
    assert (levels.component_at[:, -3:] >= 0).tolist() == [[True, True, False], [True, False, True]]
