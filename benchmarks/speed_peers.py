"""The calls of other software that speed.py measures."""

import subprocess

import numpy as np
import pandas as pd
from speed_bench import ess_of

R_SCRIPT = """
suppressMessages(library(%s))
x <- read.csv("table.csv", stringsAsFactors = TRUE)
time <- system.time(capture.output(fit <- %s))
%s
cat(time[["user.self"]] + time[["sys.self"]])
"""
GLMMTMB = """glmmTMB(
    count ~ 0 + taxon + offset(exposure) + rr(taxon + 0 | leaf, d = %d) + diag(taxon + 0 | leaf),
    x, family = poisson, control = glmmTMBControl(optCtrl = list(iter.max = 3000, eval.max = 3000))
)"""
GLMMTMB_ANSWER = """
parts <- VarCorr(fit)$cond
write(c(fit$fit$convergence, cov2cor(parts[[1]] + parts[[2]])), "answer.txt", 1)
"""


def in_r(library, table, call, afterwards=""):
    """Return the CPU seconds of a call on the table `x`, whose result is `fit`."""
    table.to_csv("table.csv", index=False)
    script = R_SCRIPT % (library, call, afterwards)
    return float(subprocess.check_output(["Rscript", "-e", script]))


def lavaan(bench, options=""):
    call = f"efa(x, nfactors = {bench.factors(5)}, rotation = 'oblimin'{options})"
    return {"cpu": in_r("lavaan", bench.bfi(), call)}


def mcmcpack(bench):
    # The default's share of burn-in, in a quarter of its length.
    k, draws = bench.factors(5), 100 if bench.tiny else 5000
    call = f"MCMCfactanal(as.matrix(x), {k}, burnin = {draws // 20}, mcmc = {draws}, seed = 1)"
    save = 'write.csv(as.matrix(fit), "draws.csv", row.names = FALSE)'
    cpu, sampled = in_r("MCMCpack", bench.bfi(), call, save), pd.read_csv("draws.csv")
    loadings = sampled.filter(like="Lambda").to_numpy().reshape(1, draws, -1, k)
    noise = sampled.filter(like="Psi").to_numpy()[None]
    variance = np.sum(loadings**2, axis=-1) + noise
    return ess_of(loadings / np.sqrt(variance)[..., None], noise / variance) | {"cpu": cpu}


def mofa(bench):
    from mofapy2.run.entry_point import entry_point

    k = bench.factors(10)
    table = bench.simulated(200, 2000, k)
    with bench.clock():
        model = entry_point()
        model.set_data_options()
        model.set_data_matrix([[table]], likelihoods=["gaussian"])
        model.set_model_options(factors=k)
        model.set_train_options(seed=1, quiet=True)
        model.build()
        model.run()
    return {}


def glmmtmb(bench, taxa):
    """Fit the same reduced-rank Poisson model, and compare the correlations of the log rates."""
    counts, offset = bench.oaks(taxa)
    cells = pd.DataFrame({"count": counts.stack(), "exposure": offset.stack()})
    cells = cells.rename_axis(["leaf", "taxon"]).reset_index()
    cells["leaf"] = "l" + cells["leaf"].astype(str)
    cpu = in_r("glmmTMB", cells, GLMMTMB % bench.factors(5), GLMMTMB_ANSWER)
    code, *corr = np.loadtxt("answer.txt")
    model = bench.bfa.factor_analysis(counts, bench.factors(5), counts=True, offset=offset)
    loadings = bench.sample(lambda: model)["posterior"]["loadings"].to_numpy()
    gaps = (loadings @ loadings.mT).mean(axis=(0, 1)) - np.reshape(corr, (counts.shape[1], -1))
    gap = np.sqrt(np.mean(gaps[np.triu_indices_from(gaps, 1)] ** 2))
    verdict = "not converged" if code else "converged"
    return {"cpu": cpu, "note": f"{verdict}; RMS gap from our correlations {gap:.3f}"}
