"""No row is lost or invented, no value changes silently, and errors name their cause."""

import datetime
import gzip
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from house_table import assert_refused, fit, houses

from stablecvx._common import write_atomically
from stablecvx.tables import Format, _cells, read_tables

TABLE = houses()
NUMBERS = ["area", "age", "price"]


def saved(table, name="t.csv"):
    {"csv": table.to_csv, "xlsx": table.to_excel, "parquet": table.to_parquet}[
        name.rpartition(".")[2]
    ](name, index=False)
    return name


def summary(rows, label, how="sum"):
    return pd.DataFrame([{**rows[NUMBERS].agg(how).round(1), "town": label}])


def by_town(place):
    parts = [
        (rows, summary(rows, f"Total for {town}, 2020")) for town, rows in TABLE.groupby("town")
    ]
    return pd.concat([*(each for part in parts for each in part[::place]), summary(TABLE, "Total")])


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *files, **options: read_tables(files, Format(**options))


@pytest.mark.parametrize(
    "table",
    [
        pd.concat([TABLE, summary(TABLE, "Total")]),
        pd.concat([summary(TABLE, "All towns"), TABLE]),
        pd.concat([TABLE, summary(TABLE, "")]),
        pd.concat([TABLE, summary(TABLE, "Yhteensä")]),
        pd.concat([TABLE, summary(TABLE, "").assign(area="TOTAL:", age="")]),
        pd.concat([TABLE, summary(TABLE, "Average", "mean"), summary(TABLE, "Max", "max")]),
        by_town(1),
        by_town(-1),
    ],
    ids=["last", "first", "unlabelled", "foreign", "in a number", "means", "below", "above"],
)
@pytest.mark.parametrize("file", ["t.csv", "t.xlsx"])
def test_totals_are_not_data(read, table, file):
    found = read(saved(table, file))
    assert sorted(found.numbers("price")) == sorted(TABLE["price"])
    assert "keep_totals=True" in found.notes[-1]
    assert len(read(file, keep_totals=True).cells) == len(table)


def test_what_only_looks_like_a_total_is_data_or_an_error(read):
    for label in ("Total", "Average"):
        table = TABLE.assign(town=[*TABLE["town"][:70:2], *[label, "Köln"] * 21, *[label] * 3])
        assert len(read(saved(table)).cells) == 80
    assert len(read(saved(pd.concat([TABLE, TABLE.head(1).assign(price=1e9)]))).cells) == 81
    with pytest.raises(ValueError, match="row 82 of t.csv calls it a total"):
        read(saved(pd.concat([TABLE, summary(TABLE[:40], "Total")])))


@pytest.mark.parametrize("column", ["area", "town", "last"])
@pytest.mark.parametrize("closing", [None, '"also', 'inches"'])
def test_an_unclosed_quotation_mark_names_its_line(read, column, closing):
    table = TABLE.assign(last="note").astype(str)
    table.loc[9, column] = '"open'
    table.loc[30, column] = closing or table.loc[30, column]
    Path("t.csv").write_text(table.to_csv(index=False, quoting=3), "utf-8")
    with pytest.raises(ValueError, match="Line 11 of t.csv opens a quotation mark"):
        read("t.csv")


def test_line_breaks_within_quotes_are_kept(read):
    notes = [
        "one\ntwo",
        'say "hi",\nthen, go, far, away, now',
        "12, High St\n3, b, c, d, e",
        '5" tall',
    ]
    table = TABLE.assign(note=notes * 20)
    assert read(saved(table)).text("note").tolist() == notes * 20


def test_spellings_are_merged_aloud_or_kept_apart(command):
    file = saved(TABLE.assign(town=["AA", "Aa", "aa", "b"] * 20))
    merged = fit(command, file)
    assert "'Aa' as 'AA', 'aa' as 'AA'" in merged["notes"][0] and len(merged["coefficients"]) == 3
    apart = fit(command, file, "--keep-spellings", "--out", "m.json")
    assert list(apart["coefficients"])[2:] == ["town=AA", "town=Aa", "town=aa", "town=b"]
    assert (
        "unseen in training ('aA')"
        in command("predict", "m.json", saved(TABLE.assign(town="aA")))[2]
    )


def test_na_can_be_a_category_that_the_model_remembers(command):
    file = saved(TABLE.assign(town=["NA", "EU", "AS", "NA"] * 20))
    assert "town=NA" in fit(command, file, "--keep-na", "town", "--out", "m.json")["coefficients"]
    status, output, error = command("predict", "m.json", file)
    assert (status, error) == (0, "") and ",\n" not in output


def test_long_numbers_stay_distinct_labels(command):
    file = saved(TABLE.assign(site=10**17 + np.arange(80) % 2))
    found = fit(command, file, "--env", "site")["evaluation"]["dwr"]["by_environment"]
    assert list(found) == [str(10**17), str(10**17 + 1)]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("parts", [1, 5])
def test_identifiers_dates_and_times_are_alike_everywhere(read, suffix, parts):
    n = 80 // parts
    table = TABLE.assign(
        No=np.arange(80) % n + 1,
        tag=[f"k{i % n}" for i in range(80)],
        day=pd.to_datetime(["2020-01-05", "2020-02-06"] * 40),
        stamp=[20200105.0, None] * 40,
        at=[datetime.time(9, 30), datetime.time(14)] * 40,
    )
    found = read(*(saved(table[k * n : k * n + n], f"{k}.{suffix}") for k in range(parts)))
    assert [str(found.unsuitable(name)).split()[-1] for name in table] == [
        *["None"] * 4,
        *["identifier"] * 2,
        *["date", "date", "time"],
    ]
    assert set(found.text("day")) == {"2020-01-05", "2020-02-06"}


