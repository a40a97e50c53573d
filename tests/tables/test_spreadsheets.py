"""Amounts and short rows, as spreadsheets save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from house_table import fit, houses

from stablecvx import TableModel
from stablecvx.tables import Format, read_tables

TABLE = houses()
AMOUNTS = (TABLE["price"] - 280_000).round(2).mask(TABLE.index % 9 == 5, 0.0)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def saved_and_read(text, **options):
        Path("t.csv").write_text(text, "utf-8")
        return read_tables(["t.csv"], Format(**options))

    return saved_and_read


def shown(positive, negative, zero, marks=",."):
    """The amounts under a spreadsheet's format of three sections."""
    digits = (f"{abs(value):,.2f}".translate(dict(zip(b",.", marks))) for value in AMOUNTS)
    sections = (zero if v == 0 else positive if v > 0 else negative for v in AMOUNTS)
    return [section.format(text) for section, text in zip(sections, digits)]


FORMATS = {
    "Excel, US": shown(" ${} ", " $({})", " $-   "),
    "Sheets": shown(" $ {} ", " $ ({})", " $ -   "),
    "sign in the brackets": shown("${} ", "(${})", "$0.00 "),
    "Excel, UK": shown(" £{} ", "-£{} ", " £-   "),
    "Excel, Germany": shown(" {} € ", "-{} € ", " -   € ", ".,"),
    "Excel, France": shown(" {}\xa0€ ", "-  {}\xa0€ ", " -\xa0€ ", "\u202f,"),
    "Excel, Netherlands": shown(" € {} ", " € {}-", " € -   ", ".,"),
    "Excel, Switzerland": shown(" CHF {} ", " CHF -{} ", " CHF -   ", "’."),
    "Excel, Brazil": shown(" R$ {} ", "-R$ {} ", " R$ -   ", ".,"),
    "Excel, Denmark": shown(" {} kr. ", " -{} kr. ", " - kr. ", ".,"),
    "sign after the brackets": shown("{} €", "({}) €", "– €", ".,"),
    "sign before the last bracket": shown("{} ₹", "({} ₹)", "— ₹"),
    "no sign": shown(" {} ", " ({})", " -   "),
}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("name", FORMATS)
def test_accounting_formats(read, name, delimiter):
    table = pd.DataFrame({"cost": FORMATS[name], "gain": FORMATS[name][::-1]})
    found = read(table.to_csv(index=False, sep=delimiter))
    assert found.column("cost").tolist() == AMOUNTS.tolist()
    assert found.column("gain").tolist() == AMOUNTS.tolist()[::-1]


def test_a_bare_dash_is_zero_with_a_note_and_a_gap_on_request(command):
    TABLE.assign(price=AMOUNTS).to_csv("clean.csv", index=False)
    TABLE.assign(price=FORMATS["no sign"]).to_csv("t.csv", index=False)
    found = fit(command, "t.csv")
    assert found["coefficients"] == fit(command, "clean.csv")["coefficients"]
    assert ["dashes were read as 0" in note for note in found["notes"]] == [True]
    assert fit(command, "t.csv", "--na=-", "--missing", "drop")["n_rows"] == np.sum(AMOUNTS != 0)


def test_a_frame_of_amounts_is_read_in_training_and_in_prediction():
    plain, text = TABLE.assign(age=AMOUNTS), TABLE.assign(age=FORMATS["no sign"])
    with pytest.warns(UserWarning, match="dashes were read as 0"):
        model = TableModel.fit(text, "area")
    with pytest.warns(UserWarning, match="dashes were read as 0"):
        assert model.predict(text) == pytest.approx(TableModel.fit(plain, "area").predict(plain))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (shown("{}", "-{}", "-"), "row 7 of t.csv has '-'.*Write 0 if it stands for zero"),
        (["0.00", *shown("{}", "({})", "-")[1:]], "row 7 of t.csv has '-'"),
        (shown("${}", "-€{}", "$-"), r"amounts in \$ and in €"),
        (["$(-5.00)", *FORMATS["Sheets"][1:]], "row 2 of t.csv"),
        (["$(5.00", *FORMATS["Sheets"][1:]], "row 2 of t.csv"),
        (["5$5", *FORMATS["Sheets"][1:]], "row 2 of t.csv"),
    ],
    ids=range(6),
)
def test_a_doubtful_amount_is_named(read, cells, message):
    with pytest.raises(ValueError, match=message):
        read(TABLE.assign(price=cells).to_csv(index=False)).column("price")


