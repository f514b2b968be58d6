from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as sk

from bayesfa.comparison.folds import make_splits, same_tests
from bayesfa.data import Table
from bayesfa.data.labels import portable

# The input row at position 1 is empty.
KEPT = np.delete(np.arange(24), 1)
TABLE = Table(np.arange(2), np.zeros((23, 2)), rows=np.arange(100, 124), kept=KEPT)


def held_out(folds=None, groups=None, seed=0):
    return [KEPT[split.test].tolist() for split in make_splits(TABLE, folds, groups, seed)]


def test_random_folds_are_even_and_follow_the_seed():
    folds = held_out()
    assert sorted(np.concatenate(folds)) == KEPT.tolist()
    assert sorted(map(len, folds)) == [2] * 7 + [3] * 3
    assert folds == held_out() != held_out(seed=1)


def test_groups_stay_together():
    groups = np.repeat(list("abcdef"), [9, 5, 4, 3, 2, 1])
    members = [set(groups[fold]) for fold in held_out(3, groups)]
    assert sorted(name for names in members for name in names) == list("abcdef")
    assert sorted(map(len, held_out(3, groups))) == [7, 8, 8]
    assert len(held_out(groups=groups)) == 6


def test_labels_count_the_empty_rows_and_a_series_is_matched_by_name():
    labels = ["x", None, *"yyy", *"x" * 19]
    assert held_out(labels)[1] == [2, 3, 4]
    assert held_out(pd.Series(labels, TABLE.rows).iloc[::-1])[1] == [2, 3, 4]


def test_a_splitter_gives_time_order():
    splits = make_splits(TABLE, sk.TimeSeriesSplit(3).split(np.zeros(24)), None, 0)
    assert KEPT[splits[0].training(23)].tolist() == [0, 2, 3, 4, 5]
    assert KEPT[splits[0].test].tolist() == [6, 7, 8, 9, 10, 11]
    assert same_tests(splits, splits[::-1])
    assert not same_tests(splits, splits[1:])
    assert same_tests(splits, make_splits(TABLE, [([2, 3], range(6, 24))], None, 0))
    assert not same_tests(*(make_splits(TABLE, 3, None, seed) for seed in (0, 1)))


@pytest.mark.parametrize(
    "index",
    [
        pd.MultiIndex.from_product([list("abcd"), range(6)]),
        pd.date_range("2020-01-01", periods=24),
        pd.date_range("2020-01-01", periods=24, tz="Europe/Paris"),
        pd.period_range("2020-01", periods=24, freq="M"),
        pd.Index(pd.date_range("2020-01-01", periods=24).date),
        pd.Index([*range(23), "last"]),
        pd.Index(np.arange(24) // 2),
    ],
)
def test_a_series_follows_its_index_in_any_order(index):
    table = replace(TABLE, rows=portable(index))
    labels = pd.Series(np.arange(24) // 6, index)

    def tests(folds, groups=None):
        return [split.test.tolist() for split in make_splits(table, folds, groups, 0)]

    shuffled, plain = labels.sample(frac=1, random_state=0), labels.to_numpy()
    assert tests(shuffled) == tests(plain) == tests(pd.Series(plain))
    assert tests(2, shuffled) == tests(2, plain)
    assert tests([(shuffled < 2, shuffled == 2)]) == tests([(plain < 2, plain == 2)])


LABELS = np.repeat(list("dcba"), 6)


@pytest.mark.parametrize(
    ("splitter", "role"),
    [
        (sk.KFold(4, shuffle=True, random_state=0), None),
        (sk.TimeSeriesSplit(3, max_train_size=5, gap=1), None),
        (sk.LeaveOneOut(), None),
        (sk.PredefinedSplit(np.arange(24) % 3 - 1), None),
        (sk.GroupKFold(2), "groups"),
        (sk.LeaveOneGroupOut(), "groups"),
        (sk.StratifiedKFold(3), "y"),
    ],
)
def test_a_splitter_cuts_the_rows_as_it_does_in_scikit_learn(splitter, role):
    theirs = splitter.split(np.zeros(24), **({role: LABELS} if role else {}))
    theirs = [[sorted(set(rows) - {1}) for rows in pair] for pair in theirs]
    splits = make_splits(TABLE, splitter, LABELS if role else None, 0)
    ours = [[KEPT[s.training(23)].tolist(), KEPT[s.test].tolist()] for s in splits]
    assert ours == [pair for pair in theirs if pair[1]]


def test_strata_are_by_default_the_groups_of_the_model():
    table = replace(TABLE, group=(KEPT >= 12).astype(int))
    for split in make_splits(table, sk.StratifiedKFold(3), None, 0):
        assert table.group[split.test].sum() == 4
    for split in make_splits(table, sk.StratifiedGroupKFold(2), LABELS, 0):
        assert table.group[split.test].sum() == 6 and len(set(LABELS[KEPT[split.test]])) == 2


def test_any_object_that_splits_will_do_but_not_its_class():
    class Halves:
        def split(self, rows):
            yield range(len(rows) // 2), range(len(rows) // 2, len(rows))

    assert held_out(Halves()) == [list(range(12, 24))]
    with pytest.raises(TypeError, match=r"Halves\(\)"):
        held_out(Halves)


def test_splitters_that_shuffle_otherwise_give_other_folds():
    first, second = (
        make_splits(TABLE, sk.KFold(3, shuffle=True, random_state=seed), None, 0) for seed in (0, 1)
    )
    assert not same_tests(first, second)
    assert same_tests(*(make_splits(TABLE, f, None, 0) for f in (sk.KFold(4), LABELS)))


def test_a_series_may_name_more_rows_but_not_other_ones():
    longer = pd.Series(np.arange(40) % 3, range(90, 130))
    assert held_out(longer) == held_out(longer.loc[100:123].to_numpy())
    with pytest.raises(ValueError, match="to_numpy"):
        held_out(longer.iloc[:24])


@pytest.mark.parametrize(
    ("folds", "groups", "message"),
    [
        (1, None, "at least 2"),
        (2.5, None, "whole number"),
        (24, None, "there are 23"),
        ([0, 1], None, "24 rows"),
        ([0] * 24, None, "same label"),
        ([None, *range(23)], None, "row 100"),
        (list(range(24)), list(range(24)), "their number"),
        (None, "school", "24 rows"),
        ([([0, 2], [2, 3])], None, "both trains on and tests row 102"),
        ([([0], [3]), ([2], [3])], None, "row 103 again"),
        ([([0], [24])], None, "from 0 to 23"),
        ([([0], [1])], None, "none to test"),
        ([[0, 2, 3]], None, "a pair"),
        ("school", None, "whole number"),
        (sk.StratifiedKFold(2), None, "as groups="),
        (sk.GroupKFold(2), None, "groups"),
        (sk.GroupKFold(2), [None, *range(23)], "row 100"),
        (sk.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), None, "out once"),
    ],
)
def test_bad_folds_are_refused(folds, groups, message):
    with pytest.raises(ValueError, match=message):
        make_splits(TABLE, folds, groups, 0)
