"""Draw the README's figure: ``python tools/readme_figure.py``. It is one run, at seed 0."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression

from stablecvx import CRLR
from stablecvx.datasets import make_logistic_selection_bias

BLUE, RED = "#0072B2", "#D55E00"
RATES = np.linspace(0.1, 0.9, 9)
#: The generator's first six features are the causes that act linearly, and its last eight spurious.
SHOWN, PLACES = np.r_[0:6, 12:20], np.r_[0:6, 7:15]


def draw(n, r, seed):
    return make_logistic_selection_bias(n, 20, r, protocol="published", random_state=seed)


def correlations(weights):
    matrix = np.cov(train.X.T, train.y, aweights=weights)
    return matrix[-1, :-1] / np.sqrt(matrix.diagonal()[:-1] * matrix[-1, -1])


warnings.simplefilter("ignore")
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 11})
train, tests = draw(2000, 0.75, 0), [draw(20_000, r, seed) for seed, r in enumerate(RATES, 1)]
models = {
    "logistic regression": (LogisticRegression(), RED, "s"),
    "stable learning (CRLR)": (CRLR(imbalance_fraction=1e-4, lambda4="auto"), BLUE, "o"),
}
figure, (ties, reliance, errors) = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for side, (name, (model, colour, marker)) in zip((-0.2, 0.2), models.items()):
    sizes = np.abs(model.fit(train.X, train.y).coef_[0])
    found = np.abs(correlations(getattr(model, "weights_", None)))
    ties.bar(PLACES + side, found[SHOWN], 0.4, color=colour)
    reliance.bar(PLACES + side, 100 * sizes[SHOWN] / sizes.sum(), 0.4, color=colour)
    rmse = [np.sqrt(np.mean((model.predict_proba(x.X)[:, 1] - x.y) ** 2)) for x in tests]
    errors.plot(100 * RATES, rmse, color=colour, marker=marker, markersize=4.5, label=name)
for ax in (ties, reliance):
    ax.set_xticks([2.5, 10.5], ["causes", "spurious features"])
    ax.tick_params(axis="x", length=0)
ties.set(title="1. Weights cut the spurious ties", ylabel="|correlation| with the label")
reliance.set(title="2. So the model rests on the causes", ylabel="share of the coefficients (%)")
errors.axvline(75, color="grey", linestyle=":")
errors.text(74, 0.02, "as in training", color="#555555", ha="right")
errors.set(title="3. And its error holds steady", ylabel="test error (RMSE)", ylim=(0, None))
errors.set_xlabel("spurious features agree with the label (%)")
figure.legend(loc="outside upper center", ncols=2, frameon=False)
figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "stable-learning.png", dpi=100)
