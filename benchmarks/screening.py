"""How often screening refuses a clean table, how often it misses a fault, and how long it takes.

Usage: python benchmarks/screening.py [--seed 1] [--clean 2000] [--faulty 500]
       python benchmarks/screening.py [--seed 1] [--count 1000] (--parts | --time) DATA_FOLDER

A fault counts if it moves a loading by more than 0.1, by a principal-axis estimate with the true
number of factors. It is handled if the table is refused, or if what `prepare` returns gives the
clean table's loadings within 0.05.
"""

import argparse
import ast
import re
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes
from scipy.special import ndtr

from bayesfa.core.errors import DataError
from bayesfa.data import prepare

SCALES = [
    ["Strongly disagree", "Disagree", "Neither", "Agree", "Strongly agree"],
    ["nie", "selten", "manchmal", "oft", "immer"],
    ["nada", "poco", "bastante", "mucho"],
]


def latent(rng):
    """Return normal items of 1 to 3 correlated factors, a quarter of them reversed."""
    n = round(np.exp(rng.uniform(np.log(30), np.log(5000))))
    k = rng.integers(1, 4)
    p = k * rng.integers(4, 9) + 2 * (k == 1)
    factors = np.sqrt(0.7) * rng.normal(size=(n, k)) + np.sqrt(0.3) * rng.normal(size=(n, 1))
    loadings = rng.uniform(0.5, 0.85, p) * rng.choice([1, 1, 1, -1], p)
    noise = np.sqrt(1 - loadings**2) * rng.normal(size=(n, p))
    return factors[:, np.arange(p) % k] * loadings + noise, k


def cut(z, rng, cuts, levels=None):
    codes = np.searchsorted(cuts, z + rng.normal(0, 0.25, z.shape[1]))
    return codes + 1.0 if levels is None else np.array(levels, dtype=float)[codes]


def ratings(z, rng):
    return cut(z, rng, [-1.3, -0.5, 0.4, 1.2])


def measurements(z, rng):
    return ((z + rng.uniform(3, 15, z.shape[1])) * 10 ** rng.uniform(0, 2, z.shape[1])).round(1)


def words(codes, scale, order=None):
    frame = pd.DataFrame(np.array(scale, dtype=object)[codes.astype(int)])
    return frame.astype(pd.CategoricalDtype(order or scale, ordered=True))


def mixed(z, rng):
    table = ratings(z, rng)
    table[:, 0] = np.exp(10 + 0.8 * z[:, 0]).round()
    table[:, 1] = (18 + rng.gamma(3, 7, len(z))).round()
    table[:, 2] = z[:, 2] > 0.5
    table[:, 3] = rng.poisson(np.exp(z[:, 3]))
    return table


CLEAN = {
    "measurements": measurements,
    "ratings 1 to 5, with gaps": lambda z, r: np.where(
        r.random(z.shape) < 0.1, np.nan, ratings(z, r)
    ),
    "skewed ratings": lambda z, r: cut(z, r, [0.3, 0.9, 1.4, 1.9]),
    "ratings with response styles": lambda z, r: cut(
        z * r.lognormal(0, 0.6, (len(z), 1)), r, [-1.5, -0.9, -0.3, 0.3, 0.9, 1.5]
    ),
    "U-shaped ratings": lambda z, r: cut(z, r, [-0.3, -0.1, 0.1, 0.3]),
    "worded ratings": lambda z, r: words(ratings(z, r) - 1, SCALES[r.integers(2)]),
    "days per week": lambda z, r: cut(z, r, [-0.5, 0, 0.4, 0.8, 1.1, 1.3, 1.33], range(8)),
    "scoring scheme": lambda z, r: cut(z, r, [-0.5, 0.4, 1.2], [0, 1, 3, 9]),
    "scale from -1 to 7": lambda z, r: cut(
        z, r, [-2, -1.8, -1.5, -1, -0.3, 0.3, 0.9, 1.6], range(-1, 8)
    ),
    "floor": lambda z, r: np.where(z < r.uniform(-1, 0.3), 0, (20 + 8 * z).round()),
    "change scores": lambda z, r: (z * r.uniform(1, 5) + r.uniform(-2, 4)).round(),
    "yes or no": lambda z, r: cut(z, r, [0]),
    "rare symptoms": lambda z, r: cut(z, r, [1.4], [0, 1]),
    "skewed counts": lambda z, r: r.poisson(np.exp(r.uniform(-1, 2) + z)),
    "counts with extra zeros": lambda z, r: (
        r.poisson(np.exp(1 + 0.6 * z)) * (r.random(z.shape) > 0.15 * ndtr(-z) + 0.05)
    ),
    "heavy-tailed rows": lambda z, r: (z / np.sqrt(r.chisquare(3, (len(z), 1)) / 3)).round(3),
    "heavy-tailed cells": lambda z, r: (z / np.sqrt(r.chisquare(4, z.shape) / 4)).round(2),
    "log-normal concentrations": lambda z, r: np.exp(3 + z * r.uniform(0.4, 1.2)).round(1),
    "percentages": lambda z, r: np.clip(70 + 25 * z, 0, 100).round(),
    "ratings, income, age and counts": mixed,
}


