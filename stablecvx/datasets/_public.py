"""Loaders for the user's own copies of seven public data sets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from .._common import Location

_KING_COUNTY = (
    "bedrooms bathrooms sqft_living sqft_lot floors view condition grade sqft_basement lat "
    "long sqft_living15"
)
_ADULT = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race "
    "sex capital-gain capital-loss hours-per-week native-country income"
)
_HEART = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num"
_HEART_COMMON = "age sex cp trestbps restecg thalach exang oldpeak"
_BIKE = "hr holiday weekday workingday weathersit temp atemp hum windspeed yr"


@dataclass(frozen=True)
class Environments:
    """A table split into environments.

    Attributes
    ----------
    X : DataFrame
        Text columns are left as text.
    y, environment : Series
        Each row's target, and the name of its environment.
    train : str
        The environment that the studies train on.
    dropped : int
        Rows of the files left out for a missing value.
    """

    X: pd.DataFrame
    y: pd.Series
    environment: pd.Series
    train: str
    dropped: int = 0

    def split(self, environment: str | None = None) -> tuple[pd.DataFrame, pd.Series]:
        """X and y of one environment, by default the training one."""
        rows = self.environment == (self.train if environment is None else environment)
        if not rows.any():
            known = ", ".join(sorted(set(self.environment)))
            raise ValueError(f"No environment is called {environment!r}; there are {known}.")
        return self.X[rows], self.y[rows]


def _find(path: Location, folder: str, name: str) -> Path:
    """``path`` is the file, its folder, or the folder above that."""
    given = Path(path)
    places = [given] if given.is_file() else [given / name, given / folder / name]
    file = next((place for place in places if place.is_file()), None)
    if file is None:
        raise FileNotFoundError(f"{name} was not found at {given}. Download it first.")
    return file


def _read(
    path: Location, folder: str, name: str, needs: Sequence[str], **options: Any
) -> pd.DataFrame:
    file = _find(path, folder, name)
    names = options.pop("names", None)
    try:
        table = pd.read_csv(file, header=None if names else 0, **options)
        if names:
            table.columns = names
        if absent := [column for column in needs if column not in table]:
            raise ValueError(f"it has no column {absent[0]!r}")
        table[list(needs)] = table[list(needs)].apply(pd.to_numeric)
        if table.empty:
            raise ValueError("it has no rows")
    except ValueError as error:
        raise ValueError(f"{file} is not the published {name}: {str(error).strip()}.") from None
    return table


def _check_folder(path: Location) -> None:
    if Path(path).is_file():
        raise ValueError(f"This data set has several files; give their folder, not {path}.")


def _stack(
    path: Location, folder: str, files: dict[str, str], needs: Sequence[str], **options: Any
) -> pd.DataFrame:
    _check_folder(path)
    parts = [
        _read(path, folder, name, needs, **options).assign(file=key) for key, name in files.items()
    ]
    return pd.concat(parts, ignore_index=True)


def _complete(X: pd.DataFrame, y: pd.Series, environment: pd.Series, train: str) -> Environments:
    kept = X.notna().all(axis=1) & y.notna()
    return Environments(
        X[kept], y[kept], environment[kept].rename("environment"), train, int((~kept).sum())
    )


def load_king_county(path: Location, features: Sequence[str] | None = None) -> Environments:
    """House prices (``kc_house_data.csv``), by year built in 20-year bins.


    Parameters
    ----------
    path
        The file, its folder, or the folder above that.
    features
        Numeric columns of the file, in place of the usual twelve.
    """
    features = _KING_COUNTY.split() if features is None else list(features)
    needs = list(dict.fromkeys([*features, "price", "yr_built"]))
    table = _read(path, "kc_house", "kc_house_data.csv", needs)
    period = (table["yr_built"] // 20 * 20).map(lambda year: f"{year}-{year + 19}")
    return _complete(table[features], table["price"], period, "1900-1919")


def load_adult(path: Location) -> Environments:
    """Income above 50K (``adult.data``, ``adult.test``), by race and sex.

    Parameters
    ----------
    path
        The file, its folder, or the folder above that.
    """
    files = {"train": "adult.data", "test": "adult.test"}
    options = {"names": _ADULT.split(), "skipinitialspace": True, "comment": "|", "na_values": "?"}
    table = _stack(path, "adult", files, ["age", "hours-per-week"], **options)
    X = table.drop(columns=["fnlwgt", "education", "race", "sex", "income", "file"])
    y = table["income"].str.startswith(">").astype(int)
    return _complete(X, y, table["race"] + " " + table["sex"], "White Male")


def load_heart_disease(path: Location) -> Environments:
    """Heart disease (``processed.*.data``) by hospital, on the features that all four recorded.

    Parameters
    ----------
    path
        The file, its folder, or the folder above that.
    """
    files = {
        key: f"processed.{key}.data" for key in ("cleveland", "hungarian", "switzerland", "va")
    }
    table = _stack(
        path, "heart_disease", files, _HEART.split(), names=_HEART.split(), na_values="?"
    )
    X = table[_HEART_COMMON.split()].replace({"trestbps": {0: float("nan")}})
    return _complete(X, (table["num"] > 0).astype(int), table["file"], "cleveland")


def load_wine_quality(path: Location) -> Environments:
    """Wine quality (``winequality-red.csv``, ``winequality-white.csv``), by colour.

    Parameters
    ----------
    path
        The file, its folder, or the folder above that.
    """
    files = {colour: f"winequality-{colour}.csv" for colour in ("red", "white")}
    table = _stack(path, "wine_quality", files, ["quality", "alcohol"], sep=";")
    return _complete(
        table.drop(columns=["quality", "file"]), table["quality"], table["file"], "red"
    )


def load_bike_sharing(path: Location) -> Environments:
    """Hourly rentals (``hour.csv``), by season. Given ``day.csv`` itself, daily ones.

    Parameters
    ----------
    path
        The file, its folder, or the folder above that.
    """
    features = _BIKE.split()[Path(path).name == "day.csv" :]
    table = _read(path, "bike_sharing", "hour.csv", [*features, "cnt", "season"])
    return _complete(
        table[features], table["cnt"], "season " + table["season"].astype(str), "season 2"
    )


def load_student(path: Location) -> Environments:
    """Final grades (``student-por.csv``, or ``student-mat.csv`` if given), by school.

    Parameters
    ----------
    path
        The file, its folder, or the folder above that.
    """
    table = _read(path, "student", "student-por.csv", ["G1", "G2", "G3"], sep=";")
    return _complete(
        table.drop(columns=["school", "G1", "G2", "G3"]), table["G3"], table["school"], "GP"
    )


def load_office_caltech(path: Location) -> Environments:
    """Images of ten classes (``*_SURF_L10.mat``), by domain. X counts 800 SURF visual words.

    Parameters
    ----------
    path
        The file, its folder, or the folder above that.
    """
    _check_folder(path)
    parts = []
    for domain in ("amazon", "Caltech10", "dslr", "webcam"):
        file = _find(path, "office_caltech", f"{domain}_SURF_L10.mat")
        try:
            arrays = loadmat(file)
            counts = pd.DataFrame(arrays["fts"].astype(float)).add_prefix("word")
            name = domain.lower().removesuffix("10")
            parts.append(counts.assign(label=np.ravel(arrays["labels"]).astype(int), domain=name))
        except (KeyError, ValueError, OSError, IndexError, MatReadError) as error:
            raise ValueError(f"{file} is not the published file: {error!r}.") from None
    table = pd.concat(parts, ignore_index=True)
    X = table.drop(columns=["label", "domain"])
    return _complete(X, table["label"], table["domain"], "amazon")
