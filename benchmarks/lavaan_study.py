"""Random model texts, fitted here and by lavaan's cfa(). It needs R with lavaan and semTools.

    python benchmarks/lavaan_study.py --models 300

A text counts if lavaan converges to a proper and identified solution. It agrees if the df is
the same, the chi-square is within 5 + 2%, and every estimate is within `GAP` standard errors.
"""

import argparse
import json
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesfa as bfa

GAP = 1.0
LEVELS = ["configural", "metric", "scalar", "strict"]
SCRIPT = """
suppressMessages({library(semTools); library(jsonlite)})
folder <- commandArgs(TRUE)[1]
table <- read.csv(file.path(folder, "table.csv"))
fitted <- function(case) {
  group <- if (nzchar(case$level)) "site"
  text <- case$text
  if (length(case$equal)) text <- as.character(measEq.syntax(
    text, data = table, group = group, ID.fac = case$scale, group.equal = unlist(case$equal),
    longFacNames = if (case$long) list(f = c("f1", "f2")) else list(),
    long.equal = if (case$long) unlist(case$equal) else ""))
  steps <- match(case$level, c("configural", "metric", "scalar", "strict"), 1) - 1
  fit <- cfa(text, table, group = group,
             group.equal = c("loadings", "intercepts", "residuals")[seq_len(steps)])
  stopifnot(lavInspect(fit, "converged"), lavInspect(fit, "post.check"))
  slopes <- lavTech(fit, "delta")
  bound <- rbind(do.call(rbind, slopes), fit@Model@ceq.JAC)
  stopifnot(qr(bound)$rank == ncol(bound))
  rows <- parameterEstimates(fit, standardized = TRUE)
  stopifnot(!anyNA(rows$se), max(rows$se) < 2)
  rows$std_se <- standardizedSolution(fit, remove.eq = TRUE)$se
  rows <- rows[!rows$lhs %in% lavNames(fit, "ov.x"), ]
  list(text = text, df = fitMeasures(fit, "df")[[1]], chisq = fitMeasures(fit, "chisq")[[1]], rows = rows)
}
cases <- read_json(file.path(folder, "cases.json"))
each <- lapply(cases, function(case) tryCatch(suppressWarnings(fitted(case)), error = function(e) NULL))
write_json(each, file.path(folder, "answers.json"), auto_unbox = TRUE, digits = 6, null = "null")
"""


def population(rng, n=800):
    """Return four correlated factors of four items, two outcomes, a growth curve and covariates."""
    site = np.where(np.arange(n) % 2, "A", "B")
    age, income = rng.normal(40, 10, n), rng.normal(2, 1, n)
    common = 0.02 * (age - 40) + 0.2 * (income - 2) + 0.2 * (site == "A") + rng.normal(0, 0.6, n)
    factors = common[:, None] + rng.normal(0, 0.6, (n, 4))
    items = 3 + np.repeat(factors, 4, axis=1) * np.tile([1, 0.9, 1.1, 0.8], 4)
    table = pd.DataFrame(
        items + rng.normal(0, 0.7, (n, 16)), columns=[f"x{j + 1}" for j in range(16)]
    )
    first = 1 + 0.5 * factors[:, 0] + rng.normal(0, 0.7, n)
    second = 0.5 + 0.5 * first + 0.3 * factors[:, 1] + rng.normal(0, 0.7, n)
    level, slope = 5 + common + rng.normal(0, 0.7, n), rng.normal(0.4, 0.3, n)
    growth = {f"t{t + 1}": level + t * slope + rng.normal(0, 0.7, n) for t in range(4)}
    return table.assign(y1=first, y2=second, age=age, income=income, site=site, **growth)