def spoil(clean, cells, value):
    """Return a table with `value` in some cells, and the table with gaps there."""
    return np.where(cells, value, clean), np.where(cells, np.nan, clean)


def one_cell(z, rng):
    return np.arange(z.size).reshape(z.shape) == rng.integers(z.size)


def some_cells(z, rng, most=0.15):
    share = rng.choice([0, 0.3, 1])
    columns = (rng.random(z.shape[1]) < share) | one_cell(z[:1], rng)
    return (rng.random(z.shape) < rng.uniform(0.01, most)) & columns


def some_rows(z, rng):
    return (rng.permutation(len(z)) < max(3, rng.uniform(0, 0.04) * len(z)))[:, None]


def doubled_key(z, rng):
    clean = ratings(z, rng)
    return spoil(clean, one_cell(z, rng), 11 * clean)


def lost_decimal(z, rng):
    clean = measurements(z, rng)
    return spoil(clean, one_cell(z, rng), clean * rng.choice([10, 100]))


def summary_rows(z, rng):
    clean = pd.DataFrame([ratings, measurements][rng.integers(2)](z, rng))
    lines = [["sum"], ["sum", "mean"], ["mean", "sum"], ["count", "mean", "std"]][rng.integers(4)]
    return pd.concat([clean, clean.agg(lines).round(2)]), clean


def no_answer(z, rng):
    cells = (rng.random(z.shape) < rng.uniform(0, 0.05)) | some_rows(z, rng)
    return spoil(cut(z, rng, [0]), cells, 0)


def no_opinion(z, rng):
    scale = [*SCALES[rng.integers(2)], "?"]
    cells = some_cells(z, rng, 0.25)
    dirty = words(np.where(cells, 5, ratings(z, rng) - 1), scale)
    return dirty, dirty.mask(cells)


def alphabetical(z, rng):
    scale = SCALES[rng.integers(3)]
    codes = cut(z, rng, np.linspace(-1.2, 1.2, len(scale) - 1)) - 1
    return words(codes, scale, sorted(scale)), words(codes, scale)


def shuffled_numbers(z, rng):
    clean = ratings(z, rng)
    columns = one_cell(z[:1], rng) | (rng.random() < 0.5)
    order = rng.permutation(5)
    # A reversed scale is a choice, so the wrong order keeps the direction of the right one.
    order = order if order @ np.arange(-2, 3) >= 0 else 4 - order
    return np.where(columns, order[clean.astype(int) - 1] + 1, clean), clean


FAULTS = {
    "a key pressed twice": doubled_key,
    "a lost decimal point": lost_decimal,
    "a customary code": lambda z, r: spoil(
        ratings(z, r), some_cells(z, r), r.choice([-99, -9, -1, 8, 9, 99, 999])
    ),
    "a code on no list": lambda z, r: spoil(
        ratings(z, r), some_cells(z, r), r.choice([-10, 20, 95, 100, 555, 996])
    ),
    "a code among measurements": lambda z, r: spoil(
        measurements(z, r), some_cells(z, r), r.choice([0, -1, -999, 9999, 12345])
    ),
    "whole rows of a code": lambda z, r: spoil(
        ratings(z, r), some_rows(z, r), r.choice([0, 7, 9, 996])
    ),
    "summary rows": summary_rows,
    "0 among 1 and 2": no_answer,
    "no opinion on top": no_opinion,
    "alphabetical order": alphabetical,
    "numbers in a wrong order": shuffled_numbers,
}