@pytest.mark.parametrize("labels", [["$", "$$"], ["AB 12", "AB 13"], ["(a)", "-"], ["EURO1", "kr"]])
def test_labels_that_resemble_amounts_stay_text(read, labels):
    found = read(TABLE.assign(town=labels * 40).to_csv(index=False))
    assert found.column("town").tolist() == labels * 40


def with_remarks(remarks, **options):
    """A table with two more columns, and its text with each row's last empty cells left off."""
    table = TABLE[["town", "area", "age", "price"]].assign(remark="", checked="")
    for row, (remark, checked) in remarks.items():
        table.loc[row, ["remark", "checked"]] = remark, checked
    lines = table.to_csv(index=False, **options).splitlines()
    return table, [line.rstrip(",;\t") for line in lines]


REMARKS = {
    "none": {},
    "first and last": {0: ("new roof", "no"), 79: ("sold twice", "yes")},
    "many": {row: ("", "yes") if row % 2 else ("damp", "") for row in range(20, 80) if row % 5 < 3},
}
ABOVE = [[], ["House prices"], ["Prices, areas, ages, towns, and more, in spring, by us", ""]]


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}], ids=str)
@pytest.mark.parametrize("above", ABOVE, ids=len)
@pytest.mark.parametrize("remarks", REMARKS)
def test_a_header_keeps_its_place_above_short_rows(read, remarks, above, dialect):
    table, lines = with_remarks(REMARKS[remarks], **dialect)
    lines = [*above, *lines[:70], "", *lines[70:], "Source: a survey"]
    for options in {}, {"header": True}, {"skip_rows": len(above)}:
        found = read("\n".join(lines), **options)
        assert list(found.cells) == list(table)
        assert found.column("price").tolist() == table["price"].tolist()
        assert found.cells["checked"].tolist() == table["checked"].tolist()
        assert "last columns were taken to be empty" in " ".join(found.notes)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_rows_may_stop_at_any_of_several_columns_that_are_mostly_empty(read, delimiter):
    table = TABLE[["area", "price"]].copy()
    for k in range(4):
        table[f"note {k}"] = np.where(TABLE.index % 5 == k, "see me", "")
    lines = [
        line.rstrip(delimiter) for line in table.to_csv(index=False, sep=delimiter).split("\n")
    ]
    found = read("\n".join(lines))
    assert found.cells.to_dict("list") == table.astype(str).to_dict("list")


@pytest.mark.parametrize("top", ["My survey\narea\tprice\tremarks", "area price", "area\t\tprice"])
def test_two_columns_between_tabs_keep_their_names(read, top):
    rows = TABLE[["area", "price"]].to_csv(index=False, header=False, sep="\t")
    found = read(f"{top}\n{rows}")
    assert [found.column(x).tolist() for x in ("area", "price")] == TABLE[
        ["area", "price"]
    ].T.values.tolist()


def test_a_bad_cell_in_the_first_short_row_is_named(read):
    header, _, *lines = with_remarks(REMARKS["many"])[1]
    found = read("\n".join([header, "Köln,about 90,2,3", *lines]))
    with pytest.raises(ValueError, match="'area' is numeric, but row 2 of t.csv has 'about 90'"):
        found.column("area")


def test_a_long_title_is_not_a_header(read):
    title = "Prices,areas,ages,towns,and more\n"
    assert list(read(title + TABLE.to_csv(index=False)).cells) == list(TABLE)
    years = TABLE.set_axis([2019, 2020, "town", "price"], axis=1)
    assert read(title + years.to_csv(index=False), header=True).cells.shape == TABLE.shape
    bare = read(title + TABLE.to_csv(index=False, header=False), header=False)
    assert bare.cells.shape == TABLE.shape


@pytest.mark.parametrize(("row", "count"), [("Köln,1,2", 3), ("Köln,1,2,3,a,b,c", 7)])
def test_a_row_that_lacks_a_usual_cell_or_passes_the_header_is_named(read, row, count):
    lines = with_remarks({})[1]
    with pytest.raises(ValueError, match=f"Row 11 of t.csv has {count} cell"):
        read("\n".join([*lines[:10], row, *lines[10:]]))
