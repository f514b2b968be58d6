"""A fit's standardised estimates beside those in a table of lavaan's parameters."""


def beside_lavaan(fit, lavaan):
    """Return by formula the posterior mean and SD, and lavaan's estimate."""
    posterior, rows = fit["posterior"].to_dataset(), {}
    factors, higher = (list(posterior.indexes.get(dim, ())) for dim in ("factor", "higher_factor"))
    for row in lavaan["parameters"]:
        left, right = row["lhs"], row["rhs"]
        if row["op"] == "=~" and left in higher:
            draws = posterior["higher_loadings"].sel(factor=right, higher_factor=left)
        elif row["op"] == "=~":
            draws = posterior["loadings"].sel(item=right, factor=left)
        elif row["op"] != "~~" or (left == right and left in factors + higher):
            continue
        elif left == right:
            draws = posterior["uniqueness"].sel(item=left)
        elif left in factors:
            draws = posterior["factor_corr"].sel(factor=left, factor_=right)
        else:
            draws = posterior["residual_corr"].sel(pair=f"{left} ~~ {right}")
        rows[f"{left} {row['op']} {right}"] = float(draws.mean()), float(draws.std()), row["std"]
    return rows
