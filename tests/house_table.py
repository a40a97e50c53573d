"""A small table for the command's tests."""

import json

import numpy as np
import pandas as pd


def houses(n=80):
    rng = np.random.default_rng(0)
    area = rng.normal(1500, 400, n).round(2)
    age = (40 - area / 100 + rng.normal(0, 5, n)).round(1)
    town = rng.choice(["Köln", "Saint Malo", "Århus"], n)
    price = (200 * area - 900 * age + 2e4 * (town == "Köln") + rng.normal(0, 1e4, n)).round(2)
    return pd.DataFrame({"area": area, "age": age, "town": town, "price": price})


def fit(command, file, *flags, target="price"):
    status, output, error = command(
        "fit", file, "--target", target, "--json", "--solver", "DUAL", *flags
    )
    assert status == 0, error
    return json.loads(output)


def assert_refused(result, *words):
    status, output, error = result
    assert status != 0 and output == ""
    assert error.count("\n") == 1
    assert all(word in error for word in words), error