class Writer:
    """Writes one random text."""

    # By kind of parameter, a value near the truth at which it may be fixed.
    VALUES = {"load": 0.9, "path": 0.4, "slope": 0.1, "var": 0.5, "cov": 0.05, "int": 3}  # noqa: RUF012

    def __init__(self, rng, has_groups):
        self.rng, self.has_groups, self.lines, self.labels = rng, has_groups, [], set()

    def maybe(self, probability):
        return self.rng.random() < probability

    def modifier(self, kind, probability=0.25):
        if not self.maybe(probability):
            return ""
        a, b = (f"{kind}{self.rng.integers(3)}" for _ in range(2))
        value, choices = self.VALUES[kind], [a, a, a]
        choices += [
            f"c({a}, {a})",
            f"c({a}, {b})",
            f"c({value}, NA)",
            f"c(NA, {value})",
        ] * self.has_groups
        choice = str(self.rng.choice([*choices, value]))
        self.labels |= {x for x in (a, b) if x in choice}
        return choice + "*"

    def factor(self, name, indicators):
        is_unit = len(indicators) > 1 and self.maybe(0.2)
        terms = [("NA*" if is_unit else "") + indicators[0]]
        terms += [self.modifier("load", 0.2) + item for item in indicators[1:]]
        self.lines += [f"{name} =~ {' + '.join(terms)}"] + [f"{name} ~~ 1*{name}"] * is_unit

    def measurement(self):
        factors, items = [f"f{c + 1}" for c in range(self.rng.choice([0, 2, 3, 3, 4]))], []
        for c, name in enumerate(factors):
            own = [f"x{4 * c + j + 1}" for j in range(self.rng.choice([1, 3, 3, 4, 4, 4]))]
            self.factor(name, own)
            items += own * (len(own) > 1)
            if len(own) == 1 and self.maybe(0.5):
                self.lines.append(f"{own[0]} ~~ 0.4*{own[0]}")
        if len(factors) > 2 and self.maybe(0.25):
            self.factor("g", factors[:3] + ["x16"] * (len(factors) == 3 and self.maybe(0.3)))
            factors = ["g", *factors[3:]]
        if not factors and self.maybe(0.5):
            self.lines += ["i =~ 1*t1 + 1*t2 + 1*t3 + 1*t4", "i + s ~ 1", "t1 + t2 + t3 + t4 ~ 0*1"]
            self.lines.append(f"s =~ 0*t1 + 1*t2 + {self.rng.choice(['2*', ''])}t3 + 3*t4")
            factors, items = ["i", "s"], ["t1", "t2", "t3", "t4"]
        return factors, items

    def text(self):
        factors, items = self.measurement()
        observed = [y for y in ("y1", "y2") if self.maybe(0.35) or not factors]
        covariates = [x for x in ("age", "income") if self.maybe(0.3 if factors else 0.8)]
        order = list(self.rng.permutation(factors + observed))
        for i, effect in enumerate(
            order + list(self.rng.choice(items, 1) if items and self.maybe(0.15) else ())
        ):
            terms = [
                self.modifier("path") + x for x in order[:i] if self.maybe(0.4) and effect in order
            ]
            terms += [
                self.modifier("slope", 0.2 * (x == "income")) + x
                for x in covariates
                if self.maybe(0.6)
            ]
            self.lines += [f"{effect} ~ {' + '.join(terms)}"] * bool(terms)
        for names in (items, order, items[:1] + order):
            for _ in range(2 * (len(names) > 1 and self.maybe(0.25))):
                a, b = self.rng.choice(names, 2, replace=False)
                if not any(f"{x} ~~" in line for line in self.lines for x in (a, b)):
                    self.lines.append(f"{a} ~~ {self.modifier('cov', 0.5)}{b}")
        for names in (items, order):
            for name in names if self.maybe(0.25) else ():
                if self.maybe(0.5) and not any(f"{name} ~~ " in line for line in self.lines):
                    self.lines.append(f"{name} ~~ {self.modifier('var', 0.8)}{name}")
        if "i" not in factors and self.maybe(0.25):
            self.lines += [f"{x} ~ {self.modifier('int', 0.9)}1" for x in items if self.maybe(0.4)]
            self.lines += [f"{f} ~ NA*1" for f in factors[1:] if self.maybe(0.4)]
        labels = sorted(x for x in self.labels if any(x in line for line in self.lines))
        if len(labels) > 1:
            a, b = self.rng.choice(labels, 2, replace=False)
            self.lines += [f"new := {a}*{b} + {a}/2"] * self.maybe(0.5)
            self.lines += [f"{a} == {self.rng.choice(['', '1.1*'])}{b}"] * (
                a[:3] == b[:3] and self.maybe(0.4)
            )
        return "\n".join(self.lines)


