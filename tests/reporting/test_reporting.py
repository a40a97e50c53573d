from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from oracles import ESTIMATOR, both, uncentred

from stablecvx import DWR, report, reporting

HOSTILE = ["<script>alert(1)</script>", r"$\frac{$", "_a & b"]


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@both
def test_report_is_self_contained_and_names_stay_text(kind, tmp_path):
    X, y = uncentred(kind, 120)
    X = pd.DataFrame(X, columns=HOSTILE)
    model = ESTIMATOR[kind](solver="DUAL").fit(X, y)
    report(model, X, y, tmp_path / "r.html", test=(X, y, np.repeat(HOSTILE, 40)), title=HOSTILE[0])
    page = Parsed((tmp_path / "r.html").read_text("utf-8"))
    assert "script" not in page.tags
    assert all(name in page.text for name in HOSTILE)
    assert len(page.sources) == 5
    assert all(source.startswith("data:image/png") for source in page.sources)
    assert "Certified local solution" in page.text
    assert "above the unweighted model's" in page.text  # on its own rows, that one is best


def test_plots_show_the_data():
    X, y = uncentred("dwr")
    model = DWR().fit(X, y)
    image = (
        reporting.plot_correlations(X, model.weights_, Figure().subplots()).images[0].get_array()
    )
    after = np.cov(X.T, aweights=model.weights_)
    assert image[1, 0] == pytest.approx(np.corrcoef(X.T)[0, 1])
    assert image[0, 1] == pytest.approx(after[0, 1] / np.sqrt(after[0, 0] * after[1, 1]))
    (histogram,) = reporting.plot_weights(model.weights_, Figure().subplots()).patches
    assert histogram.get_data().values.sum() == len(X)


def test_a_profile_gives_no_credit_for_an_unsolved_problem():
    times = pd.DataFrame({"fast": [1, np.nan], "slow": [4, 9]})
    fast, slow = reporting.plot_profile(times, Figure().subplots()).lines
    assert fast.get_ydata()[-1] == 0.5
    assert slow.get_xydata()[1:3].tolist() == [[1, 0.5], [4, 1]]
