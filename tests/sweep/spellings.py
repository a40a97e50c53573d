"""Write a problem from `meanings` in CVXPY, with random idioms and names, in given units."""

import copy
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from sweep.meanings import CONVEX, DEGREES


@dataclass(frozen=True)
class Units:
    """What multiplies each part of the problem, and a ``constant`` to add to the objective."""

    X: float = 1.0
    y: float = 1.0
    weights: float = 1.0
    constraints: float = 1.0
    objective: float = 1.0
    constant: float = 0.0
    #: Whether all variables have one name, and all constraints one label.
    one_name: bool = False

    @classmethod
    def draw(cls, seed):
        random = np.random.default_rng([seed, 2])
        X, y, constraints, objective = 10 ** random.uniform(-6, 6, 4)
        weights, constant = 10 ** random.uniform(-3, 1), random.choice([0, 1e3, -1e3])
        return cls(X, y, weights, constraints, objective, constant, one_name=True)


class Spelling:
    """The same seed makes the same choices of idiom, whatever the units."""

    def __init__(self, meaning, seed, units):
        self.meaning, self.kinds, self.units = meaning, meaning.kinds, units
        self._random, self._rules = np.random.default_rng([seed, 3]), []
        self.n, self.p = meaning.X.shape
        self.X, self.unit = meaning.X * units.X, units.weights
        self.y_unit = units.y if self.kinds["loss"] in DEGREES else 1.0
        self.b_unit, self.b, self.intercept = self.y_unit / units.X, None, None
        self.W = self._weights()
        self._total()
        self._balance()
        objective = self._convex() if self.kinds["loss"] in CONVEX else self._regression()
        size = self.unit * self.y_unit ** DEGREES.get(self.kinds["loss"], 0)
        objective = units.objective * (objective + units.constant * size)
        goal = self._pick(cp.Minimize(objective), cp.Minimize(objective), cp.Maximize(-objective))
        if units.one_name:
            self._rules = [rule.set_label("dispersion") for rule in self._rules]
        parts = cp.Problem(goal, self._rules), self.W, self.b, self.intercept
        self.problem, self.W, self.b, self.intercept = self._pick(tuple, copy.deepcopy)(parts)

    def answer(self):
        """``w`` and ``b`` as the meaning has them."""
        slopes = np.zeros(self.p) if self.b is None else self.b.value / self.b_unit
        intercept = 0.0 if self.intercept is None else self.intercept.value / self.y_unit
        return self.W.value / self.unit, np.r_[slopes, intercept]

    def _pick(self, *options):
        return options[self._random.integers(len(options))]

    def _variable(self, *shape, **attributes):
        return cp.Variable(shape, name="x" if self.units.one_name else None, **attributes)

    def _at_most(self, left, right):
        c = self.units.constraints
        forms = c * left <= c * right, c * right >= c * left, c * (left - right) <= 0
        self._rules.append(self._pick(*forms))

    def _equal(self, left, right):
        c = self.units.constraints
        self._rules.append(self._pick(c * left == c * right, c * (right - left) == 0))

    def _weights(self):
        kind, bound, n = self.kinds["dispersion"], self.meaning.bounds["dispersion"], self.n
        sign = self._pick("nonneg", "nonneg", "pos", "bounds", "constraint", "least", "cone")
        top = self.unit * (bound if kind == "cap" else 2 * n)
        given = {"nonneg": {"nonneg": True}, "pos": {"pos": True}, "bounds": {"bounds": [0, top]}}
        W = self._variable(n, **given.get(sign, {}))
        rules = {"constraint": W >= 0, "least": cp.min(W) >= 0, "cone": cp.NonNeg(W)}
        self._rules += [rules[sign]] if sign in rules else []
        if kind == "cap" and sign != "bounds":
            self._at_most(self._pick(W, cp.max(W), cp.norm(W, "inf")), top)
        elif kind == "entropy":
            w = W / self.unit
            self._at_most(
                self._pick(cp.sum(cp.kl_div(w, 1)), cp.sum(1 - w - cp.entr(w))), n * bound
            )
        elif kind == "squares":
            most = n * bound * self.unit**2
            forms = [(cp.sum_squares(W), most), (cp.norm(W), most**0.5), (cp.sum(W**2), most)]
            if self.kinds["total"] == "fixed":  # the effective sample size
                forms.append((n / bound, cp.square(cp.sum(W)) / cp.sum_squares(W)))
            self._at_most(*self._pick(*forms))
        return W

    def _total(self):
        kind, total = self.kinds["total"], self.n * self.unit
        left, right = self._pick((cp.sum(self.W), total), (cp.mean(self.W), self.unit))
        if kind == "fixed":
            self._equal(left, right)
        elif kind == "at least":
            self._at_most(right, left)
        else:
            forms = (cp.abs(left - right), 0.1 * right), (cp.square(left / right - 1), 0.01)
            self._at_most(*self._pick(*forms))

    def _balance(self):
        kind, W, X, x = self.kinds["balance"], self.W, self.X, self.units.X
        bound, total = self.meaning.bounds.get("balance", 0.0) * x**2, self.n * self.unit
        means, off = X.T @ W / total, 1 - np.eye(self.p)
        second = self._pick(X.T @ cp.multiply(W[:, None], X), X.T @ cp.diag(W) @ X)
        C = cp.multiply(off, second / total - cp.outer(means, means))
        if kind == "means":
            self._at_most(cp.sum_squares(means - 0.1 * x), bound)
        elif kind == "groups":
            groups = 1.0 * (X[:, 0] > 0), 1.0 * (X[:, 0] <= 0)
            first, rest = (X[:, 1:].T @ cp.multiply(W, rows) / (W @ rows) for rows in groups)
            self._at_most(cp.sum_squares(first - rest), bound)
        elif kind == "norm":
            forms = (cp.sum_squares(C), bound * x**2), (cp.norm(C, "fro"), bound**0.5 * x)
            self._at_most(*self._pick(*forms))
        elif kind == "pairs":
            largest = cp.norm_inf(cp.vec(C, order="F"))
            for left in self._pick([cp.abs(C)], [C, -C], [cp.max(cp.abs(C))], [largest]):
                self._at_most(left, bound)
        elif kind == "exact":
            self._equal(C[0, 1], bound)

    def _convex(self):
        if self.kinds["loss"] == "cost":
            return (self.y_unit * self.meaning.y) @ self.W
        X, total, self.intercept = (
            self.meaning.X * self.y_unit,
            self.n * self.unit,
            self._variable(),
        )
        gaps = X.T @ self.W / total + self.intercept - X[0]
        if self._pick(True, False) or not all(rule.is_dcp() for rule in self._rules):
            return total * cp.norm_inf(gaps)
        self._at_most(cp.abs(gaps), worst := self._variable())
        return total * worst

    def _regression(self):
        loss, y, self.intercept = self.kinds["loss"], self.meaning.y, self._variable()
        self.b = self._coefficients()
        eta = self.X @ self.b + self.intercept
        residuals, idiom = self.y_unit * y - eta, self._pick("plain", "plain", "plain", "variable")
        if idiom == "variable" and loss in ("square", "huber", "quantile"):
            self._equal(residuals, residuals := self._variable(self.n))
        rows = {
            "square": cp.square(residuals),
            "huber": cp.huber(residuals, self.y_unit),
            "absolute": cp.abs(residuals),
            "quantile": cp.maximum(0.8 * residuals, -0.2 * residuals),
            "logistic": cp.logistic(cp.multiply(-np.sign(y), eta)),
            "squared hinge": cp.square(cp.pos(1 - cp.multiply(np.sign(y), eta))),
            "poisson": cp.exp(eta) - cp.multiply(np.ceil(abs(y)), eta),
        }[loss]
        if idiom == "variable" and loss == "absolute":  # an epigraph
            self._at_most(rows, rows := self._variable(self.n))
        total = self._pick(self.W @ rows, rows @ self.W, cp.sum(cp.multiply(self.W, rows)))
        if self.kinds["beta"] == "barrier":  # the logarithm's domain is the only bound
            size = self.unit * self.y_unit ** DEGREES[loss]
            total -= size * cp.log(self.b[0] / self.b_unit + 0.2)
        return total

    def _coefficients(self):
        kind, half = self.kinds["beta"], 0.5 * self.b_unit
        given = {"sign": {"nonneg": True}, "box": {"bounds": [-half, half]}}
        attributes = self._pick(given.get(kind, {}), {})
        parts = [self._variable(size, **attributes) for size in (1, self.p - 1)]
        b = self._pick(self._variable(self.p, **attributes), cp.hstack(parts))
        forms = {
            "l1": [(cp.norm1(b), half), (cp.sum(cp.abs(b)), half)],
            "l2": [(cp.sum_squares(b), half * self.b_unit), (cp.norm(b), 0.5**0.5 * self.b_unit)],
            "box": [(cp.norm_inf(b), half), (cp.abs(b), half)],
            "sign": [(0, b), (0, cp.min(b))],
        }
        if kind in forms and not attributes:
            self._at_most(*self._pick(*forms[kind]))
        return b
