"""One page that says what a fit did, and whether it helped."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._common import Location, as_plain, as_vector, dense, for_any_model, write_atomically
from ..diagnostics import dependence
from ..errors import StableCVXError
from ..estimators import CRLR, DWR, coefficient_table, like, was_standardized
from ..evaluation import (
    Change,
    evaluate,
    last_step,
    linear_part,
    names_at_last_step,
    paired_change,
    through_steps,
)
from ..selection import StableSelector
from ..tuning import CRLRCV, DWRCV, bound_path, frontier, without_weights
from ..weighting import Reweighted
from . import _plots
from ._controls import NEGLIGIBLE, controls, explain
from ._page import Page
from ._solution_plots import plot_convergence, plot_duals, plot_frontier, plot_path, plot_weights
from ._style import panels, png

_MOST_ENTRIES = 2e7  # rows x features^2, above which the refits for two plots take minutes
_CANNOT_TELL = (
    "No environments were given, so this page cannot tell. Error on the training rows is no guide: "
    "an unweighted fit minimises it by construction."
)


def report(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    path: Location,
    *,
    test: tuple[ArrayLike, ArrayLike, ArrayLike] | None = None,
    title: str = "stablecvx report",
    intervals: pd.DataFrame | None = None,
) -> None:
    """Write one self-contained HTML file about a fitted model.

    Parameters
    ----------
    model : DWR, CRLR, DWRCV, CRLRCV or Reweighted, or a pipeline that ends in one
        It must be fitted. A pipeline whose last model follows a `StableSelector` will do too.
    X, y
        The rows that it was fitted to.
    path : str or path
        The file to write.
    test : (X, y, environments), optional
        Rows on which to compare it with the unweighted model, and with controls that show whether
        a gain comes from balance.
    title : str
        The page's heading.
    intervals : DataFrame, optional
        From `stablecvx.bootstrap`, to show beside the coefficients.
    """
    write_atomically({path: render(model, X, y, test, title, intervals=intervals)})


def render(
    model: Any,
    X: Any,
    y: Any,
    test: Any,
    title: str,
    notes: Sequence[str] = (),
    intervals: Any = None,
) -> str:
    X, y = for_any_model(X), as_vector(y)
    test = test and (for_any_model(test[0]), *test[1:])
    if _selects(model):
        return _selection_page(model, X, y, test, title, notes, intervals)
    names = names_at_last_step(model, X)
    if isinstance(model, Pipeline):
        check_is_fitted(model)
        test = test and (dense(through_steps(model, test[0])), *test[1:])
        model, X = last_step(model), dense(through_steps(model, X))
    X = as_plain(X)
    if not isinstance(model, DWR | CRLR | DWRCV | CRLRCV | Reweighted):
        advice = " Use its to_constrained() form." * hasattr(model, "to_constrained")
        raise ValueError(
            "A report takes DWR, CRLR, their searches or Reweighted, or a pipeline that ends in "
            f"one; got {type(model).__name__}.{advice}"
        )
    check_is_fitted(model, "weights_")
    weights = np.atleast_2d(model.weights_)
    counted = getattr(getattr(model, "weighter_", model), "sample_weight_", None) is not None
    if counted or sparse.issparse(X):
        raise ValueError(
            "A report needs a dense X, and a model that was fitted without sample_weight. "
            "summary() and evaluate() take any fit."
        )
    if weights.shape[1] != len(X):
        raise ValueError(f"The model was fitted to {weights.shape[1]} rows, but X has {len(X)}.")
    page, plain = Page(title), without_weights(model, X, y)
    core: Any = getattr(model, "best_estimator_", model)
    summary = None if isinstance(model, Reweighted) else model.summary()
    if summary is None:
        page.text(
            f"{type(model.weighter).__name__} weights, then {type(model.estimator).__name__}."
        )
    else:
        page.text(summary.title + ".", *summary.facts)
    page.warnings(getattr(getattr(model, "weighter_", model), "warnings_", []))
    _data(page, notes)

    page.heading("Did reweighting help?")
    if test is None:
        page.text(_CANNOT_TELL)
    else:
        models = {"this model": model, "unweighted": plain, **controls(model, X, y)}
        _comparison(page, models, test)

    X = pd.DataFrame(np.asarray(X, dtype=float), columns=names) if names is not None else X
    if linear_part(model, X)[0] is not None:
        _coefficients(page, model, plain, X, intervals)
    if summary is not None:
        page.heading("Bounds and certificate")
        page.text(
            "Each value is the printed constraint, evaluated at the returned point. A dual is the "
            "fall in the objective for each unit that its bound is loosened. It is 0 for a bound "
            "that has slack. It is infinite for a binding bound of 0 on a square, such as an exact "
            "total, where the first slack would gain at an unbounded rate; that is no fault. The "
            "program is not convex, so the certificate is for a local solution."
        )
        if was_standardized(core):
            page.text(
                "The values, bounds and duals in this table are on standardised columns. So is "
                "the imbalance, here and in the plots."
            )
        page.table(summary.bounds)
    if hasattr(model, "cv_results_"):
        page.heading("The search")
        page.table(model.cv_results_.filter(regex="^(?!split)"), index=False)

    mask = None if summary is None else core.balance_mask
    for index, W in enumerate(weights):
        which = f" for class {model.classes_[index]}" if len(weights) > 1 else ""
        page.heading(f"What the weights did{which}")
        _dependence(page, X, W, mask)
        _row(
            page,
            "Correlations before and after",
            partial(_plots.plot_correlations, X, W),
            partial(_plots.plot_worst_pairs, X, W, 10, mask),
        )
        _row(page, "The distribution of the weights", partial(plot_weights, W))
    if summary is not None and len(weights) == 1:
        page.heading("The solution and its neighbours")
        _row(
            page,
            "Convergence and duals",
            partial(plot_convergence, core),
            partial(plot_duals, core),
        )
        _neighbours(page, core, X, y)
    return str(page)


def _selects(model: Any) -> bool:
    steps = model.steps if isinstance(model, Pipeline) else []
    return len(steps) > 1 and isinstance(steps[-2][1], StableSelector)


def _selection_page(
    model: Any, X: Any, y: Any, test: Any, title: str, notes: Sequence[str], intervals: Any
) -> str:
    check_is_fitted(selector := model[-2], "ties_")
    page, ties = Page(title), selector.ties_
    kept = f"{ties['kept'].sum()} of {len(ties)} features"
    page.text(f"StableSelector keeps {kept}, and an unweighted model is fitted to those.")
    page.warnings(selector.warnings_)
    _data(page, notes)
    page.heading("Did selection help?")
    if test is None:
        page.text(_CANNOT_TELL)
    else:
        models = {"this model": model, "unweighted": without_weights(model, X, y)}
        _comparison(page, models, test)
    page.heading("The features")
    page.text(
        "A feature is a suspect if its tie to the target clearly falls once the rows are balanced, "
        "and its coefficient then is a small part of its plain correlation with the target. These "
        "figures are on standardised columns."
    )
    figure, axes = panels(1, 1, 7, 1.6 + 0.2 * min(len(ties), 40))
    _plots.plot_selection(selector, next(axes))
    page.picture(png(figure), "Each feature's tie to the target, before and after balancing")
    page.table(ties.rename_axis(None))
    page.text(
        "Correlated causes can be suspects too. So a suspect is dropped only if its dependence on "
        "the other features, which is an R², largely vanishes once the target is known, and if "
        "balancing clearly lowers the coefficients of such features."
    )
    page.table(selector.evidence_.rename_axis(None))
    if hasattr(model, "coef_"):
        _coefficients(page, model, without_weights(model, X, y), X, intervals)
    return str(page)


def _data(page: Page, notes: Sequence[str]) -> None:
    if notes:
        page.heading("The data")
        page.text(*notes)


def _row(page: Page, description: str, *plots: Callable[..., Any]) -> None:
    figure, axes = panels(1, len(plots), 5.2 if len(plots) > 1 else 7, 4.2)
    for plot, ax in zip(plots, axes):
        plot(ax=ax)
    page.picture(png(figure), description)


def _comparison(page: Page, models: dict[str, Any], test: Any) -> None:
    results = {name: evaluate(each, *test) for name, each in models.items()}
    _verdict(page, change := paired_change(models["this model"], models["unweighted"], *test))
    errors = {name: each.average for name, each in results.items()}
    page.text(*explain(errors, is_gain=change.high < 0))
    scores = {name: [e.average, e.stability, e.worst] for name, e in results.items()}
    page.table(
        pd.DataFrame(scores, ["average RMSE", "stability (its spread)", "worst environment"])
    )
    _row(page, "Error by environment", partial(_plots.plot_environments, results))
    page.table(pd.concat({name: e.by_environment for name, e in results.items()}, axis=1))


def _verdict(page: Page, change: Change) -> None:
    side = "below" if change.estimate < 0 else "above"
    finding = f"The average error is {abs(change.estimate):.1%} {side} the unweighted model's."
    if abs(change.estimate) < NEGLIGIBLE:
        page.text("It made no real difference: the average errors are within 0.5%.")
    elif change.high < 0:
        page.text(f"Yes. {finding}")
    elif change.low > 0:
        page.warnings([f"No. {finding}"])
    else:
        page.text(f"These rows cannot tell. {finding} That much could be chance.")
    page.text(
        f"A paired 95% interval for the change runs from {change.low:+.1%} to {change.high:+.1%}. "
        "It allows for the chance in the test rows, but not for other training rows or other "
        "environments."
    )


def _dependence(page: Page, X: Any, W: Any, mask: Any) -> None:
    table = dependence(X, W, mask)
    if table.isna().any(axis=None):
        return
    page.text(
        "Covariances can fall because the weights shrink the variances, while the features stay as "
        "correlated as they were. Each figure is a root mean square over the balanced pairs, of "
        "features that are standardised before weighting; the variance is a mean."
    )
    page.table(table)


def _coefficients(page: Page, model: Any, plain: Any, X: Any, intervals: Any) -> None:
    page.heading("Coefficients")
    page.text("These are in the units of the columns that the model was given.")
    tables = []
    for title, each in (("this model", model), ("unweighted", plain)):
        table = coefficient_table(*linear_part(each, X))
        titles = [title] if table.shape[1] == 1 else [f"{title}: {c}" for c in model.classes_]
        tables.append(table.set_axis(titles, axis=1))
    if intervals is not None:
        if list(getattr(intervals, "index", ())) != list(tables[0].index):
            raise ValueError("intervals must come from bootstrap, for this model's features.")
        page.text("Low and high are from the bootstrap, which learns the weights in each resample.")
        tables.insert(1, intervals[["lower", "upper"]].set_axis(["low", "high"], axis=1))
    page.table(pd.concat(tables, axis=1))


def _neighbours(page: Page, model: Any, X: Any, y: Any) -> None:
    n, p = np.shape(X)
    if n * p * p > _MOST_ENTRIES or not model.uniform_imbalance_:
        page.text(
            "The frontier and the coefficient path are left out: this table is too large to refit "
            "quickly, or has nothing to balance. See stablecvx.tuning for both."
        )
        return
    probe = like(model).set_params(solver="auto", solver_options=None)
    balance, dispersion = map(model.paper_program.bound_for, ("balance", "dispersion"))
    probe.set_params(beta_solver=None, n_restarts=0, scheme="two_stage", **{dispersion: np.inf})
    try:
        edge = frontier(probe, X, (1.0, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4))
        least = edge[balance].min()
        values = least + np.array([0.1, 0.2, 0.4, 0.7, 1]) * (model.uniform_imbalance_ - least)
        path = bound_path(probe, X, y, balance, values.tolist())
    except (StableCVXError, ValueError) as error:  # a variant may have no frontier
        page.warnings([f"The frontier could not be traced: {error}"])
        return
    path.coefficients.loc[:] *= np.std(np.asarray(X, dtype=float), axis=0)
    page.text(
        "Left: what balance costs in sample size. Right: the two-stage coefficients, for one "
        "standard deviation of each feature, as the balance bound loosens to no weighting at all."
    )
    _row(
        page,
        "The frontier and the coefficient path",
        partial(plot_frontier, edge, model),
        partial(plot_path, path),
    )
