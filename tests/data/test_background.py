import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.core.saved import make_tree, store_table, table_of
from bayesfa.data import prepare_new
from bayesfa.models.builders.roles import Collected, ItemOptions, Roles, read_table

ITEMS = [f"x{j}" for j in range(1, 10)]
PUPILS = bfa.datasets.holzinger_swineford(background=True)
BY_SCHOOL = PUPILS[[*ITEMS, "school"]]


def intake(data, ordinal=False, missing_values=None, allow=(), **roles):
    got = read_table(
        data,
        "normal",
        ItemOptions(ordinal),
        Roles(**roles),
        Collected(),
        missing_values=missing_values,
        allow=allow,
    )
    return got["table"], got["design"]


def changed(column, value, rows=(3,), table=PUPILS):
    table = table.astype({column: object})
    table.loc[list(rows), column] = value
    return table.infer_objects()


def covariances(means=True):
    return {
        label: bfa.Covariance(rows.cov(), len(rows), means=rows.mean() if means else None)
        for label, rows in PUPILS[ITEMS].groupby(PUPILS["school"])
    }


EVERYTHING = {"group": "school", "covariates": ["age"], "adjust_for": ["sex"]}


def test_bundled_background_is_the_published_one(real_table):
    source = real_table("holzinger_swineford")
    assert list(bfa.datasets.holzinger_swineford()) == ITEMS
    np.testing.assert_allclose(PUPILS["age"], source["ageyr"] + source["agemo"] / 12)
    np.testing.assert_array_equal(PUPILS["sex"] == "female", source["sex"] == 2)
    np.testing.assert_array_equal(PUPILS["school"], source["school"])


def test_columns_are_coded_and_never_items():
    table, design = intake(PUPILS, **EVERYTHING, reference_group="Pasteur")
    assert table.items.tolist() == ITEMS
    assert (design.groups, design.reference) == (["Grant-White", "Pasteur"], 1)
    assert (design.regressors, design.n_covariates) == (["age", "sex[male]"], 1)
    np.testing.assert_array_equal(table.group, PUPILS["school"] == "Pasteur")
    np.testing.assert_allclose(table.regressors, np.c_[PUPILS["age"], PUPILS["sex"] == "male"])
    assert not intake(PUPILS[[*ITEMS, "sex"]], adjust_for="sex")[1].moves_factors


@pytest.mark.parametrize(
    "form",
    [
        lambda: (PUPILS[ITEMS], PUPILS["school"].sample(frac=1, random_state=0)),
        lambda: (BY_SCHOOL, PUPILS["school"]),
        lambda: (PUPILS[ITEMS].to_numpy(), PUPILS["school"].to_numpy()),
        lambda: (PUPILS[ITEMS], PUPILS["school"].tolist()),
        lambda: (BY_SCHOOL.set_index("school"), "school"),
        lambda: (BY_SCHOOL.to_dict("list"), ["school"]),
        lambda: (np.c_[PUPILS[ITEMS], PUPILS["school"] == "Pasteur"], 9),
        lambda: (PUPILS[ITEMS], PUPILS["school"] == "Pasteur"),
    ],
)
def test_every_way_to_give_the_group_agrees(form):
    data, group = form()
    table = intake(data, group=group)[0]
    np.testing.assert_array_equal(table.group, PUPILS["school"] == "Pasteur")
    np.testing.assert_array_equal(table.values, PUPILS[ITEMS])


def test_the_first_category_is_the_reference_and_numbers_sort_as_numbers():
    kind = pd.CategoricalDtype(["unused", "Pasteur", "Grant-White"])
    assert intake(BY_SCHOOL.astype({"school": kind}), group="school")[1].groups[0] == "Pasteur"
    assert intake(PUPILS[ITEMS], group=np.resize(["10", "9"], 301))[1].groups == ["9", "10"]


def test_slopes_follow_a_categorical_into_its_regressors():
    data = PUPILS[[*ITEMS, "age"]].assign(form=np.resize(list("abc"), 301))
    text = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; b ~ form"
    model = bfa.confirmatory(data, text, covariates=["age"])
    assert model.coords["slope"] == ("a ~ age", "b ~ age", "b ~ form[b]", "b ~ form[c]")


def test_a_row_without_items_needs_no_group():
    data = BY_SCHOOL.reindex(range(-1, 301))
    table = intake(data, group="school")[0]
    assert (len(table.rows), len(table.group)) == (302, 301)


