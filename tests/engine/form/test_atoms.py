"""Each of CVXPY's atoms, in each place where a program can hold it. CVXPY itself is the oracle."""

import math

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.transforms import indicator, suppfunc
from cvxpy.transforms.partial_optimize import partial_optimize

import stablecvx
from stablecvx._engine.autodiff import Tape, quote

pytestmark = pytest.mark.filterwarnings("ignore")

n, p = 16, 4
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(n, p)) + 0.5 * RANDOM.normal(size=(n, 1))
y = X @ [1.5, 0.6, 1.0, 0.4] + 0.3 * RANDOM.normal(size=n)


def ramp(v):
    return np.linspace(0.5, 1.5, v.size)


def kernel(v):
    return np.exp(-np.abs(np.subtract.outer(ramp(v), ramp(v))))


def square(v):
    side = math.isqrt(v.size)
    return cp.reshape(cp.multiply(ramp(v), v), (side, side), order="F")


def definite(v):
    """A symmetric matrix, which is positive definite where the entries of v are near 1."""
    return (square(v) + square(v).T) / 4 + 2 * np.eye(math.isqrt(v.size))


def support(v):
    x = cp.Variable(v.size)
    return suppfunc(x, [cp.norm(x) <= 1])(v)


# Each is a convex function of a vector whose entries are positive and of order 1.
ATOMS = {
    "abs": lambda v: cp.sum(cp.abs(v - ramp(v))),
    "bmat": lambda v: cp.sum_squares(cp.bmat([[square(v), square(v).T]])),
    "concatenate": lambda v: cp.sum_squares(cp.concatenate([v, 2 * v[:2]])),
    "convolve": lambda v: cp.sum_squares(cp.convolve(np.array([1.0, -0.5]), v)),
    "cummax": lambda v: cp.sum(cp.cummax(cp.multiply(ramp(v), v))),
    "cumsum": lambda v: cp.sum_squares(cp.cumsum(v - 1)),
    "cvar": lambda v: cp.cvar(cp.multiply(ramp(v), v), 0.6),
    "diag": lambda v: cp.sum_squares(cp.diag(square(v))) + cp.sum_squares(cp.diag(v)),
    "diff": lambda v: cp.sum_squares(cp.diff(v)),
    "dotsort": lambda v: cp.dotsort(cp.multiply(ramp(v), v), [3, 2, 1]),
    "einsum": lambda v: cp.sum_squares(cp.einsum("ij,j->i", kernel(v), v)),
    "entr": lambda v: -cp.sum(cp.entr(v)),
    "exp": lambda v: cp.sum(cp.exp(v)),
    "geo_mean": lambda v: -cp.geo_mean(v),
    "harmonic_mean": lambda v: -cp.harmonic_mean(v),
    "huber": lambda v: cp.sum(cp.huber(v - 1, 0.3)),
    "huber with a scale": lambda v: cp.sum(cp.huber(v[1:] - 1, 0.3, t=v[0])),
    "inv_pos": lambda v: cp.sum(cp.inv_pos(v)),
    "inv_prod": lambda v: cp.inv_prod(v[:3]),
    "kl_div": lambda v: cp.sum(cp.kl_div(v, ramp(v))),
    "kron": lambda v: cp.sum_squares(cp.kron(np.array([[1.0, 2.0]]), square(v))),
    "lambda_max": lambda v: cp.lambda_max(definite(v)),
    "lambda_min": lambda v: -cp.lambda_min(definite(v)),
    "lambda_sum_largest": lambda v: cp.lambda_sum_largest(definite(v), 1),
    "log": lambda v: -cp.sum(cp.log(v)),
    "log1p": lambda v: -cp.sum(cp.log1p(v)),
    "log_det": lambda v: -cp.log_det(definite(v)),
    "log_normcdf": lambda v: -cp.sum(cp.log_normcdf(v)),
    "log_sum_exp": lambda v: cp.log_sum_exp(v),
    "loggamma": lambda v: cp.sum(cp.loggamma(v + 1)),
    "logistic": lambda v: cp.sum(cp.logistic(v)),
    "matrix_frac": lambda v: cp.matrix_frac(v - 1, kernel(v) + np.eye(v.size)),
    "matrix_frac in its matrix": lambda v: cp.matrix_frac(np.ones(square(v).shape[0]), definite(v)),
    "max": lambda v: cp.sum(cp.max(square(v), axis=0)),
    "maximum": lambda v: cp.sum(cp.maximum(v, ramp(v))),
    "min": lambda v: -cp.min(cp.multiply(ramp(v), v)),
    "minimum": lambda v: -cp.sum(cp.minimum(v, ramp(v))),
    "mixed_norm": lambda v: cp.mixed_norm(square(v), 2, 1),
    "norm1": lambda v: cp.norm1(v - ramp(v)),
    "normNuc": lambda v: cp.normNuc(square(v)),
    "norm_inf": lambda v: cp.norm_inf(v - ramp(v)),
    "partial_trace": lambda v: cp.sum_squares(
        cp.partial_trace(square(v), (square(v).shape[0] // 2, 2), 1)
    ),
    "pnorm": lambda v: cp.pnorm(v, 3),
    "pnorm below 1": lambda v: -cp.pnorm(v, 0.5),
    "power": lambda v: cp.sum(cp.power(v, 1.5)),
    "ptp": lambda v: cp.ptp(cp.multiply(ramp(v), v)),
    "quad_form": lambda v: cp.quad_form(v - 1, kernel(v)),
    "quad_form, wrapped": lambda v: cp.quad_form(v - 1, cp.psd_wrap(kernel(v))),
    "quad_over_lin": lambda v: cp.quad_over_lin(v[1:], v[0] + 1),
    "rel_entr": lambda v: cp.sum(cp.rel_entr(v, ramp(v))),
    "scalene": lambda v: cp.sum(cp.scalene(v - ramp(v), 2, 1)),
    "sigma_max": lambda v: cp.sigma_max(square(v)),
    "sqrt": lambda v: -cp.sum(cp.sqrt(v)),
    "stack": lambda v: cp.sum_squares(cp.stack([v, v[::-1]], axis=1) @ np.array([1.0, 2.0])),
    "std": lambda v: cp.std(cp.multiply(ramp(v), v)),
    "sum_largest": lambda v: cp.sum_largest(square(v), 2),
    "sum_smallest": lambda v: -cp.sum_smallest(cp.multiply(ramp(v), v), 2),
    "tr_inv": lambda v: cp.tr_inv(definite(v)),
    "trace": lambda v: cp.square(cp.trace(square(v))),
    "tv": lambda v: cp.tv(square(v)),
    "upper_tri": lambda v: cp.sum_squares(cp.upper_tri(square(v))),
    "var": lambda v: cp.var(v),
    "von_neumann_entr": lambda v: -cp.von_neumann_entr(cp.symmetric_wrap(definite(v))),
    "xexp": lambda v: cp.sum(cp.xexp(cp.pos(v))),
}
# These are not convex, so only a function of the moments can hold them.
SMOOTH_ATOMS = {
    "cumprod": lambda v: cp.sum(cp.cumprod(v)),
    "prod": lambda v: cp.prod(v),
    **{
        name: lambda v, name=name: cp.sum(getattr(cp.nlp, name)(v / 4))
        for name in ("asinh", "atan", "atanh", "cos", "normcdf", "sin", "sinh", "tan", "tanh")
    },
}


def value_at(atom, point):
    v = cp.Variable(len(point))
    v.value = point
    return float(atom(v).value)


def least(objective, constraints):
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


def certified(objective, constraints, W):
    result = stablecvx.alternate(cp.Problem(cp.Minimize(objective), constraints), W)
    assert result.certificate.converged, result.certificate
    return result.objective


def variables():
    W, beta = cp.Variable(n, nonneg=True, name="W"), cp.Variable(p, name="beta")
    return W, beta, [cp.sum(W) == n, cp.sum_squares(W) <= 1.2 * n]


def variances(W):
    return (X**2).T @ W / n - cp.square(X.T @ W / n)


@pytest.mark.parametrize("name", ATOMS | SMOOTH_ATOMS)
def test_the_gradient_matches_differences_of_cvxpy_s_values(name):
    atom, v = (ATOMS | SMOOTH_ATOMS)[name], cp.Variable(4)
    at, tape = np.array([1.3, 0.6, 0.9, 1.7]), Tape(atom(v), [v])
    changes = [value_at(atom, at + step) - value_at(atom, at - step) for step in 1e-5 * np.eye(4)]
    found = tape.gradient(tape.forward([at]))[0]
    assert found == pytest.approx(np.array(changes) / 2e-5, rel=1e-5, abs=1e-6)
    assert "\n" not in quote(atom(v))


@pytest.mark.slow
@pytest.mark.parametrize("name", ATOMS)
def test_as_a_bound_on_the_weights(name):
    atom, (W, beta, rules) = ATOMS[name], variables()
    loss = W @ cp.square(y - X @ beta)
    certified(loss, rules, W)
    bound = atom(W) <= (atom(0.9 * W + 0.1).value + least(atom(W), rules)) / 2
    found = certified(loss, [*rules, bound], W)
    assert bound.violation() <= 1e-5
    assert found == pytest.approx(least(W @ (y - X @ beta.value) ** 2, [*rules, bound]), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ATOMS | SMOOTH_ATOMS)
def test_as_a_function_of_the_moments(name):
    atom, (W, beta, rules) = (ATOMS | SMOOTH_ATOMS)[name], variables()
    loss = W @ cp.square(y - X @ beta)
    unbounded = certified(loss, rules, W)
    # The bound lies between the atom's values without it and at uniform weights.
    free, uniform = atom(variances(W)).value, value_at(atom, X.var(axis=0))
    bound = atom(variances(W)) <= min(free, uniform) - 0.01 * abs(free - uniform)
    found = certified(loss, [*rules, bound], W)
    assert bound.violation() <= 1e-5 and found > unbounded * (1 - 1e-6)
    assert found == pytest.approx(least(W.value @ cp.square(y - X @ beta), []), rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ATOMS)
def test_as_a_penalty_on_the_coefficients(name):
    atom, (W, beta, rules) = ATOMS[name], variables()
    found = certified(W @ cp.square(y - X @ beta) + 0.5 * atom(beta), rules, W)
    expected = least(W.value @ cp.square(y - X @ beta) + 0.5 * atom(beta), [])
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-6)


def _perspective(v):
    return cp.perspective(cp.sum_squares(v), cp.Variable(nonneg=True, bounds=[1, 2]))


def _partial(v):
    x = cp.Variable(v.size)
    return partial_optimize(cp.Problem(cp.Minimize(cp.sum_squares(x) + cp.sum(v))), [x])


REFUSED = {
    "ceil": lambda v: cp.sum(cp.ceil(v)),
    "condition_number": lambda v: cp.condition_number(definite(v)),
    "floor": lambda v: cp.sum(cp.floor(v)),
    "indicator": lambda v: indicator([v <= 3]),
    "length": lambda v: cp.length(v),
    "PartialProblem": _partial,
    "Perspective": _perspective,
    "pf_eigenvalue": lambda v: cp.pf_eigenvalue(square(v)),
    "sign": lambda v: cp.sum(cp.sign(v)),
    "SuppFunc": support,
    "complex": lambda v: cp.norm(1j * v + 1),
}


@pytest.mark.parametrize("place", ["bound", "moments", "penalty"])
@pytest.mark.parametrize("name", REFUSED)
def test_the_other_atoms_are_refused_by_name(name, place):
    atom, (W, beta, rules) = REFUSED[name], variables()
    loss = W @ cp.square(y - X @ beta)
    if place == "penalty":
        loss += atom(beta)
    elif place == "bound" or name in ("Perspective", "SuppFunc"):
        rules.append(atom(W) <= 50)
    else:
        rules.append(atom(variances(W)) <= 50)
    with pytest.raises(ValueError, match=name):
        certified(loss, rules, W)


def test_a_quoted_term_keeps_its_brackets_and_shortens_a_long_index():
    W, beta, _ = variables()
    residuals = y - X @ beta
    assert quote(residuals[:3]) == "`(<16 numbers> - <16 x 4 numbers> @ beta)[0:3]`"
    assert quote((2 * square(W)).T).startswith("`(2 * ")
    assert quote(W[np.arange(12)]) == "`W[<12 indices>]`"
    assert quote(W[y > 0]) == "`W[<16 flags>]`"
    assert quote((W - 1)[[0, 2]]) == "`(W - 1)[[0, 2]]`"
    assert len(quote(cp.geo_mean(W))) < 40
