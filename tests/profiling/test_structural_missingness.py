import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import imputeflow as imf
from tests.profiling.helpers import list_relations

LOW_EFFORT = {"effort": "low"}


def make_survey(row_count=300, seed=0):
    """Only adults have a wage, and a few of theirs are missing."""
    rng = np.random.default_rng(seed)
    age = rng.integers(1, 70, row_count) * 1.0
    wage = np.where(age < 18, np.nan, 20 * age + rng.normal(0, 50, row_count))
    wage[rng.random(row_count) < 0.05] = np.nan
    return pd.DataFrame(
        {
            "age": age,
            "height": np.minimum(age, 18) * 6 + 60 + rng.normal(0, 4, row_count),
            "wage": wage,
        }
    )


def test_impute_leaves_inapplicable_cells_and_warns():
    survey = make_survey()
    with pytest.warns(
        UserWarning, match=r"(?s)wage \(\d+\): applies only where age >= 18.*'fill'"
    ) as record:
        filled = imf.impute(survey, **LOW_EFFORT)
    assert filled["wage"].isna().equals(survey["age"] < 18)
    assert record[0].filename == __file__


def test_run_reports_condition_and_keeps_its_exceptions():
    survey = make_survey(600)
    child = survey.index[survey["age"] < 10][:2]
    survey.loc[child, "wage"] = 5.0
    result = imf.Imputer(**LOW_EFFORT).run(survey)
    assert result.frame["wage"][child].tolist() == [5, 5]
    (condition,) = [c for c in result.report.constraints if c.kind == "applicability"]
    assert (condition.description, condition.violations) == ("wage applies only where age >= 18", 2)
    assert result.report.column("wage").not_applicable == (survey["age"] < 18).sum() - 2


@pytest.mark.filterwarnings("ignore:Some cells")
def test_missing_deciding_cell_agrees_with_the_filled_row():
    survey = make_survey()
    survey.loc[::4, "age"] = np.nan
    survey.loc[::8, "height"] = 70  # suggests an infant
    filled = imf.impute(survey, **LOW_EFFORT)
    assert filled["wage"].isna().equals(filled["age"] < 18)


@pytest.mark.parametrize(
    "fill",
    [
        lambda frame: imf.impute(frame, columns={"wage": {"fill": True}}, **LOW_EFFORT),
        lambda frame: imf.impute(frame, columns={"wage": {"strategy": "auto"}}, **LOW_EFFORT),
        lambda frame: imf.impute(frame, schema={"columns": {"wage": {}}}, **LOW_EFFORT),
        lambda frame: imf.impute(frame, infer_constraints=False, **LOW_EFFORT),
        lambda frame: imf.impute(frame.to_numpy(), **LOW_EFFORT),
        lambda frame: imf.impute(frame, "mean"),
        lambda frame: imf.Imputer(**LOW_EFFORT).fit_transform(frame, np.zeros(len(frame))),
    ],
)
@pytest.mark.filterwarnings("error")
def test_request_for_complete_column_overrides_inference(fill):
    assert not np.isnan(np.asarray(fill(make_survey(100)))).any()


def test_infer_applicabilities_combines_clauses():
    rng = np.random.default_rng(0)
    age, sex = rng.integers(1, 70, 600), rng.choice(["f", "m"], 600)
    births = np.where((age >= 15) & (sex == "f"), rng.poisson(2, 600), np.nan)
    expected = ["births applies only where sex = 'f' AND age >= 15"]
    assert list_relations({"age": age, "sex": sex, "births": births}, "applicability") == expected


def test_infer_applicabilities_treats_time_and_group_as_outages():
    rng = np.random.default_rng(0)
    station, step = np.repeat(["a", "b", "c"], 100), np.tile(np.arange(100), 3)
    columns = {
        "station": station,
        "altitude": np.repeat([10, 500, 900], 100),
        "year": 1900 + step,
        "ozone": np.where(station == "a", np.nan, rng.normal(size=300)),
        "dust": np.where(step < 40, np.nan, rng.normal(size=300)),
    }
    assert list_relations(columns, "applicability", group_by="station") == []
    (condition,) = list_relations(columns, "applicability")
    assert condition.startswith("ozone applies only where")


@pytest.mark.parametrize("row_count", [50, 300, 3000])
@pytest.mark.parametrize("seed", range(4))
def test_infer_applicabilities_rejects_logistic_missingness(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=row_count)
    values = rng.normal(size=(row_count, 10))
    values[rng.random(values.shape) < expit(1.5 * (x - x.mean()) / x.std() - 1.5)[:, None]] = np.nan
    assert list_relations(pl.DataFrame(values).with_columns(x=x), "applicability") == []
