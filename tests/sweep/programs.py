"""Seeded random DWR and CRLR programs on awkward data."""

import numpy as np

KINDS = [
    "gaussian",
    "heavy",
    "lognormal",
    "count",
    "rare",
    "binary",
    "onehot",
    "collinear",
    "offset",
]
#: From this seed on, there are more pairs than rows.
FIRST_WIDE = 10_000
MODES = {"default": 0.36, "witness": 0.26, "tight": 0.12, "loose": 0.08, "edges": 0.18}
ROLES = {
    "DWR": {"l1": "lambda1", "balance": "lambda2", "dispersion": "lambda3", "total": "lambda4"},
    "CRLR": {
        "balance": "lambda1",
        "dispersion": "lambda2",
        "l2": "lambda3",
        "l1": "lambda4",
        "total": "lambda5",
    },
}


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def features(rng, n, p, tags):
    kinds = rng.choice(KINDS, rng.choice([1, 2, 3, 9]), replace=False)
    tags += sorted(map(str, kinds))
    shared, columns = rng.standard_normal(n) * rng.choice([0, 0.5, 1]), []
    while len(columns) < p:
        kind, z = rng.choice(kinds), rng.standard_normal(n) + shared * rng.uniform(-1, 1)
        if kind == "heavy":
            z = z / np.sqrt(rng.chisquare(df := rng.choice([1.5, 3]), n) / df)
        elif kind == "lognormal":
            z = np.exp(z * rng.choice([0.5, 1, 1.5]))
        elif kind == "count":
            z = rng.poisson(rng.choice([0.3, 2, 20]) * np.exp(z / 2))
        elif kind == "rare":
            z = z >= np.quantile(z, 1 - rng.choice([0.005, 0.02, 0.05]))
        elif kind == "binary":
            z = z > rng.uniform(-1, 1)
        elif kind == "collinear" and columns:
            source = columns[rng.integers(len(columns))]
            z = source + source.std() * rng.choice([1e-6, 1e-3, 0.1]) * z
        elif kind == "offset":
            z = z + rng.choice([50, 2000, 1e6])
        elif kind == "onehot":
            levels = rng.integers(3, 6)
            level = np.digitize(z, np.quantile(z, np.sort(rng.uniform(0.05, 0.95, levels - 1))))
            columns += list(np.eye(levels)[level].T)
            continue
        columns.append(z.astype(float))
    X = np.column_stack(columns[:p])
    if rng.random() < 0.25:
        X, _ = X * log_uniform(rng, 1e-3, 1e3, p), tags.append("odd scales")
    if rng.random() < 0.1:
        X, _ = X[rng.integers(n // 2, size=n)], tags.append("duplicate rows")
    if rng.random() < 0.06 and p > 1:
        X[:, -1], _ = X[:, 0], tags.append("duplicate column")
    return X


def target(rng, name, X, tags):
    n, p = X.shape
    score = zscores(X) @ (rng.standard_normal(p) * (rng.random(p) < 0.7))
    score = score / (score.std() or 1)
    if name == "DWR":
        y = (
            score
            + rng.choice([0, 0.3]) * score**2
            + rng.choice([0.01, 0.3, 1]) * rng.standard_normal(n)
        )
        if rng.random() < 0.2:
            y[rng.integers(n, size=1 + n // 100)] += rng.choice([20, 1e3])
            tags.append("outliers in y")
        return y * rng.choice([1, 1, 1, 1e-4, 1e5]) + rng.choice([0, 0, 0, 1e3])
    noise, share = rng.choice([1e-9, 0.3, 1, 1]), rng.choice([0.5, 0.5, 0.2, 0.03])
    tags += ["separable"] * int(noise < 0.1) + ["imbalanced"] * int(share < 0.1)
    score = score + noise * rng.standard_normal(n)
    return (score >= np.sort(score)[-max(2, int(share * n))]).astype(int)


def zscores(X, centre=True):
    varies = np.ptp(X, axis=0) > 0
    return (X - centre * np.where(varies, X.mean(0), X[0])) / np.where(varies, X.std(0), 1)


def groups(X):
    """The treated rows of each feature, by the rule in docs/programs.md."""
    treated = np.empty(X.shape, bool)
    for j, x in enumerate(X.T):
        if len(np.unique(x)) <= 2:
            treated[:, j] = x > x.min()
        elif 0.05 <= np.mean(x > 0) <= 0.95:
            treated[:, j] = x > 0
        else:
            treated[:, j] = x > np.median(x) if np.median(x) < x.max() else x == x.max()
    return treated


def weight_terms(name, X, W, kwargs):
    """The printed terms in W, by role, in extended precision."""
    Z = zscores(X, kwargs.get("fit_intercept", True)) if kwargs.get("standardize") else X
    Z, W, n = Z.astype(np.longdouble), W.astype(np.longdouble), len(X)
    if name == "DWR":
        if not kwargs.get("lambda4"):
            Z = Z - Z.mean(0)  # the same term when mean(W) = 1, without the cancellation
        C = Z.T @ (Z * W[:, None]) / n - np.outer(Z.T @ W / n, Z.T @ W / n)
        np.fill_diagonal(C, 0)
        terms = (C**2).sum(), (W**2).mean(), (W.mean() - 1) ** 2
    else:
        treated, Z, balance = groups(Z), Z - Z.mean(0), 0.0  # z-scores split at their own 0
        for j, one in enumerate(treated.T):
            if one.any():
                with np.errstate(all="ignore"):
                    gap = W[one] @ Z[one] / W[one].sum() - W[~one] @ Z[~one] / W[~one].sum()
                balance += (np.delete(gap, j) ** 2).sum()
        terms = balance, W @ W, (W.sum() - 1) ** 2
    return dict(zip(("balance", "dispersion", "total"), map(float, terms)))


def bounds(rng, name, X, y, mode, kwargs):
    """Bounds by role. Those of mode "witness" are met by known weights, so they are feasible."""
    n = len(X)
    unit = 1.0 if name == "DWR" else 1 / n
    uniform = weight_terms(name, X, np.full(n, unit), kwargs)["balance"]

    def pick(*options):
        return options[rng.integers(len(options))]

    if mode == "default":
        return {}
    if mode == "witness":
        candidates = rng.gamma(pick(0.3, 1, 5), size=(8, n)) + 0.02
        terms = [weight_terms(name, X, unit * w / w.mean(), kwargs) for w in candidates]
        best = min(terms, key=lambda t: t["balance"])
        chosen = {role: best[role] * 1.001 for role in ("balance", "dispersion")}
    elif mode == "tight":
        chosen = {
            "balance": uniform * log_uniform(rng, 1e-4, 0.3),
            "dispersion": pick("auto", unit * rng.uniform(1.01, 3)),
        }
    elif mode == "loose":
        chosen = {
            "balance": uniform * log_uniform(rng, 0.5, 100),
            "dispersion": unit * log_uniform(rng, 1.5, 30),
        }
    else:
        chosen = {
            "balance": pick(0.0, 0.0, np.inf, "auto"),
            "dispersion": pick("auto", "auto", np.inf, unit, 2 * unit),
        }
    if mode != "witness" and rng.random() < 0.25:
        chosen["total"] = pick(1e-6, 1e-2, 0.25)
    if rng.random() < 0.3:
        chosen["l1"] = pick(0.0, 0.1, 1.0, 10.0) * (y.std() if name == "DWR" else 1)
    if name == "CRLR" and rng.random() < 0.4:
        chosen["l2"] = pick(0.0, 0.1, 5.0, 100.0, np.inf)
    return {role: v if isinstance(v, str) else float(v) for role, v in chosen.items()}


def draw(seed):
    """The estimator's name, X, y, its arguments, the mode of its bounds and its data's tags."""
    rng, tags = np.random.default_rng(seed), []
    name = ("DWR", "CRLR")[seed % 2]
    n, p = round(log_uniform(rng, 20, 1500)), int(log_uniform(rng, 1.6, 26))
    if seed >= FIRST_WIDE:
        n, p = round(log_uniform(rng, 15, 200)), int(log_uniform(rng, 20, 50))
    X = features(rng, n, p, tags)
    y = target(rng, name, X, tags)
    kwargs = {
        "solver": "DUAL" if rng.random() < 0.88 else "auto",
        "scheme": "joint" if rng.random() < 0.7 else "two_stage",
        "standardize": bool(rng.random() < 0.5),
        "fit_intercept": bool(rng.random() < 0.93),
    }
    mode = str(rng.choice(list(MODES), p=list(MODES.values())))
    kwargs |= {ROLES[name][role]: v for role, v in bounds(rng, name, X, y, mode, kwargs).items()}
    return name, X, y, kwargs, mode, tags
