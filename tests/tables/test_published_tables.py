"""Tables as statistical offices and spreadsheets leave them, and how messages name options."""

import json

import numpy as np
import pandas as pd
import pytest

from stablecvx import TableModel, evaluate, load, save


def plots(n=50):
    random = np.random.default_rng(2)
    rain, sun = random.uniform(20, 90, n).round(1), random.normal(8, 2, n).round(2)
    watered = random.random(n) < 0.5
    crop = (0.5 * rain - 3 * sun + 6 * watered + random.normal(size=n)).round(2)
    farm = random.choice(["Hill", "Vale"], n)
    return pd.DataFrame({"farm": farm, "rain": rain, "sun": sun, "watered": watered, "crop": crop})


def fit(command, file, *flags):
    status, out, err = command("fit", file, "--target", "crop", "--json", *flags)
    return json.loads(out)["coefficients"] if status == 0 else None, err


@pytest.fixture
def clean(command):
    plots().to_csv("clean.csv", index=False)
    return fit(command, "clean.csv")[0]


FOOTERS = [
    ["", "Source: a survey of farms."],
    ["Source: Annual report, 2021, table 4, page 17, revised, and more, and more"],
    ["Note: rain is in mm,", "and sun in hours a day.", "* provisional"],
    [",,,,", "Figures are rounded,,,,", "Downloaded in May,,,,"],
    ["All figures are provisional"],
    ["", '"Notes: (a) estimated, (b) revised"', "", "Copyright 2020"],
]


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("footer", FOOTERS)
def test_notes_below_the_table_are_left_out_with_a_note(footer, kind, command, clean):
    if kind == "csv":
        with open("t.csv", "w") as file:
            file.write(plots().to_csv(index=False) + "\n".join(footer) + "\n")
    else:
        notes = pd.DataFrame({"rain": [line.strip(",") or None for line in footer]})
        pd.concat([plots().set_index("rain").reset_index(), notes]).to_excel("t.xlsx", index=False)
    found, err = fit(command, f"t.{kind}")
    assert found == pytest.approx(clean, rel=1e-4) and "as a note below the table" in err


def test_a_last_row_with_gaps_is_still_data(command):
    with open("t.csv", "w") as file:
        file.write(plots().to_csv(index=False) + "High Farm,,,,\n")
    found, err = fit(command, "t.csv")
    assert found is None and "missing values" in err


@pytest.mark.parametrize("mark", [".", "..", "-", "*", "not asked"])
def test_a_column_that_is_mostly_a_mark_for_a_gap(mark, command):
    table = plots().astype({"sun": object})
    table.loc[table.index % 4 > 0, "sun"] = mark
    table.to_csv("t.csv", index=False)
    found, err = fit(command, "t.csv", "--missing", "impute")
    assert found is None and f"'sun' is numeric, but row 3 of t.csv has {mark!r}" in err
    assert "sun" in fit(command, "t.csv", "--missing", "impute", f"--na={mark}")[0]


def test_unique_codes_with_leading_zeros_are_an_identifier(command, clean):
    codes = np.random.default_rng(0).choice(20_000, 50, replace=False)
    plots().assign(parcel=[f"{code:05d}" for code in codes]).to_csv("t.csv", index=False)
    found, err = fit(command, "t.csv")
    assert found == clean and "parcel (looks like an identifier)" in err


def test_formulas_with_no_stored_values_say_so(command):
    plots().assign(sun=[f"=B{row}/10" for row in range(2, 52)]).to_excel("t.xlsx", index=False)
    found, err = fit(command, "t.xlsx", "--missing", "drop")
    assert found is None and "C2 and 49 other cell(s) hold formulas with no stored values" in err


@pytest.mark.parametrize("spelling", [{True: 1, False: 0}, {True: "TRUE", False: "false"}])
def test_a_flag_means_the_same_however_it_is_spelt(spelling):
    tables = plots(), plots().assign(watered=plots()["watered"].map(spelling))
    first, second = (TableModel.fit(table, "crop") for table in tables)
    assert second.details["coefficients"] == first.details["coefficients"]
    for model in (first, second):
        assert np.array_equal(model.predict(tables[0]), model.predict(tables[1]))


@pytest.mark.parametrize(
    "labels", [[0, 1], [False, True], [2.5, -1.0], ["0", "1"], ["poor", "good"], [10, 9]]
)
def test_a_class_is_predicted_as_the_target_s_own_value(labels, tmp_path):
    table = plots().assign(crop=lambda t: np.array(labels)[1 * (t["crop"] > t["crop"].median())])
    save(model := TableModel.fit(table, "crop"), tmp_path / "model.json")
    for each in (model, load(tmp_path / "model.json")):
        found = each.predict(table)
        assert (
            found.dtype == table["crop"].to_numpy().dtype and (found == table["crop"]).mean() > 0.8
        )
        scores = evaluate(each, table, table["crop"], table["farm"]).by_environment
        assert scores["error_rate"] @ scores["n"] == pytest.approx((found != table["crop"]).sum())


def test_a_model_from_the_command_predicts_numbers_for_a_numeric_target(command):
    table = plots().assign(crop=lambda t: 1 * (t["crop"] > t["crop"].median()))
    table.to_csv("t.csv", index=False)
    assert command("fit", "t.csv", "--target", "crop", "--out", "m.json")[0] == 0
    assert (load("m.json").predict(table) == table["crop"]).mean() > 0.8


def test_messages_name_flags_in_the_command_and_arguments_in_python(command):
    table = plots().rename(columns={"sun": "--missing drop"})
    table.loc[3, "--missing drop"] = np.nan
    with pytest.raises(ValueError, match=r"\(--missing drop 1\)\. Choose missing='drop' or"):
        TableModel.fit(table, "crop")
    table.to_csv("t.csv", index=False)
    assert "Choose --missing drop or --missing impute" in fit(command, "t.csv")[1]
    plots().assign(rain=lambda t: 1e3 * t["rain"], sun=lambda t: 1e3 * t["sun"]).to_csv(
        "t.csv", index=False
    )
    assert "Use --standardize." in fit(command, "t.csv", "--no-standardize")[1]
    err = fit(command, "t.csv", "--lambda2", "0", "--lambda3", "1.0001")[1]
    assert "Try --lambda2 " in err and "lambda2=" not in err
