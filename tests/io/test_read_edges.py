"""What lies around a table's vectors: titles, names that are numbers, totals and labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearfield as nf

X = np.random.default_rng(0).normal(size=(300, 12)).round(4)

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("prefix", ["e", ""])
@pytest.mark.parametrize(
    "above",
    ["Exported on,2024-01-01\nRows,300", "# made by, and for\n# us", "Vectors, v2", "2024" + "," * 11],
)
def test_short_lines_above_a_header_are_titles(above, prefix):
    Path("t.csv").write_text(above + "\n" + pd.DataFrame(X).add_prefix(prefix).to_csv(index=False))
    np.testing.assert_array_equal(nf.read("t.csv").vectors, X)


@pytest.mark.parametrize("sep", ", ")
@pytest.mark.parametrize(
    "names",
    [[*range(6, 12), *range(6)], sorted(range(12), key=str), [3, 17, 5, 90, 2, 8, 41, 0, 7, 11, 64, 1]],
    ids=["halves swapped", "sorted as text", "chosen"],
)
def test_whole_numbers_in_no_order_may_be_names(names, sep):
    pd.DataFrame(X, columns=names).to_csv("t.csv", sep=sep, index=False)
    with pytest.raises(ValueError, match=r"line 1: .*--header or --no-header"):
        nf.read("t.csv")
    np.testing.assert_allclose(nf.read("t.csv", header=True).vectors, X, 1e-6)
    assert nf.read("t.csv", header=False).vectors[0].tolist() == names


def test_the_names_of_joined_frames_are_no_row():
    pd.concat([pd.DataFrame(half) for half in np.hsplit(X, 2)], axis=1).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="--header or --no-header"):
        nf.read("t.csv")
    np.testing.assert_array_equal(nf.read("t.csv", "0:5_11", header=True).vectors, X)


@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
@pytest.mark.parametrize("index", [False, True])
def test_pandas_numbers_are_names_between_spaces_too(name, index):
    pd.DataFrame(X).to_csv(name, sep=" ", index=index)
    np.testing.assert_allclose(nf.read(name).vectors, X, 1e-6)


@pytest.mark.parametrize("sep", ", ")
@pytest.mark.parametrize("first", [np.zeros(12), np.eye(12)[3]], ids=["zeros", "one-hot"])
def test_a_plain_first_row_of_whole_numbers_is_a_row(first, sep):
    np.savetxt("t.csv", [first, *X], "%g", sep)
    np.testing.assert_allclose(nf.read("t.csv").vectors, [first, *X], 1e-6)


SAVERS = {
    "t.csv": lambda table, name: table.to_csv(name, float_format="%.2f"),
    "t.txt": lambda table, name: np.savetxt(name, table, "%.2f"),
    "t.jsonl": lambda table, name: table.to_json(name, orient="records", lines=True),
    "t.parquet": lambda table, name: table.astype("float32").to_parquet(name),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("place", ["last", "first", "above an average"])
def test_a_total_is_refused_however_it_is_rounded(name, place):
    total = X.sum(axis=0)
    rows = {"last": [*X, total], "first": [total, *X]}.get(place, [*X, total, X.mean(axis=0)])
    SAVERS[name](pd.DataFrame(rows).add_prefix("e"), name)
    number = (1 if place == "first" else 301) + (name == "t.csv")
    with pytest.raises(ValueError, match=f"{name}, (line|row) {number}: this row is the total"):
        nf.read(name)


@settings(max_examples=60)
@given(
    rows=st.integers(1, 9), width=st.integers(1, 40), shift=st.sampled_from([0, 5]), seed=st.integers(0, 999)
)
def test_ordinary_rows_are_no_totals(rows, width, shift, seed):
    x = np.random.default_rng(seed).normal(shift, size=(rows, width))
    for given_rows in (x, x - x.mean(axis=0), x * 1e307):
        pd.DataFrame(given_rows).add_prefix("e").to_parquet("t.parquet")
        np.testing.assert_array_equal(nf.read("t.parquet", column=f"e0:e{width - 1}").vectors, given_rows)


def test_a_label_among_spaced_numbers_is_refused_as_among_commas():
    np.savetxt("t.txt", np.c_[X, np.arange(300) // 250], "%g")
    with pytest.raises(ValueError, match=r"ids or labels .* in 'column12'.*--delimiter ' '"):
        nf.read("t.txt")
    np.testing.assert_array_equal(nf.read("t.txt", "column0:column11", delimiter=" ").vectors, X)


def test_a_column_of_zeros_among_spaced_numbers_is_no_label():
    np.savetxt("t.txt", np.c_[X, np.zeros(300)], "%g")
    assert nf.read("t.txt").vectors.shape == (300, 13)


def save_lists(form):
    lists = [form.format(", ".join(map(str, row))) for row in X]
    pd.DataFrame({"ada": lists, "price": X[:, 0] + 9, "rating": X[:, 1] + 4}).to_csv("t.csv")


@pytest.mark.parametrize("form", ["c({})", "WrappedArray({})"])
def test_lists_from_r_and_scala_win_over_other_numbers(form):
    save_lists(form)
    np.testing.assert_allclose(nf.read("t.csv").vectors, X, 1e-6)


@pytest.mark.parametrize("form", ["{},", "<{}>"])
def test_other_numbers_do_not_stand_in_for_lists_that_cannot_be_read(form):
    save_lists(form)
    with pytest.raises(ValueError, match="line 2: column 'ada'"):
        nf.read("t.csv")