def loadings(values, k):
    corr = pd.DataFrame(values).corr().fillna(0).to_numpy(copy=True)
    for _ in range(20):
        size, vectors = np.linalg.eigh(corr)
        found = vectors[:, -k:] * np.sqrt(np.maximum(size[-k:], 0))
        np.fill_diagonal(corr, np.minimum(np.sum(found**2, axis=1), 1))
    return found


def moved(table, clean, k):
    a, b = (loadings(numbers(values), k) for values in (table, clean))
    return np.abs(a @ orthogonal_procrustes(a, b)[0] - b).max()


def is_worded(table):
    return isinstance(table, pd.DataFrame) and table.dtypes.iloc[0] == "category"


def numbers(table):
    return table.apply(lambda c: c.cat.codes.where(c.notna())) if is_worded(table) else table


def screened(table, codes=None):
    """Return the table's numbers as a model would get them, or the refusal."""
    try:
        return prepare(table, ordinal=is_worded(table), missing_values=codes).values
    except DataError as error:
        return error


def clean_tables(seed, count):
    for i in range(count):
        rng, kind = np.random.default_rng([seed, 0, i]), list(CLEAN)[i % len(CLEAN)]
        table = pd.DataFrame(CLEAN[kind](latent(rng)[0], rng))
        yield kind, table.loc[:, table.nunique() > 1]


def faulty_tables(seed, count):
    for i in range(count):
        rng, kind = np.random.default_rng([seed, 1, i]), list(FAULTS)[i % len(FAULTS)]
        while True:
            z, k = latent(rng)
            dirty, clean = FAULTS[kind](z, rng)
            if moved(dirty, clean, k) > 0.1:
                yield kind, dirty, clean, k
                break


def report(title, results):
    print(f"{title}: {sum(bad for *_, bad in results)} of {len(results)}")
    for low, high in ((30, 99), (100, 499), (500, 10_000)):
        part = [bad for _, n, bad in results if low <= n <= high]
        print(f"  n from {low}: {sum(part)} of {len(part)}")
    for kind, count in Counter(kind for kind, _, bad in results if bad).most_common():
        print(f"  {kind}: {count}")


def surveys(folder):
    """Return the items of each real survey, and the true codes of those that have any."""
    trust, worded = pd.read_csv(folder / "ess_trust.csv"), pd.read_csv(folder / "saq.csv.gz")
    food = pd.read_csv(folder / "food_world_cup.csv", encoding="mac_roman")
    anxiety = pd.read_csv(folder / "tma.csv.gz")
    scale = pd.CategoricalDtype(SCALES[0], ordered=True)
    return {
        "bfi": (pd.read_csv(folder / "bfi.csv").iloc[:, :25], {}),
        "ess_survey": (pd.read_csv(folder / "ess_survey.csv").iloc[:, 3:], {}),
        "ess_trust": (trust, {item: [88 if item.startswith("trst") else 8] for item in trust}),
        "ess_welfare": (pd.read_csv(folder / "ess_welfare.csv"), {}),
        "food_world_cup": (food.filter(like="Please rate"), {}),
        "habits": (pd.read_csv(folder / "habits.csv"), {}),
        "saq": (worded.map(str.capitalize).astype(scale), {}),
        "schools": (pd.read_csv(folder / "schools.csv").drop(columns="school"), {}),
        "tma": (anxiety, {item: [0] for item in anxiety}),
    }