def test_covariances_pool_to_the_moments_of_all_rows():
    given = covariances()
    given["Pasteur"] = bfa.Covariance(
        *((rows := PUPILS[PUPILS["school"] == "Pasteur"][ITEMS[::-1]]).cov(), len(rows)),
        means=rows.mean(),
    )
    table, design = intake(dict(reversed(given.items())))
    assert design.groups == ["Grant-White", "Pasteur"]
    assert [own.n_obs for own in table.group_moments] == [145, 156]
    np.testing.assert_allclose(table.moments.covariance, PUPILS[ITEMS].cov())
    np.testing.assert_allclose(table.moments.mean, PUPILS[ITEMS].mean())


CORRELATIONS = {label: bfa.Covariance(PUPILS[ITEMS].corr(), 100) for label in "ab"}
UNSEEN = BY_SCHOOL.assign(x1=PUPILS["x1"].where(PUPILS["school"] != "Pasteur"))
FEW = changed("school", "Third", range(7), BY_SCHOOL)
SCHOOL = {"group": "school"}


@pytest.mark.parametrize(
    ("data", "roles", "message"),
    [
        (changed("school", None), EVERYTHING, r"Gaps: 'school' \(1 row: 3\)"),
        (changed("school", " "), EVERYTHING, "Gaps: 'school'"),
        (changed("age", np.nan), EVERYTHING, "Gaps: 'age'"),
        (changed("age", -99), EVERYTHING, r"Likely missing codes: 'age' \(-99\)"),
        (changed("age", 999), EVERYTHING, "Likely missing codes: 'age'"),
        (changed("age", 77), EVERYTHING | {"missing_values": [77]}, "Declared missing codes"),
        (changed("age", "13,5"), EVERYTHING, "Numbers with commas: 'age'"),
        (changed("age", np.inf), EVERYTHING, "Infinite"),
        (changed("school", "pasteur "), EVERYTHING, "differ only by case or spaces"),
        (changed("sex", "Male"), EVERYTHING, "differ only by case or spaces"),
        (PUPILS.assign(age=3), EVERYTHING, "Constant columns: 'age'"),
        (PUPILS.assign(school="one"), EVERYTHING, "Only one value"),
        (PUPILS.assign(sex=[f"p{i}" for i in range(301)]), EVERYTHING, "Too many categories"),
        (PUPILS.assign(sex=(12 * PUPILS["age"])), EVERYTHING, r"'sex' \(follows from 'age'\)"),
        (PUPILS.assign(sex=PUPILS["school"]), EVERYTHING, r"follows from 'school'"),
        (PUPILS.assign(f=PUPILS["sex"] == "female"), EVERYTHING, "Items that repeat the group"),
        (PUPILS, EVERYTHING | {"adjust_for": ["sex", "age"]}, "'age' cannot have two roles"),
        (PUPILS, EVERYTHING | {"ordinal": ["age"]}, "'age' cannot have two roles"),
        (PUPILS, {"group": "School"}, "no such column"),
        (PUPILS, {"group": ["school", "sex"]}, "takes one column"),
        (PUPILS, {"covariates": [np.log(PUPILS["age"])]}, "differs from the table's column"),
        (PUPILS[ITEMS], {"group": PUPILS["school"][5:]}, "lacks the rows 0, 1, 2"),
        (PUPILS[ITEMS].to_numpy(), {"group": PUPILS["school"][::-1]}, "no row labels"),
        (PUPILS[ITEMS], {"group": np.zeros(5)}, "5 values"),
        (PUPILS[[*ITEMS, "age"]], {"group": "age"}, "belongs in covariates="),
        (FEW, SCHOOL, r"needs 10 rows.*Third \(7\)"),
        (UNSEEN, SCHOOL | {"invariance": "configural"}, "hardly answered"),
        (UNSEEN.fillna(3), SCHOOL, "constant within a group: 'x1'"),
        (UNSEEN.fillna(-99), SCHOOL, "Likely missing codes"),
        (BY_SCHOOL, SCHOOL | {"reference_group": "Paris"}, "must be one of 'Grant-White'"),
        (BY_SCHOOL, SCHOOL | {"invariance": "weak"}, "invariance must be one of"),
        (BY_SCHOOL, SCHOOL | {"free": {"intercepts": ["x3"]}}, "fixed level"),
        (BY_SCHOOL, SCHOOL | {"invariance": "scalar", "free": {"means": []}}, "key of free"),
        (PUPILS[ITEMS], {"invariance": "scalar"}, "need group="),
        (PUPILS[ITEMS], {"covariates": PUPILS["age"], "invariance": "metric"}, "needs group="),
        (covariances()["Pasteur"], SCHOOL, "a dict from each group"),
        (covariances(), {"covariates": ["age"]}, "has no rows"),
        (covariances(False), {"invariance": "scalar"}, "about the means"),
        (covariances() | {"Third": covariances(False)["Pasteur"]}, {}, "all groups or for none"),
        (CORRELATIONS, {}, "erases the differences"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, roles, message):
    with pytest.raises(ValueError, match=message):
        intake(data, **roles)


def test_the_remedy_for_twin_labels_works_when_pasted():
    table = changed("school", "pasteur ", table=BY_SCHOOL)
    with pytest.raises(bfa.DataError) as error:
        intake(table, **SCHOOL)
    table["school"] = eval(re.search(r"use (table.*\))\. Otherwise", str(error.value))[1])
    assert intake(table, **SCHOOL)[1].groups == ["Grant-White", "Pasteur"]


def test_what_a_level_allows_is_accepted():
    assert np.isnan(intake(UNSEEN, **SCHOOL)[0].values).sum() == 156
    assert len(intake(FEW, **SCHOOL, invariance="strict")[1].groups) == 3
    assert intake(changed("age", 99), **EVERYTHING, allow=["age"])[0].regressors.max() == 99
    design = intake(BY_SCHOOL, **SCHOOL, invariance="scalar", free={"intercepts": ["x7", "x3"]})[1]
    assert design.exempt == {"intercepts": [2, 6]}


@pytest.mark.parametrize("role", ["group", "adjust_for"])
def test_a_group_that_lies_far_away_is_not_taken_for_codes(role):
    data = PUPILS[ITEMS].assign(site=np.where(np.arange(301) % 20, "main", "far"))
    data.loc[data["site"] == "far", "x2"] += 80
    with pytest.raises(bfa.DataError, match="missing codes or typing errors"):
        intake(data[ITEMS])
    assert intake(data, **{role: "site"})[0].n_obs == 301
    data.loc[1, "x2"] = 4000
    with pytest.raises(bfa.DataError, match=r"'x2' \(4000"):
        intake(data, **{role: "site"})


@pytest.mark.parametrize(("data", "roles"), [(PUPILS, EVERYTHING), (covariances(), {})])
def test_the_table_survives_saving(data, roles, tmp_path):
    table, design = intake(data, **roles)
    groups, settings = store_table(table)
    groups["posterior"] = xr.Dataset(coords={"chain": [0], "draw": [0], "item": table.items})
    settings = {"data": settings, "options": vars(design), "parts": {"design": "Conditional"}}
    make_tree(groups, settings).to_netcdf(tmp_path / "fit.nc")
    again = table_of(xr.load_datatree(tmp_path / "fit.nc"))
    np.testing.assert_equal((again.group, again.regressors), (table.group, table.regressors))
    np.testing.assert_equal(*([vars(m) for m in t.group_moments or ()] for t in (again, table)))
    assert again.background.groups == ["Grant-White", "Pasteur"]


def test_new_rows_are_read_with_their_group_and_covariates():
    fitted = intake(PUPILS, **EVERYTHING)[0]
    for rows, at in ((PUPILS.iloc[::-7, ::-1], slice(None, None, -7)), (PUPILS.iloc[9], [9])):
        new = prepare_new(rows, fitted)
        np.testing.assert_array_equal(new.group, fitted.group[at])
        np.testing.assert_array_equal(new.regressors, fitted.regressors[at])
        np.testing.assert_array_equal(new.values, fitted.values[at])
    for rows, message in (
        (PUPILS[ITEMS], "new rows need too: 'school', 'age', 'sex'"),
        (changed("school", "Paris"), "'Paris'; fitted: 'Grant-White', 'Pasteur'"),
        (changed("age", np.nan), "Gaps: 'age'"),
        (changed("age", -99), "Missing codes: 'age'"),
    ):
        with pytest.raises(bfa.DataError, match=message):
            prepare_new(rows, fitted)
    with pytest.warns(UserWarning, match="far outside the fitted data in 'age'"):
        prepare_new(PUPILS.assign(age=12 * PUPILS["age"]), fitted)
