"""Seeded random CVXPY problems, whose terms are composed from smooth and piecewise atoms.

Each bound is set from a known point, so every problem is feasible. The same recipe also gives the
problem with its data at the origin, and with either block fixed, which is what `judge` needs.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

#: Convex functions of each entry of a vector, given a breakpoint. The first ones are smooth.
SMOOTH = {
    "square": lambda v, knot: cp.square(v),
    "quartic": lambda v, knot: cp.power(v, 4),
    "exp": lambda v, knot: cp.exp(v) - v - 1,
}
ROUNDED = {
    "huber": lambda v, knot: cp.huber(v, knot),
    "squared hinge": lambda v, knot: cp.square(cp.pos(v - knot)),
}
KINKED = {
    "abs": lambda v, knot: cp.abs(v),
    "hinge": lambda v, knot: cp.pos(v - knot),
    "band": lambda v, knot: cp.pos(cp.abs(v) - knot),
    "quantile": lambda v, knot: cp.maximum(0.8 * v, -0.2 * v),
}
ATOMS = SMOOTH | ROUNDED | KINKED | {"entropy": lambda v, knot: cp.kl_div(v + 1, 1)}
#: The losses of a regression, and those of a margin.
REGRESSIONS = "square", "square", "huber", "abs", "band", "quantile"
MARGINS = {"logistic": cp.logistic, "margin": lambda v: cp.pos(1 + v)}
#: These problems have no coefficients but a shift, and are convex unless they bound a covariance.
MATCHES = "match", "exact match", "cost"
#: Concave functions that grow without end, ever more slowly.
ENDLESS = {"sqrt": cp.sqrt, "log": cp.log1p, "linear": lambda t: 1e-3 * t}


@dataclass(frozen=True)
class Term:
    """A sum of atoms of the weights, the covariances, the variances or the coefficients."""

    of: str
    atoms: tuple
    #: A penalty's factor. A bound has None, and is ``room`` times the term at the known point.
    penalty: float | None
    room: float

    def __str__(self):
        atoms = " + ".join(f"{name}({knot:g})" for name, knot in self.atoms)
        return f"{'bound on' if self.penalty is None else 'penalty on'} {atoms} of {self.of}"


@dataclass(frozen=True)
class Recipe:
    X: np.ndarray
    y: np.ndarray
    known: np.ndarray
    loss: str
    #: The atom that measures a match, and the loss's breakpoint.
    shape: str
    knot: float
    terms: tuple
    origin_of_X: float
    origin_of_y: float
    outlier: float
    #: The direction in which the objective falls for ever, if there is one.
    endless: tuple | None

    def __str__(self):
        origins = f"origins {self.origin_of_X:g} and {self.origin_of_y:g}"
        loss = f"{self.loss} by {self.shape}" if "match" in self.loss else self.loss
        facts = [f"{loss}({self.knot:g})", *map(str, self.terms), origins]
        return "; ".join([*facts, f"outlier {self.outlier:g}", f"endless {self.endless}"])

    def variables(self):
        """The weights, the slopes, the intercept, and one that only an endless problem uses."""
        n, p = self.X.shape
        return cp.Variable(n, nonneg=True), cp.Variable(p), cp.Variable(), cp.Variable(nonneg=True)

    def at_origin(self, slopes, intercept):
        """The intercept that gives the same residuals when the data are at the origin."""
        if self.loss in MATCHES:
            return intercept - self.origin_of_y
        return intercept - self.origin_of_y + self.origin_of_X * np.sum(slopes)

    def covariances(self, W, near=None):
        """Weighted, or linearised at the weights ``near``."""
        X, n = self.X, len(self.X)
        means, second = X.T @ W / n, X.T @ cp.multiply(W[:, None], X) / n
        if near is None:
            return second - cp.outer(means, means)
        old = X.T @ near / n
        return second - cp.outer(means, old) - cp.outer(old, means) + np.outer(old, old)

    def parts(self, W, slopes, intercept, extra, far=True, near=None):
        """The objective and the constraints. Any of the variables may be a constant."""
        n, p = self.X.shape
        objective = self._loss(W, slopes, intercept, far)
        rules = [cp.sum(W) == n]
        if self.endless and self.endless[0] == "weight":  # the first weight is left to grow
            objective = objective - ENDLESS[self.endless[1]](W[0])
            W, rules = cp.hstack([np.ones(1), W[1:]]), [cp.sum(W[1:]) == n - 1]
        elif self.endless:
            objective = objective - ENDLESS[self.endless[1]](extra)
        known = cp.Constant(self.known), cp.Constant(np.full(p, 0.4))
        for term in self.terms:
            value = self._term(term, W, slopes, near)
            if term.penalty is None:
                rules.append(value <= term.room * self._term(term, *known, None).value + 1e-3)
            else:
                objective = objective + term.penalty * value
        return objective, rules

    def _term(self, term, W, slopes, near):
        n, p = self.X.shape
        if term.of in ("weights", "coefficients"):
            vector = W - 1 if term.of == "weights" else slopes
        elif term.of == "covariances":
            vector = self.covariances(W, near)[np.triu_indices(p, 1)]
        else:  # how far each has fallen
            vector = 1 - cp.diag(self.covariances(W, near)) / self.X.var(axis=0)
        entries = sum(ATOMS[name](vector, knot) for name, knot in term.atoms)
        if term.penalty is not None and term.of in ("covariances", "variances"):
            # A penalty that is not convex must be a sum of squares.
            return n * cp.sum_squares(vector if term.atoms[0][0] == "square" else entries)
        return cp.sum(entries)

    def _loss(self, W, slopes, intercept, far):
        n, y = len(self.y), self.y + self.outlier * (np.arange(len(self.y)) == 1)
        X, origin = self.X + far * self.origin_of_X, far * self.origin_of_y
        if self.endless and self.endless[0] == "weight":
            W = cp.hstack([np.ones(1), W[1:]])
        if self.loss == "cost":
            return y @ W
        if self.loss in MATCHES:
            donors = np.vstack([self.X.T, self.y, self.X[::-1].T, self.y[::-1]])
            target = donors @ self.known / n + 2 if self.loss == "exact match" else donors[:, 0]
            target = _on_grid(target)
            gaps = donors @ W / n + intercept - (target + origin)
            return n * cp.sum(ATOMS[self.shape](gaps, self.knot))
        if self.loss in MARGINS:
            return W @ MARGINS[self.loss](cp.multiply(-np.sign(self.y), X @ slopes + intercept))
        return W @ ATOMS[self.loss](y + origin - X @ slopes - intercept, self.knot)


def _on_grid(values):
    """Rounded, so that moving them far from the origin loses nothing."""
    return np.round(values * 2**16) / 2**16


def draw(seed):
    random = np.random.default_rng([seed, 4])

    def pick(*options):
        return options[random.integers(len(options))]

    def term(of, names, knots, penalties):
        atoms = tuple((pick(*each), pick(*knots)) for each in names)
        return Term(of, atoms, pick(*penalties), pick(1.05, 1.5, 3.0))

    n, p = random.integers(20, 41), random.integers(2, 5)
    X = _on_grid(random.normal(size=(n, p)) + 0.7 * random.normal(size=(n, 1)))
    y = _on_grid(X @ random.normal(size=p) / 2 + random.standard_t(6, n))
    known = np.exp(0.3 * random.normal(size=n) - 0.3 * np.tanh(X[:, 0] * X[:, 1]))
    known[0] = known[1:].mean()
    loss = pick(*REGRESSIONS, *REGRESSIONS, *MARGINS, *MATCHES)

    # A breakpoint of 0.2 is near uniform weights, and random weights seldom reach one of 2.5.
    piecewise, spreads = [*ROUNDED, *KINKED], ["square", "square", "entropy", "huber", "exp", "abs"]
    terms = [term("weights", pick([spreads], [spreads, piecewise]), (0.2, 1.0, 2.5), [None])]
    if pick(True, False, False) and loss != "exact match":
        terms.append(term("weights", [ATOMS], (0.2, 1.0, 2.5), (None, 0.3, 3.0)))
    for of, knots in ("covariances", (0.05, 0.5, 2.0)), ("variances", (0.02, 0.3, 0.6)):
        if pick(True, False, False):
            terms.append(term(of, pick([SMOOTH], [piecewise], [SMOOTH, piecewise]), knots, [None]))
        elif pick(True, False, False, False) and loss != "exact match":
            terms.append(term(of, [["square", *ROUNDED]], knots, (0.3, 3.0, 100.0)))
    if loss in MARGINS:  # or else the classes that keep their weight may be separable
        terms.append(term("coefficients", [["square", "abs", "huber"]], (0.1, 2.0), (None, 1.0)))
    elif loss not in MATCHES and pick(True, False):
        terms.append(term("coefficients", [SMOOTH | ROUNDED | KINKED], (0.1, 2.0), (None, 1.0)))

    endless = None
    if random.random() < 0.06:
        endless = pick("variable", "weight") if loss in MATCHES else "variable", pick(*ENDLESS)
        terms = [x for x in terms if endless[0] != "weight" or x.of == "weights"]
    return Recipe(
        X=X,
        y=y,
        known=known / known.mean(),
        loss=loss,
        shape=pick("square", "abs", "huber"),
        knot=pick(0.2, 1.0, 5.0),
        terms=tuple(terms),
        origin_of_X=pick(0.0, 0.0, 0.0, 1e3, 1e6),
        origin_of_y=0.0 if loss in (*MARGINS, "cost") else pick(0.0, 0.0, 1e4, 1e7, 1.7e9),
        outlier=pick(0.0, 0.0, 0.0, 30.0, 1e3),
        endless=endless,
    )
