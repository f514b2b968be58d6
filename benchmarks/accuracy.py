"""Default fits against other software's answers and known truths.

uv run benchmarks/accuracy.py --shared ../shared [part ...]
"""

import arviz as az
import numpy as np
from measure import QUIET, TRIADS, matched, run_parts
from sklearn.decomposition import FactorAnalysis

import bayesfa as bfa

HOLZINGER = bfa.datasets.holzinger_swineford()
INDICES = {"chi_square": "chisq", "rmsea": "rmsea", "cfi": "cfi", "tli": "tli"}


def mean(fit, name):
    return fit["posterior"][name].mean(("chain", "draw")).values


def convergence_of(model):
    fit = bfa.align(bfa.sample(model, **QUIET))
    ess = az.ess(fit, var_names=["loadings", "uniqueness"])
    found, smallest = bfa.diagnose(fit), min(v.min() for v in ess.values()).item()
    faults = " ".join(found.problems) + f" Heywood cases: {found.heywood}" * bool(found.heywood)
    return f"ok: {found.ok}, smallest ESS {smallest:.0f}. {faults}"


def lavaan(shared):
    bfi = shared.table("bfi")
    for name, table, k in [
        ("holzinger", HOLZINGER, 3),
        ("bfi_complete", bfi.dropna(), 5),
        ("bfi_missing", bfi, 5),
    ]:
        theirs = shared.reference(f"{name}_oblimin")
        fit = bfa.align(bfa.sample(bfa.factor_analysis(table, k), **QUIET), "oblimin")
        ours = matched(fit, theirs["loadings"])
        turn = np.round(np.linalg.lstsq(mean(fit, "loadings"), ours)[0])
        corr = np.abs(turn.T @ mean(fit, "factor_corr") @ turn - theirs["factor_corr"]).max()
        sd = fit["posterior"]["loadings"].std(("chain", "draw")).values @ np.abs(turn)
        yield (
            f"{name}, oblimin",
            f"loadings within {np.abs(ours - theirs['loadings']).max():.3f}, factor correlations within {corr:.3f}, median SD / SE {np.median(sd / theirs['loadings_se']):.2f}",
        )
        indices = bfa.fit_indices(fit)
        yield (
            "its chi-square, RMSEA, CFI and TLI (lavaan's)",
            ", ".join(
                f"{indices.loc[index, 'mean']:.3f} ({theirs['fit'][name]:.3f})"
                for index, name in INDICES.items()
            ),
        )
    theirs = shared.reference("holzinger_confirmatory")
    fit = bfa.align(bfa.sample(bfa.confirmatory(HOLZINGER, TRIADS), **QUIET))
    gaps = (
        mean(fit, "loadings").sum(axis=1) - theirs["loadings"],
        mean(fit, "factor_corr") - theirs["factor_corr"],
    )
    yield (
        "holzinger, confirmatory",
        "loadings within {:.3f}, factor correlations within {:.3f}".format(
            *(np.abs(g).max() for g in gaps)
        ),
    )
    elpd = [
        bfa.loo(bfa.sample(bfa.factor_analysis(HOLZINGER, k), **QUIET)).elpd for k in range(1, 5)
    ]
    yield "holzinger, LOO for 1 to 4 factors", ", ".join(f"{value:.1f}" for value in elpd)


def robust(shared):
    designs = {
        "bfi": {},
        "ess_survey": {"cluster": "psu", "weights": "weight"},
        "schools": {"cluster": "school"},
    }
    for name, design in designs.items():
        theirs = shared.reference("robust_models")[name]
        model = bfa.confirmatory(shared.table(name).dropna(), theirs["syntax"], **design)
        fit = bfa.align(bfa.sample(model, **QUIET))
        free = [entry for entry in theirs["parameters"] if entry["op"] == "=~"]
        draws = [fit["posterior"]["loadings"].sel(item=e["rhs"], factor=e["lhs"]) for e in free]
        ratios = np.std(draws, axis=(1, 2)) / [entry["std_se"] for entry in free]
        gaps = np.abs(np.mean(draws, axis=(1, 2))) - np.abs([entry["std"] for entry in free])
        yield (
            f"{name}, against MLR",
            f"loadings within {np.abs(gaps).max():.3f}, SD / SE {np.median(ratios):.2f} "
            f"({ratios.min():.2f} to {ratios.max():.2f})",
        )
        indices = bfa.fit_indices(fit)["mean"]
        names = {"chi_square": "chisq.scaled", "rmsea": "rmsea.robust", "cfi": "cfi.robust"}
        yield (
            "its chi-square, RMSEA and CFI (lavaan's)",
            ", ".join(f"{indices[a]:.4f} ({theirs['fit'][b]:.4f})" for a, b in names.items()),
        )


