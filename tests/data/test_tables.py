"""A table, however it was saved, gives the clean file's result or a message that names the cause."""

import csv
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tests.helpers import read_cells
from tests.photos import config_for, save_scenes, write_table

import stitchwork
from stitchwork import StitchworkError
from stitchwork.data import table_formats
from stitchwork.data.module import ImageData, cells_of
from stitchwork.data.table import read_table
from stitchwork.tasks import Binary, Multiclass, Multilabel, Ordinal, Regression
from stitchwork.tasks.cells import as_numbers

NAMES = ["p/café #1.png", "p/b 2.png", "p/c.png", "p/d.png", "p/e.png"]
ROWS = [
    ["image", "leaf kind", "level", "weight", "wet", "split"],
    [NAMES[0], "maçã", "1", "1.5", "1", "train"],
    [NAMES[1], "NA", "2.5", "1200.25", "0", "train"],
    [NAMES[2], "None", "", "-3", "", "train"],
    [NAMES[3], "maçã", "1", "", "0", "val"],
    [NAMES[4], "", "2.5", "0.125", "1", "test"],
]
CLEAN = "".join(",".join(row) + "\n" for row in ROWS)
GERMAN = CLEAN.replace(",", ";").replace(".", ",").replace(",png", ".png")
TITLED = "Survey, spring;;;;;\n;;;;;\nExported;2024;;;;\n" + GERMAN

TEXTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("train\n", "train\n\n  \n") + ",,,,,\n",
    "title": "Leaf survey\n\n" + CLEAN,
    "title from Excel": TITLED,
    "sep line": "sep=;\n" + GERMAN,
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "headings": CLEAN.replace("image,leaf kind,level", " Image ,LEAF_KIND,Level\xa0"),
    "split names": CLEAN.replace("train", "Training").replace(",val", ",Valid").replace("test", "TEST "),
    "backslashes": CLEAN.replace("p/", "p\\"),
    "accents stored apart": unicodedata.normalize("NFD", CLEAN),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("split,", "split"),
    "row numbers": "".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
    "whole numbers with a point": CLEAN.replace(",1,", ",1.0,").replace(",0,", ",0.0,"),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands points": GERMAN.replace("1200,25", "1.200,25"),
    "thousands spaces": GERMAN.replace("1200,25", "1\xa0200,25"),
}


def assert_reads_as_clean(path):
    save_scenes(NAMES)
    tasks = {"leaf kind": Multiclass(), "level": Ordinal(), "weight": Regression(mean=0, std=1), "wet": Binary()}
    for name, task in tasks.items():
        task.name = name
    found = ImageData(tasks, table=str(path)).examine()
    assert found.problems.messages == []
    assert found.rows.paths.tolist() == [str(Path(name).absolute()) for name in NAMES]
    assert found.rows.splits.tolist() == [0, 0, 0, 1, 2]
    assert [tasks[name].classes for name in ("leaf kind", "level")] == [["NA", "None", "maçã"], ["1", "2.5"]]
    nan = np.nan
    np.testing.assert_equal(
        [task.encode(cells_of(task, found.rows)) for task in tasks.values()],
        [[2, 0, 1, 2, nan], [0, 1, nan, 0, 1], [1.5, 1200.25, -3, nan, 0.125], [1, 0, nan, 0, 1]],
    )


@pytest.mark.parametrize("form", TEXTS)
def test_a_resaved_text_table(form):
    Path("t.csv").write_bytes(TEXTS[form].encode())
    assert_reads_as_clean("t.csv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_excels_encodings(encoding, capsys):
    Path("t.TXT").write_bytes(GERMAN.encode(encoding))
    assert_reads_as_clean("t.TXT")
    assert ("Windows-1252 encoding, giving 'café'" in capsys.readouterr().err) == (encoding == "cp1252")


def typed_frame():
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0]).replace("", None)
    return frame.astype({"level": float, "weight": float, "wet": float})


def test_parquet():
    typed_frame().astype({"leaf kind": "category", "wet": "boolean"}).assign(raw=b"\xff").to_parquet("t.parquet")
    assert_reads_as_clean("t.parquet")
    pd.DataFrame({"image": list("abc"), "tags": [["x", "y"], [], None]}).to_parquet("t.parquet")
    assert read_table(Path("t.parquet"))["tags"].tolist() == ["x;y", "none", ""]


def test_a_workbook_with_a_cover_sheet_a_title_and_merged_cells(capsys):
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"About": ["Some notes"] * 20}).to_excel(book, sheet_name="Cover")
        typed_frame().to_excel(book, sheet_name="Leaves", index=False, startrow=2, startcol=1)
        book.sheets["Leaves"]["B1"] = "Leaf survey"
        book.sheets["Leaves"].merge_cells("G4:G6")
    assert_reads_as_clean("t.xlsx")
    assert "Only 'Leaves' is read" in capsys.readouterr().err
    assert read_table(Path("t.xlsx")).index[0] == "t.xlsx row 4"