def random_case(rng):
    if rng.random() < 0.08:
        equal = ["loadings", "intercepts", "residuals", "lv.variances"][: rng.integers(1, 5)]
        case = {"text": "f1 =~ x1 + x2 + x3\nf2 =~ x5 + x6 + x7", "equal": equal}
        long = rng.random() < 0.5
        level = "configural" if not long or rng.random() < 0.5 else ""
        return case | {
            "level": level,
            "long": long,
            "scale": rng.choice(["std.lv", "UL", "effects"]),
        }
    level = rng.choice(LEVELS) if rng.random() < 0.4 else ""
    return {"text": Writer(rng, bool(level)).text(), "level": level}


def lavaan_answers(table, cases):
    with tempfile.TemporaryDirectory() as name:
        table.to_csv(Path(name, "table.csv"), index=False)
        Path(name, "cases.json").write_text(json.dumps(cases))
        subprocess.run(["Rscript", "-e", SCRIPT, name], check=True, capture_output=True)
        return json.loads(Path(name, "answers.json").read_text())


def largest_gap(fit, rows, units):
    """Return the largest distance from lavaan's estimates in its standard errors, and where."""
    result = bfa.summary(fit, units=units)
    gaps, names = [(0.0, "")], ("est", "se") if units == "data" else ("std.all", "std_se")
    for row in rows if result.parameters is not None else ():
        ours, right = result.parameters, row["rhs"] or "1"
        if row["op"] == ":=":
            ours, formulas = result.defined, [row["lhs"]]
        else:
            ours = ours.loc["BA"[row["group"] - 1]] if "group" in row else ours
            formulas = [f"{row['lhs']} {row['op'].removesuffix('1')} {right}"]
            formulas += [f"{right} ~~ {row['lhs']}"] * (row["op"] == "~~")
        for formula in set(formulas) & set(ours.index):
            miss = abs(ours.loc[formula, "mean"] - row[names[0]])
            gaps.append((miss / max(row[names[1]], 0.01), f"{formula} ({units})"))
    return max(gaps)


def difference(table, case, answer):
    """Return the fit's largest gap, and how it differs from lavaan's, if it does."""
    options = {"group": "site"} if case["level"] else {}
    model = bfa.confirmatory(table, answer["text"], invariance=case["level"] or "scalar", **options)
    with warnings.catch_warnings(record=True) as caught:
        fit = bfa.sample(model, chains=2, cores=1, robust=False, random_seed=1, progressbar=False)
    fit, indices = bfa.align(fit), bfa.fit_indices(fit)["mean"]
    gap, where = max(largest_gap(fit, answer["rows"], units) for units in ("data", "standardised"))
    faults = [f"df {indices['df']:g} for {answer['df']}"] * bool(indices["df"] != answer["df"])
    if not abs(indices["chi_square"] - answer["chisq"]) < 5 + 0.02 * answer["chisq"]:
        faults.append(f"chi-square {indices['chi_square']:.1f} for {answer['chisq']:.1f}")
    faults += [f"{where} is {gap:.1f} errors off"] * (not gap < GAP)
    return gap, faults + [str(warning.message)[:100] for warning in caught]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, valid = np.random.default_rng(args.seed), []
    table = population(rng)
    while len(valid) < args.models:
        cases = [random_case(rng) for _ in range(25)]
        valid += [pair for pair in zip(cases, lavaan_answers(table, cases), strict=True) if pair[1]]
    gaps, differ, unlike = [], 0, 0
    for i, (case, answer) in enumerate(valid[: args.models]):
        try:
            gap, faults = difference(table, case, answer)
            gaps.append(gap)
        except ValueError as error:
            faults = [f"refused: {error}"]
        unlike += any(fault.startswith(("df", "chi-square", "refused")) for fault in faults)
        if faults:
            differ += 1
            print(
                f"{i} {case['level']}: {'; '.join(answer['text'].splitlines())}",
                *faults,
                sep="\n    ",
                flush=True,
            )
    print(
        f"Of {args.models}, {args.models - unlike} have the df and the chi-square, and "
        f"{args.models - differ} agree in all. Largest gap of a model: median "
        f"{np.median(gaps):.2f} errors, 95th percentile {np.quantile(gaps, 0.95):.2f}."
    )


if __name__ == "__main__":
    main()
