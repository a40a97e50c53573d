"""The studies on public files."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import joblib
import numpy as np
from sklearn.multiclass import OneVsRestClassifier

from ... import datasets
from ..._common import Location, l1_logistic, location_and_scale
from ...datasets import Environments
from ...tables import Encoder
from ._methods import SELECT_LOGISTIC, SELECT_OLS, named
from ._papers import SRDO_METHODS
from ._study import Case, Split

_REGRESSORS = (
    "OLS",
    "Ridge",
    "Lasso",
    "Huber",
    "DWR",
    "DWR, two-stage",
    "SRDO",
    "DWRCV",
    SELECT_OLS,
)
_CLASSIFIERS = ("Logistic", "Logistic L1", "CRLR", "CRLR, class share", "CRLRCV", SELECT_LOGISTIC)
_ROWS, _QUICK_ROWS = 4000, 400
#: Categories with less than this share of the training rows are pooled.
_RARE = 0.02
#: SRDO's paper uses 16 features and names four. The rest are our guess.
_HOUSE_FEATURES = (
    *("bedrooms", "bathrooms", "sqft_living", "sqft_lot", "floors", "waterfront", "view"),
    *("condition", "grade", "sqft_basement", "yr_built", "yr_renovated", "lat", "long"),
    *("sqft_living15", "sqft_lot15"),
)


def _draw(data: Environments, most_rows: int, seed: int) -> Split:
    """Train on a sample of the training environment, and test on all the others."""
    inside = (data.environment == data.train).to_numpy()
    count = min(most_rows, int(0.9 * inside.sum()))
    train = np.sort(
        np.random.default_rng(seed).choice(np.flatnonzero(inside), count, replace=False)
    )
    frame = data.X.copy()
    for name in frame.select_dtypes(exclude="number"):
        shares = frame[name].iloc[train].value_counts(normalize=True)
        frame[name] = frame[name].where(frame[name].isin(shares.index[shares >= _RARE]), "(rare)")
    encoder = Encoder.fit(frame.iloc[train])
    X, y = encoder.transform(frame)[0].to_numpy(), data.y.to_numpy()
    location, scale = location_and_scale(X[train])
    X = (X - location) / scale
    if data.y.nunique() > 2:
        y = (y - y[train].mean()) / y[train].std()
    test = X[~inside], y[~inside], data.environment.to_numpy()[~inside]
    return Split(X[train], y[train], *test, balance_mask=encoder.balance_mask)


def real_cases(quick: bool, folder: Location) -> list[Case]:
    houses = datasets.load_king_county(folder)
    sets = {
        "King County, price": houses,
        "King County, log price": replace(houses, y=np.log(houses.y)),
        "Bike sharing": datasets.load_bike_sharing(folder),
        "Wine": datasets.load_wine_quality(folder),
        "Heart disease": datasets.load_heart_disease(folder),
        "Student": datasets.load_student(folder),
        "Adult": datasets.load_adult(folder),
    }
    most_rows = _QUICK_ROWS if quick else _ROWS
    return [
        Case(
            {"study": "real", "problem": name},
            partial(_draw, data, most_rows),
            named(*(_CLASSIFIERS if data.y.nunique() == 2 else _REGRESSORS)),
            classifies=data.y.nunique() == 2,
            repeats=1 if quick else 3,
            fingerprint=[most_rows, joblib.hash(data.y.to_numpy())],
        )
        for name, data in list(sets.items())[: 5 if quick else None]
    ]


def _draw_houses(data: Environments, seed: int) -> Split:
    """As in SRDO's paper, the first test period is the training set. Prices are in $1000."""
    inside = (data.environment == data.train).to_numpy()
    X, y = data.X.to_numpy(float), data.y.to_numpy() / 1000
    location, scale = location_and_scale(X[inside])
    X = (X - location) / scale
    return Split(X[inside], y[inside], X, y, data.environment.to_numpy())


def king_county_case(folder: Location) -> Case:
    data = datasets.load_king_county(folder, _HOUSE_FEATURES)
    methods = named(*SRDO_METHODS, "SRDO, authors", "Decorrelator, 0.1%")
    return Case(
        {"study": "srdo", "problem": "King County"},
        partial(_draw_houses, data),
        methods,
        classifies=False,
        repeats=10,
        fingerprint=[*methods, joblib.hash(data.y.to_numpy())],
        origin="paper",
        shift="period built",
        source=("SRDO", "King County"),
    )


def _draw_images(data: Environments, domain: str, seed: int) -> Split:
    """Train on one whole domain, and test on the other three. A word is present or it is not."""
    inside = (data.environment == domain).to_numpy()
    X = 1.0 * (data.X.to_numpy() > 0)
    y = data.y.to_numpy()
    return Split(X[inside], y[inside], X[~inside], y[~inside], data.environment.to_numpy()[~inside])


def office_caltech_cases(folder: Location) -> list[Case]:
    """The 12 ordered pairs of domains in CRLR's paper. Each class is fitted against the rest."""
    data = datasets.load_office_caltech(folder)
    baselines = {**named("Logistic"), "Logistic L1": l1_logistic()}
    methods = {name: OneVsRestClassifier(each) for name, each in baselines.items()}
    return [
        Case(
            {"study": "crlr", "problem": f"Office-Caltech, from {domain}"},
            partial(_draw_images, data, domain),
            methods | named("CRLR"),
            classifies=True,
            repeats=1,
            fingerprint=[*methods, joblib.hash(data.y.to_numpy())],
            origin="paper",
            shift="test domain",
        )
        for domain in data.environment.unique()
    ]
