"""From a table to the results for a paper, on Holzinger and Swineford's nine mental tests."""

import bayesfa as bfa

table = bfa.datasets.holzinger_swineford()

print("How many factors are there?")
counts = bfa.factor_count(bfa.sample(bfa.ibp(table), random_seed=1))
print(counts[counts >= 0.005].round(2).to_frame(), end="\n\n")
n_factors = int(counts.idxmax())

print("What do they measure?")
draws = bfa.sample(bfa.factor_analysis(table, n_factors), random_seed=1)
fit = bfa.align(draws, "oblimin")
print(bfa.summary(fit, sort=True), end="\n\n")

print("Does each test need its own noise variance?")
ppca = bfa.sample(bfa.ppca(table, n_factors), random_seed=1)
ranking = bfa.compare({"factor analysis": fit, "PPCA": ppca})
print(ranking[["elpd", "elpd_diff", "dse", "method"]].round(1), end="\n\n")

bfa.plot_loadings(fit, sort=True).savefig("quickstart_loadings.png", dpi=200)
print("Saved quickstart_loadings.png")
