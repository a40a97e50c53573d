"""scikit-learn's logistic regression, whose penalty is spelled differently from version 1.10."""

from __future__ import annotations

from typing import Any

from sklearn.linear_model import LogisticRegression

_HAS_ALPHA = "alpha" in LogisticRegression().get_params()


def logistic_penalty(C: Any) -> dict[str, Any]:
    """The argument that gives the penalty a weight of 1 / C. C may be an array, for a grid."""
    return {"alpha": 1 / C} if _HAS_ALPHA else {"C": C}


def l1_logistic(C: float = 1.0, intercept_scaling: float = 1.0, **options: Any) -> Any:
    """Only liblinear, which 1.10 retires, penalises the intercept and so takes its scaling."""
    if not _HAS_ALPHA:
        options |= {"solver": "liblinear", "intercept_scaling": intercept_scaling}
    return LogisticRegression(l1_ratio=1.0, random_state=0, **logistic_penalty(C), **options)
