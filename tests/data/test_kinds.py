"""Counts, their offsets and skewed items, as the builders read them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesfa as bfa
from bayesfa.core.saved import make_tree, store_table, whole_table_of
from bayesfa.data import prepare, prepare_new
from bayesfa.models.assembly import spec_of

AUTO = {"ordinal": "auto", "counts": "auto", "skewed": "auto"}
RNG = np.random.default_rng(0)
Z = 0.7 * RNG.normal(size=(300, 1)) + 0.7 * RNG.normal(size=(300, 8))
DEPTH = pd.Series(RNG.normal(0, 0.7, 300), np.arange(300) + 10, name="log_depth")
MEANS = np.linspace(-2, 5, 8)
READS = pd.DataFrame(RNG.poisson(np.exp(Z + MEANS + np.c_[DEPTH])), DEPTH.index).add_prefix("s")


def read(data=READS, **options):
    return spec_of(bfa.factor_analysis(data, 1, **({"counts": True} | options))).table


@pytest.mark.parametrize(
    ("values", "counts", "skewed"),
    [
        (READS, 8, 0),
        (np.exp(Z), 0, 8),
        (100 - np.exp(Z), 0, 8),
        (np.round(500 * np.exp(0.6 * Z)), 0, 8),
        (Z, 0, 0),
        (Z / np.sqrt(RNG.chisquare(5, (300, 1)) / 5), 0, 0),
        (np.clip(np.round(np.exp(Z + 0.5) - 1), 0, 10), 0, 0),
        (RNG.binomial(40, 1 / (1 + np.exp(-0.7 * Z - np.linspace(-1, 1, 8)))), 0, 0),
    ],
    ids=["reads", "log-normal", "left", "milliseconds", "normal", "t", "0 to 10", "test scores"],
)
def test_what_auto_takes(values, counts, skewed):
    table = prepare(values, **AUTO)
    assert (len(table.counts), len(table.skewed)) == (counts, skewed)


def test_only_the_buffet_looks_by_default():
    assert len(spec_of(bfa.ibp(READS)).table.counts) == 8
    assert not spec_of(bfa.factor_analysis(np.exp(Z), 1)).table.has_links
    assert not spec_of(bfa.ibp(np.exp(Z), likelihood="student_t")).table.has_links


def test_true_takes_what_the_others_leave():
    table = read(READS.assign(s0=READS.s0 > 0), ordinal=["s0"], skewed=["s7"])
    assert (list(table.categories), list(table.skewed), len(table.counts)) == ([0], [7], 6)


def test_the_constants_are_those_of_the_log_rates():
    centre, scale = read(offset=DEPTH).count_constants
    # The rarest item has standard errors of about 0.15.
    np.testing.assert_allclose(centre, MEANS + Z.mean(axis=0), atol=0.45)
    np.testing.assert_allclose(scale, Z.std(axis=0), atol=0.45)


def test_every_form_of_an_offset_reads_alike():
    cells = pd.DataFrame(dict.fromkeys(READS, DEPTH))
    for offset in (
        DEPTH[::-1],
        DEPTH.to_numpy(),
        DEPTH.tolist(),
        cells.iloc[::-1, ::-1],
        cells.values,
    ):
        np.testing.assert_array_equal(read(offset=offset).offset, cells)
    table = read(READS.join(DEPTH), offset="log_depth")
    assert (table.offset_column, table.n_items) == ("log_depth", 8)
    np.testing.assert_array_equal(table.repeated(np.full(300, 2)).offset[::2], cells)


def test_a_saved_table_keeps_its_kinds():
    table = read(READS.join(DEPTH), offset="log_depth", skewed=["s7"])
    groups, data = store_table(table)
    groups["posterior"] = groups["observed_data"].expand_dims(chain=1, draw=1)
    saved = whole_table_of(make_tree(groups, {"data": data, "options": {}, "parts": {}}))
    assert (saved.counts, saved.skewed) == (table.counts, table.skewed)
    np.testing.assert_array_equal(saved.offset, table.offset)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": READS - 1}, "Negative counts"),
        ({"data": READS / 3}, "not whole numbers"),
        ({"data": READS.assign(s2=READS.s2.mask(DEPTH > 1.3, 9999))}, "missing codes"),
        ({"offset": np.zeros(299)}, "299 values"),
        ({"offset": np.zeros((8, 300))}, "has the shape"),
        ({"offset": READS.iloc[:, 1:]}, "no column for the counts 's0'"),
        ({"offset": DEPTH.mask(DEPTH > 1.5)}, "missing or infinite"),
        ({"offset": DEPTH, "counts": False, "allow": True}, "no item is a count"),
        ({"offset": np.exp(DEPTH + 8)}, "np.log"),
        ({"offset": 2 * np.exp(DEPTH)}, "np.log"),
        ({"counts": ["s1"], "skewed": ["s1"]}, "two kinds"),
        ({"likelihood": "student_t"}, "not supported"),
        ({"data": bfa.Covariance(READS.cov(), 300)}, "Counts need the rows"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        read(**options)


def test_other_builders_give_their_reason():
    with pytest.raises(ValueError, match="ppca with counts"):
        bfa.ppca(READS, 1, counts=True)
    with pm.Model(), pytest.raises(ValueError, match="A block cannot"):
        bfa.factor_block(READS, 1, skewed=True)


def test_real_counts_pass_the_screening():
    bloom = READS.assign(s0=READS.s0.mask(DEPTH.max() == DEPTH, 640))
    shares = np.exp(Z + MEANS / 3)
    rarefied = np.random.default_rng(0).multinomial(2000, shares / shares.sum(1, keepdims=True))
    for values in (bloom, rarefied):
        assert len(prepare(values, counts=True).counts) == 8
    assert read(offset=DEPTH + 9).offset.min() > 0


WHOLE_DEPTH = np.round(3000 * np.exp(DEPTH))


@pytest.mark.parametrize(
    ("offset", "words"),
    [
        (np.log10(WHOLE_DEPTH), "is log10 of whole"),
        (np.log2(WHOLE_DEPTH), "is log2 of whole"),
        (-np.log(WHOLE_DEPTH), "is -log of whole"),
        (WHOLE_DEPTH / WHOLE_DEPTH.mean(), "size factors"),
        (np.exp(DEPTH - DEPTH.mean()), "size factors"),
        (np.minimum(WHOLE_DEPTH / 1000, 20), "in proportion to offset itself"),
    ],
)
def test_an_offset_that_is_not_the_natural_logarithm_is_refused(offset, words):
    with pytest.raises(bfa.DataError, match=words):
        read(offset=offset)


@pytest.mark.parametrize(
    "offset",
    [np.log(WHOLE_DEPTH), np.log(1 / np.tile([2, 4, 10], 100)), DEPTH.round(), 1e-16 * DEPTH],
)
def test_natural_logarithms_of_depths_and_of_fractions_pass(offset):
    np.testing.assert_array_equal(read(offset=offset).offset[:, 0], offset)


def test_a_logged_depth_passes_even_if_the_totals_hardly_follow_it():
    counts = np.random.default_rng(0).poisson(np.exp(3 + 0.3 * Z + 0.12 * np.c_[DEPTH]))
    assert read(pd.DataFrame(counts, DEPTH.index), offset=np.log(WHOLE_DEPTH)).offset.min() > 0


def test_the_offset_of_new_rows_is_a_natural_logarithm_too():
    with pytest.raises(bfa.DataError, match="log10"):
        prepare_new(READS[:1], read(offset=np.log(WHOLE_DEPTH)), offset=np.log10(WHOLE_DEPTH[:1]))


@pytest.mark.filterwarnings("error")
def test_new_skewed_values_may_be_extreme_but_not_in_other_units():
    amounts = pd.DataFrame(np.exp(Z))
    fitted = read(amounts[:40], counts=False, skewed=True)
    assert prepare_new(amounts[40:], fitted).n_obs == 260
    for factor in (0.01, 100):
        with pytest.warns(UserWarning, match="same units"):
            prepare_new(amounts[40:50] * factor, fitted)
