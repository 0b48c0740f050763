import numpy as np
import polars as pl
import pytest

import imputeflow as imf
from tests.constraints.tables import make_orders, mask_at_random, mask_rows


def make_visits(patient_count=60, first_id=0):
    rng = np.random.default_rng(first_id)
    patients = np.repeat(np.arange(patient_count), 3)
    return pl.DataFrame({
        "patient_id": first_id + patients,
        "visit": np.tile(np.arange(3), patient_count),
        "sex": rng.choice(["f", "m"], patient_count)[patients],
        "birth_year": rng.integers(1940, 2000, patient_count)[patients],
        "score": rng.normal(size=3 * patient_count),
    })  # fmt: skip


def count_values_per_patient(frame):
    counts = frame.group_by("patient_id").agg(pl.col("sex", "birth_year").n_unique())
    return counts.drop("patient_id").max().row(0)


@pytest.mark.parametrize("keywords", [{}, {"group_by": "patient_id"}])
def test_auto_copies_what_an_entity_determines(keywords):
    visits = make_visits()
    masked = mask_rows(visits, range(2, 120, 3), "sex", "birth_year")
    assert imf.impute(masked, effort="low", **keywords).equals(visits)


@pytest.mark.parametrize("keywords", [{}, {"group_by": "patient_id"}])
def test_entity_without_observed_value_gets_one_value(keywords):
    visits = make_visits().with_columns(score=pl.col("score") + pl.col("birth_year") / 10)
    filled = imf.impute(mask_rows(visits, range(30), "sex", "birth_year"), effort="low", **keywords)
    assert count_values_per_patient(filled) == (1, 1)
    assert np.corrcoef(filled["birth_year"][:30], visits["birth_year"][:30])[0, 1] > 0.7


def test_new_group_gets_one_value_in_any_batch():
    imputer = imf.Imputer(group_by="patient_id", effort="low").fit(make_visits())
    batch = mask_rows(make_visits(5, first_id=100), range(15), "sex", "birth_year")
    filled = imputer.transform(batch)
    assert count_values_per_patient(filled) == (1, 1)
    assert pl.concat(map(imputer.transform, batch.iter_slices(1))).equals(filled)


def test_new_group_copies_its_constants_from_adjacent_rows():
    imputer = imf.Imputer(group_by="patient_id", order_by="visit", effort="low").fit(make_visits())
    batch = make_visits(10, first_id=100)
    assert imputer.transform(mask_rows(batch, range(1, 30, 3), "sex", "birth_year")).equals(batch)


def test_missing_key_agrees_with_its_dependents():
    orders = make_orders(400).select("district", "city", "quantity")
    filled = imf.impute(mask_at_random(orders, 0.3), effort="low")
    assert set(filled.select("district", "city").rows()) <= set(
        orders.select("district", "city").rows()
    )


def test_holdout_does_not_read_hidden_cells_from_the_lookup():
    visits = make_visits(200).filter((pl.col("patient_id") < 30) | (pl.col("visit") == 0))
    report = imf.Imputer(effort="low").run(mask_rows(visits, range(100, 120), "birth_year")).report
    assert any(constraint.kind == "lookup" for constraint in report.constraints)
    assert report.column("birth_year").scores.error.value > 10  # most patients have one row


@pytest.mark.parametrize("method", ["mode", "knn"])
def test_declared_lookup_takes_the_majority_of_a_composite_key(method):
    frame = pl.DataFrame({
        "country": ["de"] * 4 + ["fr"] * 4,
        "zip": ["1"] * 8,
        "city": ["Aue", "Aue", "Aeu", None, None, "Pau", None, None],
    })  # fmt: skip
    result = imf.Imputer(method, columns={"city": {"determined_by": ["country", "zip"]}}).run(frame)
    assert result.frame["city"].to_list() == ["Aue", "Aue", "Aeu", "Aue", *["Pau"] * 4]
    assert [(c.inferred, c.violations) for c in result.report.constraints] == [(False, 1)]


@pytest.mark.parametrize("names", [["aqi"], ["category"], ["aqi", "category"]], ids="+".join)
def test_auto_keeps_a_category_consistent_with_its_number(names):
    rng = np.random.default_rng(0)
    level = rng.normal(size=300)
    category = pl.format("level {}", (pl.col("aqi") // 100).clip(0, 3))
    frame = pl.DataFrame(
        {"no2": level + rng.normal(size=300), "aqi": np.exp(5.2 + 0.6 * level).round()}
    )
    filled = imf.impute(
        mask_rows(frame.with_columns(category=category), range(40), *names), effort="low"
    )
    assert filled.select((category == pl.col("category")).mean()).item() >= (
        0.99 if names == ["category"] else 1
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sex": {"determined_by": ["patient"]}}, "no column 'patient'. Did you mean 'patient_id'"),
        ({"sex": {"determined_by": ["sex"]}}, "lists 'sex' itself"),
        ({"sex": {"period": 360}}, "`period` requires numbers"),
        ({"score": {"monotonic": "increasing"}}, "monotonic requires `order_by`"),
    ],
)
def test_invalid_declaration_names_its_cause(columns, message):
    with pytest.raises(imf.ConfigError, match=message):
        imf.impute(make_visits(), "mean", columns=columns)