def measured(folder):
    """Return real tables that are no surveys. They have no codes."""
    tables = {"oaks": pd.read_csv(folder / "oaks.csv").iloc[:, 3:]}
    tables["holzinger_swineford"] = pd.read_csv(folder / "holzinger_swineford.csv").iloc[:, -9:]
    # Without one of its parts, the table of lipids is no composition.
    tables["nutrimouse_lipid"] = pd.read_csv(folder / "nutrimouse_lipid.csv").iloc[:, :-1]
    for name in ("nutrimouse_gene", "breast_cancer", "exchange_rates", "political_democracy"):
        tables[name] = pd.read_csv(folder / f"{name}.csv")
    return {name: (table, {}) for name, table in tables.items()}


def parts_of(tables, seed, count):
    """Yield 30 or more random rows of 3 or more random items, from each table in turn."""
    for i in range(count):
        rng, name = np.random.default_rng([seed, 2, i]), list(tables)[i % len(tables)]
        table, codes = tables[name]
        n = round(np.exp(rng.uniform(np.log(30), np.log(len(table)))))
        p = rng.integers(3, table.shape[1] + 1)
        part = table.sample(n, random_state=rng).sample(p, axis=1, random_state=rng)
        # No model can use an item without variance, so refusing it is no mistake.
        answers = part.mask(part.isin(codes))
        part = part.loc[:, (answers.nunique() > 1) & (answers.count() > 2)]
        yield name, part, {item: codes[item] for item in part if item in codes}


def suggested(table):
    """Return by column the codes that the refusal of a table says to declare."""
    remedy = re.search(r"with missing_values=(\{.+?\}|\[.+?\])", str(screened(table)))
    codes = ast.literal_eval(remedy[1]) if remedy else {}
    return codes if isinstance(codes, dict) else dict.fromkeys(table, codes)


def real_tables(folder, seed, count):
    tables = surveys(folder)
    for title, some, size in (
        ("surveys", tables, count),
        ("other tables", measured(folder), count // 4),
    ):
        refused = [
            (name, len(part), isinstance(screened(part, codes or None), DataError))
            for name, part, codes in parts_of(some, seed, size)
        ]
        report(f"Parts of real {title} refused", refused)
    coded = {name: (table, codes) for name, (table, codes) in tables.items() if codes}
    for name, (table, codes) in coded.items():
        print(f"{name}: the remedy is the codebook: {suggested(table) == codes}")
    missed, blanked = [], []
    for name, part, codes in parts_of(coded, seed, count // 4):
        remedy, clean = suggested(part), part.mask(part.isin(codes))
        if moved(part, clean, 1) > 0.1:
            missed.append((name, len(part), not remedy))
        if remedy:
            blanked.append((name, len(part), clean.isin(remedy).any(axis=None)))
    report("Parts with harmful undeclared codes that pass", missed)
    report("Remedies for undeclared codes that blank a real answer", blanked)


def timings(folder):
    rng = np.random.default_rng(0)
    tables = {"bfi": pd.read_csv(folder / "bfi.csv").iloc[:, :25]}
    for n, p in ((10_000, 20), (100_000, 20), (1_000_000, 20), (200, 2000), (200, 20_000)):
        z = 0.7 * rng.normal(size=(n, 1)) + 0.7 * rng.normal(size=(n, p))
        tables |= {f"{n} x {p} ratings": ratings(z, rng), f"{n} x {p} normal": z}
    for name, table in tables.items():
        start = time.process_time()
        prepare(table)
        print(f"{name}: {time.process_time() - start:.2f} CPU s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--seed", 1), ("--clean", 2000), ("--faulty", 500), ("--count", 1000)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--time", type=Path, help="the folder with bfi.csv; only measure time")
    parser.add_argument(
        "--parts", type=Path, help="the folder of real tables; screen parts of them"
    )
    args = parser.parse_args()
    if args.time:
        timings(args.time)
    elif args.parts:
        real_tables(args.parts, args.seed, args.count)
    else:
        refused = [
            (kind, len(table), isinstance(screened(table), DataError))
            for kind, table in clean_tables(args.seed, args.clean)
        ]
        report("Clean tables refused", refused)
        missed = []
        for kind, dirty, clean, k in faulty_tables(args.seed, args.faulty):
            got = screened(dirty)
            is_missed = not isinstance(got, DataError) and moved(got, clean, k) > 0.05
            missed.append((kind, len(dirty), is_missed))
        report("Faulty tables missed", missed)
