from datetime import date
from itertools import product

import numpy as np
import pandas as pd
import pytest

import imputeflow as imf

RNG = np.random.default_rng(0)

MEASUREMENTS = (900 + RNG.permutation(800)[:20]).tolist()

AIRPORT_CODES = ["".join(letters) for letters in product("ABCDE", "KLMN", "X")]

LIKERT_CHOICES = [f"I {word} agree with what this statement says about me" for word in "abcdefghij"]


@pytest.mark.parametrize(
    ("name", "values", "expected_kind"),
    [
        ("PT08.S4(NO2)", MEASUREMENTS, "numeric"),
        ("NO", MEASUREMENTS, "numeric"),
        ("tail", MEASUREMENTS, "numeric"),
        ("zip", [90 * value for value in MEASUREMENTS], "label"),
        ("account", [90 * value for value in MEASUREMENTS], "identifier"),
        ("price_index", MEASUREMENTS, "numeric"),
        ("spend_per_customer", MEASUREMENTS, "numeric"),
        ("citric_acid", MEASUREMENTS, "numeric"),
        ("education_num", [*range(1, 17), 9, 9, 10, 13], "numeric"),
        ("price", [100 * value for value in MEASUREMENTS], "numeric"),
        ("age", list(range(20, 60)), "numeric"),
        ("dest", AIRPORT_CODES, "label"),
        ("state_code", AIRPORT_CODES, "label"),
        ("zip", [10001, 10002, 10001], "label"),
        ("species_name", ["Adelie", "Gentoo", "Adelie"], "label"),
        ("weather_description", ["light rain", "clear sky"] * 3, "label"),
        ("answer", LIKERT_CHOICES * 20, "label"),
        ("id", [1, 2, 3], "identifier"),
        ("PassengerId", [1, 2, 3], "identifier"),
        ("userid", [1, 1, 2], "identifier"),
        ("Individual ID", ["N1A1", "N1A1", "N1A2"], "identifier"),
        ("Sample Number", [1, 2, 1, 2], "identifier"),
        ("tailnum", ["N14228", "N24211"] * 9, "identifier"),
        ("No", list(range(1, 21)), "identifier"),
        ("Unnamed: 0", list(range(20)), "identifier"),
        ("customer", [f"C{row % 30}" for row in range(300)], "identifier"),
        ("name", ["Ada", "Grace", "Edsger"], "identifier"),
        ("a", list(range(50_000, 50_030)), "identifier"),
        ("a", [f"user{row}@example.org" for row in range(12)], "identifier"),
        ("Comments", ["No blood sample", "No blood sample"], "text"),
        ("feedback", ["too slow", "loved it", "fine"], "text"),
        ("a", ["The parcel came late.", "It was left in the rain!"], "text"),
        ("a", ["10/03/2004", "11/03/2004"] * 2, "text"),
        ("a", ["March 3, 2020", "4 Mar 2020"] * 2, "text"),
        ("a", ["2020-03-01", "2020-03-02", "unknown"] * 2, "text"),
        ("a", ["2020-03-01", "2020-03-02"], "date"),
        ("a", [date(2020, 3, 1)], "date"),
        ("a", [True, False], "boolean"),
        ("a", [None], "empty"),
    ],
)
def test_infer_kind_uses_name_and_values(make_frame, name, values, expected_kind):
    imputer = imf.Imputer("mode", scoring={"enabled": False})
    column = imputer.run(make_frame(**{name: [*values, None]})).report.column(name)
    assert column.kind in (
        ("number", "integer") if expected_kind == "numeric" else (expected_kind,)
    )
    assert column.filled == (expected_kind in ("numeric", "label", "boolean"))


@pytest.mark.parametrize("day", ["2020-03-01", pd.Timestamp("2020-03-01"), "01/03/2020"])
def test_infer_kind_excludes_categorical_dates_from_imputation(day):
    frame = pd.DataFrame({"a": pd.Categorical([day, day, None])})
    assert imf.impute(frame, "mode").equals(frame)


@pytest.mark.parametrize(
    ("column_name", "unique_count", "expected_kind"),
    [
        ("Any other comments? Please be brief", 17, "text"),
        ("Other (please specify)", 12, "text"),
        ("Q7_4_TEXT", 4, "text"),
        ("How useful was the feedback?", 5, "label"),
    ],
)
def test_infer_kind_detects_open_ended_questions(column_name, unique_count, expected_kind):
    frame = pd.DataFrame(
        {column_name: [f"ok{'!' * (row % unique_count)}" for row in range(80)] + [None]}
    )
    assert imf.Imputer("mode").run(frame).report.column(column_name).kind == expected_kind


def test_checkbox_column_is_imputed_only_by_constant():
    frame = pd.DataFrame({"web": ["Web", None] * 15, "site": ["Anvers"] * 29 + [None]})
    result = imf.Imputer("mode").run(frame)
    assert [column.filled for column in result.report.columns] == [0, 1]
    assert imf.impute(frame, imf.Constant(value="no"))["web"][1] == "no"
