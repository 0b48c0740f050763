"""Tables whose missing cells have a structure, with their true values, for `calibration`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from imputeflow.arrays import Floats, Mask


class StructuredCase(NamedTuple):
    """A table, and the cells of its column `y` to mask."""

    complete: pl.DataFrame
    missing_mask: Mask
    settings: dict[str, Any] = {}  # noqa: RUF012
    history: pl.DataFrame | None = None
    """If set, a model is fitted on this table, saved and loaded before it fills the other."""


def make_panel(
    rng: np.random.Generator, entity_count: int = 250, visit_count: int = 8
) -> pl.DataFrame:
    """Return patients with constant attributes, whose own level of `y` nothing explains."""
    patients = np.repeat(np.arange(entity_count), visit_count)
    age, weight, level = rng.normal(size=(3, entity_count))[:, patients]
    return pl.DataFrame({
        "patient_id": patients,
        "visit": np.tile(np.arange(visit_count), entity_count),
        "age": (50 + 15 * age).round(1),
        "weight": (75 + 12 * weight).round(1),
        "y": age + 3 * level + rng.normal(0, 0.3, len(patients)),
    })  # fmt: skip


def mask_entities(keys: pl.Series, fraction: float, rng: np.random.Generator) -> Mask:
    distinct = keys.unique().sort()
    return keys.is_in(
        distinct.filter(rng.permutation(len(distinct)) < fraction * len(distinct)).implode()
    ).to_numpy()


def mask_runs(row_count: int, length: int, rng: np.random.Generator) -> Mask:
    """Mask a fifth of the consecutive blocks of `length` rows."""
    block_count = -(-row_count // length)
    return (rng.permutation(block_count) < block_count / 5).repeat(length)[:row_count]


def make_autoregression(row_count: int, persistence: float, rng: np.random.Generator) -> Floats:
    series = rng.normal(size=row_count)
    for index in range(1, row_count):
        series[index] += persistence * series[index - 1]
    return series


def make_series(rng: np.random.Generator, row_count: int = 6000) -> pl.DataFrame:
    x = rng.normal(size=row_count)
    hours = np.datetime64("2026-01-01T00", "us") + np.arange(row_count) * np.timedelta64(1, "h")
    return pl.DataFrame({"time": hours, "x": x, "y": x + make_autoregression(row_count, 0.97, rng)})


def make_panel_case(
    rng: np.random.Generator, *, keep_id: bool, settings: dict[str, Any], cell_rate: float = 0
) -> StructuredCase:
    panel = make_panel(rng).sample(fraction=1, shuffle=True, seed=0)
    mask = mask_entities(panel["patient_id"], 0.2, rng) | (rng.random(panel.height) < cell_rate)
    return StructuredCase(panel if keep_id else panel.drop("patient_id"), mask, settings)


def make_outage_case(rng: np.random.Generator, settings: dict[str, Any]) -> StructuredCase:
    series = (
        make_series(rng)
        .with_columns(mask=mask_runs(6000, 50, rng))
        .sample(fraction=1, shuffle=True, seed=0)
    )
    return StructuredCase(series.drop("mask"), series["mask"].to_numpy(), settings)


def make_small_group_case(rng: np.random.Generator) -> StructuredCase:
    panel = make_panel(rng, 3000, 3).drop("visit", "age", "weight")
    panel = panel.with_columns(
        x=rng.normal(size=panel.height), y=pl.col("y") + rng.normal(0, 2, panel.height)
    )
    return StructuredCase(panel, rng.random(panel.height) < 0.2, {"group_by": "patient_id"})


def make_changed_relation_case(rng: np.random.Generator) -> StructuredCase:
    x, noise = rng.normal(size=(2, 2, 2000))
    history, batch = (
        pl.DataFrame({"x": x[index], "y": slope * x[index] + 0.3 * noise[index]})
        for index, slope in enumerate((2, -2))
    )
    return StructuredCase(batch, rng.random(2000) < 0.2, history=history)


def make_meter_case(rng: np.random.Generator) -> StructuredCase:
    series = make_series(rng, 3000).with_columns(y=rng.gamma(2, 5, 3000).cumsum())
    return StructuredCase(series, mask_runs(3000, 10, rng), {"order_by": "time"})


def load_parkinsons_case(directory: Path, rng: np.random.Generator) -> StructuredCase:
    """Repeated recordings of 42 people, without their number. Some people have no rating at all."""
    table = (
        pl.read_parquet(directory / "parkinsons.parquet")
        .rename({"total_updrs": "y"})
        .drop("motor_updrs")
    )
    people = table.select(pl.struct("age", "sex").rank("dense")).to_series()
    return StructuredCase(table, mask_entities(people, 0.3, rng))


def load_bike_case(directory: Path, rng: np.random.Generator) -> StructuredCase:
    """Hourly rentals in time order, with outages of three days."""
    table = pl.read_parquet(directory / "bike_sharing.parquet").head(8000).rename({"hum": "y"})
    return StructuredCase(table, mask_runs(table.height, 72, rng))


def load_housing_case(directory: Path, rng: np.random.Generator) -> StructuredCase:
    """A model of the southern half of California fills the northern half."""
    table = pl.read_parquet(directory / "california_housing.parquet").rename(
        {"median_house_value": "y"}
    )
    table = table[rng.permutation(table.height)[:6000]]
    batch = table.filter(pl.col("latitude") >= 36)
    return StructuredCase(
        batch, rng.random(batch.height) < 0.2, history=table.filter(pl.col("latitude") < 36)
    )


GENERATED_CASES: dict[str, Callable[[np.random.Generator], StructuredCase]] = {
    "panel, no identifier": lambda rng: make_panel_case(rng, keep_id=False, settings={}),
    "panel, also single cells": lambda rng: make_panel_case(
        rng, keep_id=True, settings={}, cell_rate=0.2
    ),
    "panel, group_by": lambda rng: make_panel_case(
        rng, keep_id=True, settings={"group_by": "patient_id"}
    ),
    "panel, group_by and order_by": lambda rng: make_panel_case(
        rng, keep_id=True, settings={"group_by": "patient_id", "order_by": "visit"}
    ),
    "groups of three": make_small_group_case,
    "outages": lambda rng: make_outage_case(rng, {}),
    "outages, order_by": lambda rng: make_outage_case(rng, {"order_by": "time"}),
    "meter, order_by": make_meter_case,
    "loaded model, changed relation": make_changed_relation_case,
}
REAL_CASES: dict[str, Callable[[Path, np.random.Generator], StructuredCase]] = {
    "parkinsons, whole people": load_parkinsons_case,
    "bike_sharing, outages": load_bike_case,
    "california_housing, loaded model in a new region": load_housing_case,
}
