import numpy as np
import pytest
from scipy.stats import ks_2samp

from stablecvx import datasets
from stablecvx.datasets import _generators
from stablecvx.metrics import average_error, effective_sample_size, stability_error

BETA = np.array([1 / 3, -2 / 3, 1, -1 / 3, 2 / 3])


def by_the_book(structure, outcome, r, rng):
    """Draw every feature, then keep each row with the stated probability."""
    Z, V, noise = (rng.standard_normal((100_000, k)) for k in (6, 5, 5))
    S = 0.8 * Z[:, :5] + 0.2 * Z[:, 1:]
    if structure == "s_to_v":
        V = 0.8 * S + 0.2 * np.roll(S, -1, axis=1) + noise
    if structure == "v_to_s":
        S = 0.2 * V + 0.8 * np.roll(V, -1, axis=1) + noise
    product = S[:, :3].prod(axis=1)
    f = S @ BETA + (product if outcome == "poly" else np.exp(product))
    keep = rng.random(len(f)) < abs(r) ** (-5 * np.abs(f - np.sign(r) * V[:, -1]))
    return np.c_[S, V, f + 0.3 * rng.standard_normal(len(f))][keep]


@pytest.mark.parametrize("structure", ["independent", "s_to_v", "v_to_s"])
@pytest.mark.parametrize(("outcome", "r"), [("poly", 1.7), ("exp", -2.5), ("poly", 1.05)])
def test_selection_bias_matches_plain_rejection(structure, outcome, r):
    expected = by_the_book(structure, outcome, r, np.random.default_rng(0))
    data = datasets.make_selection_bias(
        10_000, r=r, structure=structure, outcome=outcome, random_state=1
    )
    found = np.c_[data.X, data.y]
    assert np.corrcoef(found.T) == pytest.approx(np.corrcoef(expected.T), abs=0.06)
    assert min(ks_2samp(a, b).pvalue for a, b in zip(found.T, expected.T)) > 1e-4
    assert data.beta.tolist() == pytest.approx([*BETA, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("structure", ["independent", "s_to_v", "v_to_s"])
@pytest.mark.parametrize("p", [6, 7, 8, 10])
def test_a_seed_gives_the_same_rows_however_the_processor_rounds(structure, p, monkeypatch):
    def rows():
        return datasets.make_selection_bias(5, p, structure=structure, random_state=0).X

    expected, exact, rng = rows(), _generators._mixing(p, structure), np.random.default_rng(0)
    monkeypatch.setattr(
        _generators, "_mixing", lambda *_: exact * (1 + rng.normal(0, 2e-16, exact.shape))
    )
    for _ in range(20):
        np.testing.assert_allclose(rows(), expected, atol=1e-9)


def test_binary_selection_bias():
    data = datasets.make_binary_selection_bias(20_000, 20, 0.8, random_state=0)
    agreement = (data.X == data.y[:, None]).mean(axis=0)
    assert agreement[10:] == pytest.approx([0.5] * 8 + [0.8] * 2, abs=0.015)
    margin = (2 * data.X - 1) @ data.beta
    assert np.array_equal((margin > 0)[np.abs(margin) > 0.6], data.y[np.abs(margin) > 0.6])


def test_collinear():
    data = datasets.make_collinear(20_000, 4, -0.7, random_state=0)
    assert np.corrcoef(data.X.T) == pytest.approx(
        np.kron(np.eye(2), [[1, -0.7], [-0.7, 1]]), abs=0.03
    )
    assert np.std(data.y - data.X @ data.beta - data.X[:, :3].prod(axis=1)) == pytest.approx(
        1, abs=0.02
    )


@pytest.mark.parametrize(
    "name", ["selection_bias", "binary_selection_bias", "collinear", "collinear_toy"]
)
def test_generators_are_seeded(name):
    first, again, other = (
        getattr(datasets, f"make_{name}")(50, random_state=s).X for s in (0, 0, 1)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("selection_bias", {"r": 0.5}, "bias rate"),
        ("selection_bias", {"r": np.nan}, "bias rate"),
        ("selection_bias", {"p": 4}, "at least 6"),
        ("binary_selection_bias", {"r": 1.0}, "bias rate"),
        ("collinear", {"rho": 1.0}, "no covariance matrix"),
        ("collinear", {"rho": -0.6, "block_size": 3}, "no covariance matrix"),
    ],
)
def test_bad_settings(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(datasets, f"make_{name}")(**options)


def test_metrics():
    assert (average_error([1, 2, 6]), stability_error([1, 2, 6])) == pytest.approx((3, 7**0.5))
    assert effective_sample_size([2, 2, 0]) == 2
    with pytest.raises(ValueError, match="at least 2"):
        stability_error([1])


@pytest.mark.parametrize(
    ("name", "rows", "environments"),
    [
        ("king_county", 21_613, 6),
        ("adult", 48_842, 10),
        ("heart_disease", 920, 4),
        ("wine_quality", 6_497, 2),
        ("bike_sharing", 17_379, 4),
        ("student", 649, 2),
    ],
)
def test_loaders_account_for_every_row(public_data, name, rows, environments):
    data = getattr(datasets, f"load_{name}")(public_data)
    assert len(data.X) + data.dropped == rows
    assert data.environment.nunique() == environments
    assert data.split()[1].nunique() > 1


def test_a_missing_or_wrong_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="kc_house_data.csv"):
        datasets.load_king_county(tmp_path)
    for name in "kc_house_data.csv", "adult.data":
        (tmp_path / name).write_text("a,b\n1,2\n")
    for load in datasets.load_king_county, datasets.load_adult:
        with pytest.raises(ValueError, match="not the published"):
            load(tmp_path)


def kdd_by_the_book(structure, r, rng):
    """p = 10, so S is the first four features and the last four are biased."""
    G = rng.standard_normal((150_000, 10))
    X, noise = 1.0 * (G >= 0), 2 * rng.standard_normal(G.shape)
    for j in range(6) if structure == "s_to_v" else ():
        X[:, 4 + j] = G[:, j % 4] + G[:, (j + 1) % 4] + noise[:, j] > 1
    for j in range(4) if structure == "v_to_s" else ():
        X[:, j] = G[:, 4 + j] + G[:, 5 + j] + noise[:, j] > 1
    z = X[:, :3] @ [3, -6, 10] + 5 * X[:, 3] * X[:, 4]
    y = 1 / (1 + np.exp(-z)) + 0.2 * rng.standard_normal(len(z)) >= 0.5
    chances = np.where(X[:, 6:] == (z >= 0)[:, None], r, 1 - r)
    return np.c_[X, y][(rng.random(chances.shape) < chances).all(axis=1)]


@pytest.mark.parametrize("structure", datasets.STRUCTURES)
@pytest.mark.parametrize("r", [0.2, 0.75])
def test_the_kdd_generator_matches_plain_rejection(structure, r):
    expected = kdd_by_the_book(structure, r, np.random.default_rng(0))
    data = datasets.make_logistic_selection_bias(20_000, 10, r, structure=structure, random_state=1)
    found = np.c_[data.X, data.y]
    products = [rows.T @ rows / len(rows) for rows in (found, expected)]
    assert products[0] == pytest.approx(products[1], abs=0.03)


def test_the_kdd_coefficients_and_bad_input():
    data = datasets.make_logistic_selection_bias(5, 20, random_state=0)
    assert data.beta.tolist() == [6, -13, 20, -6, 13, -20] + [0] * 14
    for name, value in {"r": 1.7, "p": 9, "structure": "other"}.items():
        with pytest.raises(ValueError, match=name):
            datasets.make_logistic_selection_bias(**{name: value})


@pytest.mark.parametrize("structure", ["independent", "s_to_v"])
def test_the_published_protocol_is_as_plain_rejection_sampling(structure):
    random, p, r = np.random.default_rng(0), 18, 0.6
    X = 1.0 * (random.random((100_000, p)) < 0.5)
    for j in range(8 * (structure == "s_to_v")):
        X[:, p - 8 + j] = X[:, j] + X[:, j + 1] + random.normal(0, 2, len(X)) > 1
    z = X[:, :6] @ [6, -12, 18, -6, 12, -18] + p * (X[:, 6] * X[:, 7] + X[:, 7] * X[:, 8])
    y = 1 / (1 + np.exp(-z)) + random.normal(0, 0.2, len(X)) >= 0.5
    chances = np.where(X[:, -8:] == (z >= 0)[:, None], r, 1 - r).prod(axis=1) / r**8
    expected = np.c_[X, y][random.random(len(X)) < chances]
    options = {"structure": structure, "protocol": "published", "random_state": 1}
    data = datasets.make_logistic_selection_bias(20_000, p, r, **options)
    products = [rows.T @ rows / len(rows) for rows in (np.c_[data.X, data.y], expected)]
    assert products[0] == pytest.approx(products[1], abs=0.02)
    assert data.stable.tolist() == [True] * 9 + [False] * 9
    with pytest.raises(ValueError, match="p=16 is too few"):
        datasets.make_logistic_selection_bias(p=16, **options)


def test_the_bias_terms_follow_the_weakest_direction():
    product, linear, sign = (
        datasets.make_collinear(200, 4, random_state=0, bias_term=term)
        for term in ("product", "linear", "sign")
    )
    unbiased = product.y - product.X[:, :3].prod(axis=1)
    weakest = product.X @ np.linalg.svd(product.X)[2][-1]
    assert np.abs(linear.y - unbiased) == pytest.approx(np.abs(weakest))
    assert sign.y - unbiased == pytest.approx(0.5 * np.sign(linear.y - unbiased))


def test_office_caltech(public_data):
    data = datasets.load_office_caltech(public_data)
    sizes = {"caltech": 1123, "amazon": 958, "webcam": 295, "dslr": 157}
    assert data.environment.value_counts().to_dict() == sizes
    assert data.X.shape[1] == 800 and data.y.nunique() == 10


def test_office_caltech_names_a_file_that_is_not_the_published_one(tmp_path):
    (tmp_path / "amazon_SURF_L10.mat").write_text("<html>Not found</html>")
    with pytest.raises(ValueError, match="amazon_SURF_L10.mat is not the published file"):
        datasets.load_office_caltech(tmp_path)