def test_dates_that_lost_their_format_are_noticed(command):
    days = 44_000 + np.arange(80) ** 2
    result = fit(command, saved(TABLE.assign(SaleDate=days, sold=days)))
    assert "SaleDate (looks like a date)" in result["notes"][0]
    assert "'sold' is used as a number" in result["notes"][1] and "sold" in result["coefficients"]


def test_each_stacked_file_has_its_own_decimal_mark(read):
    Path("a.csv").write_text("x;y\n1,5;2,25\n2,5;3,5\n3,5;1,5\n")
    Path("b.csv").write_text("x;y\n1.250;2.25\n")
    assert read("a.csv", "b.csv").numbers("x").tolist() == [1.5, 2.5, 3.5, 1.25]


def test_other_alphabets_are_not_garbled(read):
    table = TABLE.assign(town=["Москва", "Нижний Новгород"] * 40)
    table.to_csv("t.csv", index=False, encoding="cp1251")
    with pytest.raises(ValueError, match="--encoding"):
        read("t.csv")
    assert read("t.csv", encoding="cp1251").text("town").tolist() == table["town"].tolist()


@pytest.mark.slow
def test_standard_output_is_utf8_and_patterns_are_expanded(command):
    saved(TABLE[:40], "a.csv"), saved(TABLE[40:], "b.csv")
    assert fit(command, "*.csv", "--out", "m.json", target="town")["n_rows"] == 80
    line = [sys.executable, "-m", "stablecvx", "predict", "m.json", "a.csv"]
    output = subprocess.check_output(line, env={**os.environ, "PYTHONIOENCODING": "cp1252"})
    assert "probability_Köln" in output.decode("utf-8")


def test_help_imports_no_solver():
    line = [sys.executable, "-X", "importtime", "-m", "stablecvx", "fit", "--help"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert "--keep-na" in done.stdout and "argparse" in done.stderr
    assert not any(name in done.stderr for name in ("cvxpy", "sklearn", "numpy"))


def test_other_kinds_of_file_are_named(command):
    Path("in").mkdir()
    with zipfile.ZipFile("in/t.zip", "w") as archive:
        archive.writestr("t.csv", TABLE.to_csv())
    Path("in/t.gz").write_bytes(gzip.compress(TABLE.to_csv().encode()))
    TABLE.to_stata("in/old.dta"), TABLE.to_stata("in/new.dta", version=118)
    for file, kind in {
        "t.zip": "archive",
        "t.gz": "archive",
        "old.dta": "Stata",
        "new.dta": "Stata",
    }.items():
        assert_refused(
            command("fit", path := Path("in", file), "--target", "price"), str(path), kind
        )


def test_a_list_column_matters_only_if_it_is_used(command):
    file = saved(TABLE.assign(tags=[[1, 2]] * 80), "t.parquet")
    assert "tags (holds lists" in fit(command, file)["notes"][0]
    assert_refused(command("fit", file, "--target", "price", "--features", "tags"), "'tags' holds")


@pytest.mark.parametrize(
    ("file", "flags"),
    [
        ("t.xlsx", ["--delimiter", ";"]),
        ("t.xlsx", ["--encoding", "utf-8"]),
        ("t.parquet", ["--skip-rows", "0"]),
        ("t.parquet", ["--header"]),
        ("t.csv", ["--sheet", "a"]),
    ],
)
def test_flags_that_do_not_apply(command, file, flags):
    assert_refused(command("fit", saved(TABLE, file), "--target", "price", *flags), flags[0], file)
    assert_refused(command("export", "--out", "s.cbf", *flags), flags[0], "FILE")


def test_the_size_limit_covers_spaces(read, monkeypatch):
    TABLE.to_csv("t.txt", sep=" ", index=False)
    monkeypatch.setattr(_cells, "MOST_CELLS", 200)
    with pytest.raises(ValueError, match="the limit is"):
        read("t.txt")


def test_a_read_only_output_is_refused(command):
    Path("m.json").write_text("precious"), Path("m.json").chmod(0o444)
    result = command("fit", saved(TABLE), "--target", "price", "--out", "m.json")
    assert_refused(result, "m.json: it is read-only")


def test_if_one_output_cannot_be_replaced_none_is(read, monkeypatch):
    def replace(source, target, usual=os.replace):
        if target.name == "c":
            raise PermissionError(13, "It is open in another program", str(source))
        usual(source, target)

    Path("a").write_text("old"), Path("c").write_text("old")
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(PermissionError, match=r"^Cannot write c: It is open in another program\.$"):
        write_atomically(dict.fromkeys("abc", "new"))
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"a": "old", "c": "old"}


def test_numbers_are_printed_as_people_write_them(command):
    file = saved(TABLE.assign(price=TABLE["price"] * 100))
    flags = ["fit", file, "--target", "price", "--env", "town"]
    average = json.loads(command(*flags, "--json")[1])["evaluation"]["dwr"]["average"]
    _, output, error = command(*flags)
    assert f"average {average:,.0f}," in output and "e+0" not in output + error