def classical(shared):
    bfi, psych = shared.table("bfi"), shared.reference("bfi_classical")
    with_gaps = shared.reference("bfi_missing_oblimin")
    found, axes = bfa.explore(bfi.dropna()), bfa.classical.principal_axis(bfi.dropna(), 5)
    ml, full = (bfa.classical.maximum_likelihood(x, 5, restarts=2) for x in (bfi.dropna(), bfi))
    partials = psych["velicer_map_from_1"]
    for name, ours, theirs in [
        ("eigenvalues", found.eigenvalues, psych["eigenvalues"]),
        ("Velicer's MAP", found.map_values.loc[1 : len(partials)], partials),
        ("KMO", found.kmo, psych["kmo"]),
        ("Bartlett's chi-square", found.bartlett.chi_square, psych["bartlett_chisq"]),
        ("principal-axis uniquenesses", axes.uniqueness, psych["principal_axis_uniqueness"]),
        ("ML loadings", ml.loadings, psych["rotations"]["unrotated"]),
        ("ML chi-square", ml.chi_square, psych["ml_chisq_bartlett_corrected"]),
        ("ML uniquenesses with gaps", full.uniqueness, with_gaps["uniqueness"]),
        ("ML chi-square with gaps", full.likelihood_ratio, with_gaps["fit"]["chisq"]),
    ]:
        yield f"bfi, {name}", f"within {np.abs(np.asarray(ours) - theirs).max():.0e} of R's"


def convergence(shared):
    tables = [
        ("holzinger", HOLZINGER, 3),
        ("bfi", shared.table("bfi").dropna(), 5),
        ("exchange rates", shared.table("exchange_rates"), 2),
    ]
    for name, table, k in tables:
        for builder in (bfa.factor_analysis, bfa.ppca):
            yield f"{name}, `{builder.__name__}`, {k} factors", convergence_of(builder(table, k))
    for name, k in [("breast_cancer", 6), ("food_world_cup", 3)]:
        yield f"{name}, {k} factors", convergence_of(bfa.factor_analysis(shared.table(name), k))


def modes(shared):
    table = shared.table("breast_cancer")
    z = ((table - table.mean()) / table.std()).to_numpy()
    theirs, model = (
        FactorAnalysis(3, svd_method="lapack").fit(z).score(z) * len(z),
        bfa.factor_analysis(z, 3),
    )
    heights = []
    for seed in range(10):
        total = bfa.sample(model, random_seed=seed, progressbar=False)["log_likelihood"]["x"].sum(
            "obs"
        )
        # The mode lies above the mean by about half the 147 parameters.
        heights += list(total.mean("draw").values + 147 / 2 - theirs)
    yield (
        "breast_cancer, 3 factors: height over scikit-learn's mode, 40 chains of 10 seeds",
        f"{min(heights):.0f} to {max(heights):.0f}",
    )


def outliers(shared):
    rng = np.random.default_rng(1)
    simulated = 0.7 * rng.normal(size=(1000, 3)).repeat(4, axis=1) + rng.normal(
        0, 0.714, (1000, 12)
    )
    bfi = shared.table("bfi").dropna().to_numpy(float)
    for name, clean, k in [("simulated 1000 x 12", simulated, 3), ("bfi", bfi, 5)]:
        dirty, count = clean.copy(), len(clean) // 20
        noise = rng.normal(size=(count, clean.shape[1]))
        dirty[:count] = clean.mean(axis=0) + 10 * clean.std(axis=0) * noise
        normal, t, dirty_normal, dirty_t = (
            bfa.align(
                bfa.sample(bfa.factor_analysis(x, k, likelihood=kind), draws=400, tune=200, **QUIET)
            )
            for x in (clean, dirty)
            for kind in ("normal", "student_t")
        )

        def gap(fit, other):
            return np.abs(matched(fit, mean(other, "loadings")) - mean(other, "loadings")).max()

        gain = az.loo(dirty_t, reff=1.0).elpd - az.loo(dirty_normal, reff=1.0).elpd
        yield (
            f"{name} with 5% of rows outlying by 10 SDs",
            f"Student-t loadings move by {gap(dirty_t, t):.3f} ({gap(dirty_t, normal):.3f} from the "
            f"clean normal fit), normal ones by {gap(dirty_normal, normal):.2f}; "
            f"LOO favours Student-t by {gain:.0f}",
        )


if __name__ == "__main__":
    run_parts(__doc__, [lavaan, robust, classical, convergence, modes, outliers])
