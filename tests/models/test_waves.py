"""`waves=`: against the same model in lavaan's syntax, and against known drift."""

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from bayesfa.models.identification import count_parameters
from bayesfa.models.nesting import is_nested
from tests.kinds import sampled

PATTERN = {f"f{t}": [f"q{j}t{t}" for j in range(1, 5)] for t in (1, 2, 3)}
WAVES = {"f": list(PATTERN)}
MEANS, SDS = np.array([0, 0.4, 0.8]), np.array([1, 1.1, 1.3])


def panel(n=600, drift=0.0, seed=0):
    """Return three waves of four items, of which the second drifts at the last wave."""
    rng = np.random.default_rng(seed)
    scores = MEANS + SDS * (0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, 3)))
    noise = 0.35 * rng.normal(size=(n, 1, 4)) + 0.55 * rng.normal(size=(n, 3, 4))
    values = 3 + scores[..., None] * [0.8, 0.7, 0.9, 0.6] + noise
    values[:, 2, 1] += drift
    table = pd.DataFrame(values.reshape(n, -1), columns=np.ravel(list(PATTERN.values())))
    return table.assign(site=np.arange(n) % 2)


def spec(table=None, pattern=PATTERN, **options):
    return spec_of(bfa.confirmatory(panel(80) if table is None else table, pattern, **options))


def test_the_keyword_is_the_text_that_one_would_write():
    text = ""
    for factor, items in PATTERN.items():
        text += f"{factor} =~ " + " + ".join(f"l{j}*{x}" for j, x in enumerate(items)) + "\n"
        text += "".join(f"{x} ~ i{j}*1\n" for j, x in enumerate(items))
    text += "f2 + f3 ~ NA*1\n"
    text += "".join(
        f"{a} ~~ {b} + {c}; {b} ~~ {c}\n" for a, b, c in zip(*PATTERN.values(), strict=True)
    )
    short, written = spec(waves=WAVES, invariance="scalar"), spec(pattern=text)
    assert count_parameters(short) == count_parameters(written)
    assert is_nested(short, written)


@pytest.mark.parametrize(
    ("options", "df"),
    [
        ({"invariance": "configural"}, 39),
        ({"invariance": "metric"}, 45),
        ({"invariance": "scalar"}, 51),
        ({"invariance": "strict"}, 59),
        ({"invariance": "scalar", "free": {"intercepts": ["q2t3"]}}, 50),
        ({"invariance": "scalar", "free": {"intercepts": ["q2t1", "q2t2", "q2t3"]}}, 49),
        ({"invariance": "metric", "free": {"loadings": ["q1t1"]}}, 44),
        ({"invariance": "scalar", "group": "site"}, 108),
    ],
)
def test_each_level_shares_what_it_does_for_groups(options, df):
    """Each further wave, or group, saves 3 loadings, then 3 intercepts and then 4 variances."""
    n_groups = 2 if "group" in options else 1
    assert n_groups * 78 - count_parameters(spec(waves=WAVES, **options)) == df


@pytest.mark.slow
def test_the_search_finds_drift_under_dropout():
    table = panel(drift=0.5)
    # Those who were high at the second wave stay away.
    table.loc[table[PATTERN["f2"]].mean(axis=1) > 3.9, PATTERN["f3"]] = np.nan
    fit = bfa.align(sampled(bfa.confirmatory(table, PATTERN, waves=WAVES), 300, tune=200, chains=2))
    found = bfa.departures(fit).query("probability > 0.5")
    assert found[["kind", "item", "other"]].to_numpy().tolist() == [["intercept", "q2t3", "f3"]]
    result = bfa.summary(fit)
    for estimates, truth in ((result.factor_mean, MEANS), (result.factor_sd, SDS)):
        assert np.all(np.abs(estimates["mean"] - truth) <= 3 * estimates["sd"])
    scores = bfa.factor_scores(fit, max_draws=20)["score"].mean("obs")
    np.testing.assert_allclose(scores, result.factor_mean["mean"], atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("over", ["waves", "groups"])
def test_sds_compare_when_every_loading_is_fixed(over):
    def line(factor, items):
        return f"{factor} =~ " + " + ".join(map("{}*{}".format, [0.8, 0.7, 0.9, 0.6], items)) + ";"

    table = panel(1500)
    if over == "waves":
        text = "".join(map(line, PATTERN, PATTERN.values()))
        model = bfa.confirmatory(table, text, waves=WAVES, invariance="scalar")
    else:
        waves = [
            table[own].set_axis(list("abcd"), axis=1).assign(t=f) for f, own in PATTERN.items()
        ]
        stacked = pd.concat(waves, ignore_index=True)
        model = bfa.confirmatory(stacked, line("f", "abcd"), group="t", invariance="scalar")
    posterior = bfa.align(sampled(model, 200, tune=100)).posterior.mean(["chain", "draw"])
    np.testing.assert_allclose(np.ravel(posterior["factor_sd"]), SDS, atol=0.07)
    np.testing.assert_allclose(np.ravel(posterior["factor_mean"]), MEANS, atol=0.07)


def test_a_category_that_one_wave_lacks_keeps_the_others_apart():
    table = panel(200).round().clip(2, 5)
    table["q1t3"] = table["q1t3"].clip(3, 5)
    read = spec(table, waves=WAVES, ordinal=True).table
    assert read.categories[8] == read.categories[0] == [2, 3, 4, 5]
    np.testing.assert_array_equal(read.values[:, 8], table["q1t3"] - 2)


@pytest.mark.parametrize(
    ("pattern", "waves", "words"),
    [
        (PATTERN, ["f1", "f2"], "must be a dict"),
        (PATTERN, {"f": ["f1"]}, "two or more"),
        (PATTERN, {"f": ["f1", "f4"]}, "the factors are f1, f2, f3"),
        (PATTERN, {"f": ["f1", "f2"], "g": ["f2", "f3"]}, "twice"),
        (PATTERN | {"f3": PATTERN["f3"][:3]}, WAVES, "f3 has 3"),
        (PATTERN | {"f3": PATTERN["f2"]}, WAVES, "columns of its own"),
    ],
)
def test_waves_that_do_not_match_are_refused(pattern, waves, words):
    with pytest.raises((TypeError, bfa.DataError), match=words):
        spec(pattern=pattern, waves=waves)
