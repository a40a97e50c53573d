"""The scenes, their visual words, and the boxes on them."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from stablecvx.datasets import VisualWords, make_scenes
from stablecvx.reporting import plot_patches
from stablecvx.studies import reproduce


def cells(images):
    return [
        [image[i : i + 8, j : j + 8] for i in range(0, 32, 8) for j in range(0, 32, 8)]
        for image in images
    ]


@pytest.mark.parametrize("r", [0.0, 0.8])
def test_the_flags_mark_the_digit_and_grass_agrees_with_the_label_at_the_rate(r):
    images, y, on_object = make_scenes(1000, r, random_state=0)
    assert images.shape == (1000, 32, 32, 3) and images.min() >= 0 and images.max() <= 1
    pixels = np.array(cells(images))
    has_black = pixels.min(axis=(2, 3, 4)) == 0
    assert np.array_equal(has_black, on_object) and set(on_object.sum(axis=1)) == {4}
    colours = pixels[~on_object].reshape(1000, -1, 3).mean(axis=1)
    assert np.mean((colours.argmax(axis=1) == 1) & (colours[:, 0] < 0.3) == y) == pytest.approx(
        r, abs=0.04
    )
    assert np.array_equal(make_scenes(1000, r, random_state=0).images, images)


def test_no_digit_is_in_both_subsets():
    def digits(subset):
        images, _, on_object = make_scenes(1500, 0.5, subset, random_state=0)
        return {x.tobytes() for x in np.array(cells(images))[on_object].reshape(1500, -1)}

    train, test = digits("train"), digits("test")
    assert min(len(train), len(test)) > 400 and not train & test


def test_words_are_the_nearest_centres_and_those_that_go_together_are_merged():
    images = make_scenes(300, random_state=0).images
    model = VisualWords(20).fit(images)
    distances = np.square(np.array(cells(images[:5]))[:, :, None] - model.centres_)
    assert np.array_equal(
        model.words(images[:5]), model.columns_[distances.sum((3, 4, 5)).argmin(2)]
    )
    present = model.transform(images)
    assert [set(np.flatnonzero(row)) for row in present] == list(map(set, model.words(images)))
    assert len(model.get_feature_names_out()) == present.shape[1]

    # Black and white always come together, and grey alone.
    halves = np.repeat([[0.0] * 8 + [1.0] * 8], 16, axis=0)
    merged = VisualWords(3, grid=2).fit([halves, np.full((16, 16), 0.5)] * 4)
    assert merged.transform([halves, np.full((16, 16), 0.5)]).sum(axis=0).tolist() == [1, 1]


def test_a_users_images_give_the_same_words_however_they_are_stored():
    images = (255 * make_scenes(60, random_state=0).images).astype(np.uint8)
    model = VisualWords(8).fit(images)
    expected = model.words(images / 255)
    with_alpha = np.concatenate([images, np.full((60, 32, 32, 1), 255, np.uint8)], axis=3)
    mixed = [x.repeat(1 + k % 3, axis=0).repeat(3, axis=1) for k, x in enumerate(images)]
    inks = [Image.fromarray(x).convert("CMYK") for x in images]
    for stored in (images, with_alpha, mixed, images.astype(int), inks):
        assert np.array_equal(model.words(stored), expected)
    grey = images[:, :30, :27, 1]
    assert np.array_equal(model.words(grey), model.words(np.stack([grey] * 3, axis=3)))
    labels = np.arange(60) % 2
    assert (
        make_pipeline(clone(model), LogisticRegression()).fit(grey, labels).predict(grey).size == 60
    )
    for wrong, message in [
        (images[0], "single image in a list"),
        (images.reshape(60, -1), "shape"),
        (images * np.nan, "not finite"),
        (images * 1.0, "far brighter"),
        ([], "no image"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.words(wrong)


def test_the_boxes_are_on_the_cells_with_the_largest_coefficient():
    words = np.array([[0, 1, 2, 1], [0, 0, 2, 0]])
    ax = plot_patches(np.zeros((2, 9, 9)), words, [0.5, 2, -3], ax=Figure().add_subplot())
    corners = [patch.get_xy() for patch in ax.patches]
    left = ax.images[1].get_extent()[0]
    assert corners == [(0.5, 0), (0.5, 0.5), (left, 0), (left + 0.5, 0), (left + 0.5, 0.5)]
    with pytest.raises(ValueError, match="columns below 2"):
        plot_patches(np.zeros((2, 9, 9)), words, [1, 2])


@pytest.mark.slow
def test_the_study_finds_that_weights_or_tuning_move_the_boxes(tmp_path):
    result = reproduce("scenes", tmp_path, quick=True, progress=False)
    boxes = result.summary.query("metric == 'top_box'").set_index("method")["mean"]
    assert min(boxes["CRLR"], boxes["Logistic, tuned"]) > boxes["Logistic"] + 0.2
    accuracy = result.summary.query("metric == 'accuracy' and method == 'Logistic'")["mean"]
    assert accuracy.is_monotonic_increasing and len(accuracy) == 5
    assert "not picked by eye" in result.report.read_text("utf-8")