REFUSALS = {
    "no header": (CLEAN.partition("\n")[2], "no header", "row 1"),
    "no header above ids": ("1,rust\n2,rust\n3,miner\n", "no header"),
    "a cell too many": (CLEAN.replace("None", "big, red"), "ragged", "6 cells", "row 4 has 7"),
    "a cell too few": (GERMAN.replace("None;", ""), "ragged", "row 4 has 5"),
    "an unclosed quote": (CLEAN.replace("None", '"None'), "row 4", "unclosed"),
    "nothing": ("", "is empty"),
    "only a header": ("image,kind\n", "no rows"),
    "another code page": (("image;kind\n" + "a.png;ржавчина листа\n" * 9).encode("cp1251"), "encoding", "CSV UTF-8"),
    "a heading twice": (CLEAN.replace("level", "weight"), "2 columns called 'weight'"),
    "thousands or decimals": (CLEAN.replace("1.5", '"1,500"').replace(".25", "").replace(".125", ""), "'1,500'"),
    "points among semicolons": ("image;weight\na.png;4.053\nb.png;900\n", "row 2", "decimals or thousands"),
    "a stray split": (CLEAN.replace(",val", ",vall"), "row 5", "'val'"),
    "no image": (CLEAN.replace(NAMES[2], ""), "row 4: no image is named"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_cannot_be_settled_is_named(cli, case):
    content, *fragments = REFUSALS[case]
    save_scenes(NAMES)
    Path("labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    cli("check", config_for({"weight": "Regression"})).refused(*fragments)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv"])
def test_a_file_that_is_no_table_is_named(name):
    Path(name).write_bytes(bytes(range(256)) * 4)
    with pytest.raises(StitchworkError, match=name):
        read_table(Path(name))


def test_tables_past_a_limit_are_refused(monkeypatch):
    with Path("huge.csv").open("wb") as file:
        file.truncate(table_formats.MOST_BYTES + 1)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = "x"
    book.save("sparse.xlsx")
    Path("wide.csv").write_text("a," * 30_000)
    monkeypatch.setattr(table_formats, "MOST_ROWS", 4)
    typed_frame().to_parquet("long.parquet")
    for name in ("huge.csv", "sparse.xlsx", "wide.csv", "long.parquet"):
        with pytest.raises(StitchworkError, match=f"{name} .*over the limit of"):
            read_table(Path(name))


CELLS = st.text("ab1 ,;|\t\"'\n#é猫=", max_size=6).map(str.strip)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=12), st.sampled_from(",;\t"), st.booleans())
def test_cells_come_back_as_they_were_written(cells, separator, as_utf16):
    rows = [[f"{index}.png", *row] for index, row in enumerate(cells)]
    with Path("t.csv").open("w", newline="", encoding="utf-16" if as_utf16 else "utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([["image", "x", "y"], *rows])
    assert read_table(Path("t.csv")).to_numpy().tolist() == rows


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=6), st.sampled_from([",.", ".,", " ,", "'.", " ."]))
def test_numbers_read_the_same_in_every_convention(cents, marks):
    texts = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    assert as_numbers(pd.Series(texts)) == pytest.approx([amount / 100 for amount in cents])


@pytest.mark.parametrize(
    ("pattern", "cell", "file"),
    [
        ("leaf/{id}.png", "7.0", "leaf/7.png"),
        ("leaf/{ID:04}.png", "7", "leaf/0007.png"),
        ("leaf/{id}.*", "007", "leaf/007.JPG"),
        ("leaf/{id:name}", "C:\\Users\\me\\7.png", "leaf/7.png"),
        ("id", "é.png", unicodedata.normalize("NFD", "é.png")),
    ],
)
def test_names_lead_to_their_files(pattern, cell, file):
    save_scenes([file])
    write_table(1, image=None, id=[cell], tags=["a"])
    task = Multilabel()
    task.name = "tags"
    assert Path(ImageData({"tags": task}, "labels.csv", image=pattern).read_rows().paths.iloc[0]).samefile(file)


def test_names_of_any_kind_go_from_a_config_through_training_to_predictions():
    names = ["NA", "None", "01", "1", "010", "no", "1.10", "1E3", "=1+1"]
    write_table(36, **{"no": names, "a.b/c": ["=1+1", "@x"], "type": ["1.5", "NA", "2", "-4"]})
    Path("config.yaml").write_text(
        "data:\n  missing: [NA]\n  tasks:\n    a.b/c: Binary\n    type: Regression\n"
        f"    no: {{class_path: Ordinal, init_args: {{classes: [{', '.join(names)}]}}}}\n",
        encoding="utf-16",
    )
    run = stitchwork.fit(config_for({}), "config.yaml")
    tasks = {task.name: task for task in stitchwork.load_model(run / "best.ckpt").spec.tasks}
    assert tasks["no"].classes == names
    predicted = read_cells(stitchwork.predict(run / "best.ckpt", "labels.csv"))
    assert set(predicted["no"]) <= {*names[:-1], "'=1+1"} and set(predicted["a.b/c"]) <= {"'=1+1", "'@x"}
    assert predicted["type"].astype(float).notna().all()


@pytest.mark.parametrize(
    ("text", "fragments"),
    [
        (b"data:\n  image: {id}.jpg\n", ("config.yaml line 2", "quotes")),
        (b"data:\n  tasks:\n    a: Binary\n    a: Ordinal\n", ("line 4", "'a' is set twice")),
        (b"data:\n  tasks:\n    a:\n", ("a class is missing", "Multiclass")),
        (b"# caf\xe9\n", ("config.yaml", "UTF-8")),
        (b"", ("no settings",)),
    ],
)
def test_a_faulty_config_file_is_named(cli, text, fragments):
    Path("config.yaml").write_bytes(text)
    cli("check", "--config", "config.yaml").refused(*fragments)
