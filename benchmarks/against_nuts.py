"""The Gibbs sampler against NUTS, on small problems that use the kernels beyond the basic ones.

uv run benchmarks/against_nuts.py
"""

import sys
from pathlib import Path

import numpy as np

import bayesfa as bfa

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.sampling.test_against_nuts import largest_gap, sample

table = bfa.datasets.holzinger_swineford().iloc[:80, :6]
gapped = table.mask(np.random.default_rng(0).random(table.shape) < 0.15)
mixed = (table > table.median()).astype(int).assign(x1=table.x1, x4=table.x4.round().clip(2, 4))
pattern = {"visual": ["x1", "x2", "x3"], "textual": ["x4", "x5", "x6"]}
models = {
    "PPCA with gaps": bfa.ppca(gapped, 2),
    "confirmatory, Student-t": bfa.confirmatory(table, pattern, likelihood="student_t"),
    "binary, ordered and continuous items": bfa.factor_analysis(mixed, 1, ordinal=list(table)[1:]),
}
print("| model | largest gap in a mean or SD, in Monte Carlo errors |\n|---|---|")
for name, model in models.items():
    print(
        f"| {name} | {largest_gap(sample(model), sample(model, sampler='nuts')):.1f} |", flush=True
    )
