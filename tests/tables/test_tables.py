from pathlib import Path

import pandas as pd
import pytest
from house_table import assert_refused, fit, houses

from stablecvx.tables import _cells, _encoding
from stablecvx.tables._reader import read_tables
from stablecvx.tables._table import Format

TABLE = houses()
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")


def text(**options):
    return TABLE.to_csv(index=False, lineterminator="\n", **options)


def grouped(thousands, decimal):
    return lambda value: f"{value:,.2f}".translate({44: thousands, 46: decimal})


FORMS = {
    "semicolon": text(sep=";"),
    "tab": text(sep="\t"),
    "spaces": text(sep=" ").replace("0 ", "0    "),
    "decimal comma": text(sep=";", decimal=","),
    "quoted decimal comma": text(decimal=","),
    "spaces and decimal comma": text(sep=" ", decimal=","),
    "thousands comma": text(float_format=grouped(",", ".")),
    "thousands point": text(sep=";", float_format=grouped(".", ",")),
    "thousands space": text(sep=";", float_format=grouped("\xa0", ",")),
    "all quoted": text(quoting=1),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": text(sep="\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "windows-1252 with euros": text(sep=";", float_format="€{:.2f}".format).encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "title": "House prices, spring 2020\n\n" + CLEAN,
    "padded title": "House prices;;;\n;;;\n" + text(sep=";"),
    "sep line": "sep=;\n" + text(sep=";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n", 5) + "\n\n",
    "trailing empty columns": CLEAN.replace("\n", ",,\n"),
    "padded names and case": CLEAN.replace("area,age,town,price", " Area , AGE,Town ,PRICE "),
    "padded cells": CLEAN.replace(",", ", ").replace("Köln", "KÖLN ", 3),
    "index column": TABLE.to_csv(),
}


@pytest.fixture
def same_as_clean(command):
    Path("clean.csv").write_text(CLEAN, "utf-8")
    expected = fit(command, "clean.csv")["coefficients"]

    def check(file, *flags):
        found = fit(command, file, *flags)["coefficients"]
        assert [name.lower() for name in found] == [name.lower() for name in expected]
        assert list(found.values()) == list(expected.values())

    return check


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(same_as_clean, form):
    content = FORMS[form]
    Path("saved.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    same_as_clean("saved.txt")


def test_no_header(same_as_clean, command):
    Path("bare.csv").write_text(text(header=False), "utf-8")
    same_as_clean("bare.csv", "--names", *TABLE)
    assert fit(command, "bare.csv", target="column_4")["n_rows"] == len(TABLE)
    assert_refused(command("fit", "bare.csv", "--target", "price"), "--names")


def test_xlsx(same_as_clean, command):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter("book.xlsx") as book:
        TABLE.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "House prices"
    same_as_clean("book.xlsx")
    with pd.ExcelWriter("book.xlsx", mode="a") as book:
        TABLE.head().to_excel(book, sheet_name="other")
    assert_refused(command("fit", "book.xlsx", "--target", "price"), "--sheet", "other")
    same_as_clean("book.xlsx", "--sheet", "data")


def test_parquet(same_as_clean):
    pytest.importorskip("pyarrow")
    TABLE.astype({"town": "category"}).to_parquet("table.parquet")
    same_as_clean("table.parquet")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace(str(TABLE["age"][6]) + ",", "old,", 1), ["'age'", "row ", "'old'", "--na"]),
        (CLEAN.replace(str(TABLE["price"][3]), "inf"), ["'price'", "row 5", "finite"]),
        (CLEAN + "1,2\n", ["Row 82", "2 cell"]),
        (CLEAN + CLEAN, ["Row 82", "repeats the header"]),
        (CLEAN.replace("age", "area"), ["two columns", "'area'"]),
        ("x;price\n1,234;5\n2,500;7\n3,100;9\n", ["'1,234'", "--decimal"]),
        ("2019,2020,price\n1,2,3\n4,5,7\n", ["--header"]),
        ("", ["empty"]),
        ("a,price\n", ["no rows"]),
        ("\0\1\2" * 3 + "\x81", ["table.csv"]),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_named(command, content, words):
    Path("table.csv").write_text(content, "utf-8")
    assert_refused(command("fit", "table.csv", "--target", "price"), *words)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(_cells, "MOST_BYTES"), (_cells, "MOST_CELLS"), (_encoding, "MOST_COLUMNS")],
)
def test_limits(command, monkeypatch, module, limit):
    Path("clean.csv").write_text(CLEAN, "utf-8")
    monkeypatch.setattr(module, limit, 4)
    assert_refused(command("fit", "clean.csv", "--target", "price"), "the limit is")


@pytest.mark.slow
def test_every_public_file_loads(public_data):
    shapes = {
        "adult/adult.data": (32_561, 15, 6),
        "adult/adult.test": (16_281, 15, 6),
        "bike_sharing/day.csv": (731, 16, 15),
        "bike_sharing/hour.csv": (17_379, 17, 16),
        "heart_disease/processed.cleveland.data": (303, 14, 14),
        "heart_disease/processed.hungarian.data": (294, 14, 14),
        "heart_disease/processed.switzerland.data": (123, 14, 14),
        "heart_disease/processed.va.data": (200, 14, 14),
        "kc_house/kc_house_data.csv": (21_613, 21, 20),
        "student/student-mat.csv": (395, 33, 16),
        "student/student-por.csv": (649, 33, 16),
        "wine_quality/winequality-red.csv": (1_599, 12, 12),
        "wine_quality/winequality-white.csv": (4_898, 12, 12),
    }
    for file, shape in shapes.items():
        table = read_tables([public_data / file], Format())
        numeric = sum(table.column(name).dtype == float for name in table.cells)
        assert (*table.cells.shape, numeric) == shape, file
