"""Dataset and settings of the interface benchmark. No method was tuned on this dataset."""

import numpy as np
import polars as pl

COLUMN_COUNTS = {"narrow": 8, "wide": 60}
_CATEGORIES = np.array(["ash", "birch", "cedar", "elm", "oak"])
_MISSING_RATE = 0.1
_SCHEMA_BY_PREFIX: dict[str, dict[str, object]] = {
    "measure": {"type": "number"},
    "amount": {"type": "number", "min": 0},
    "count": {"type": "integer", "min": 0},
    "label": {"allowed": _CATEGORIES.tolist()},
}


def make_readings(row_count: int, column_count: int) -> pl.DataFrame:
    """Return an ID column, a timestamp column and data columns with 10% missing values.

    The data columns are continuous, skewed, categorical and count-valued in rotation. Each is a
    nonlinear function of four latent factors, one of which is periodic in time.
    """
    rng = np.random.default_rng(column_count)
    row_indices = np.arange(row_count)
    factors = rng.normal(size=(row_count, 4))
    factors[:, 0] = 1.5 * np.sin(row_indices / 17)
    timestamps = np.datetime64("2026-01-01", "us") + row_indices * np.timedelta64(1, "m")
    columns = [pl.Series("reading_id", row_indices + 100_000), pl.Series("time", timestamps)]
    for index in range(column_count - 2):
        linear_term, nonlinear_term = (factors @ rng.normal(size=(4, 2)) / 2).T
        signal = linear_term + 0.5 * np.abs(nonlinear_term) + 0.3 * rng.normal(size=row_count)
        variants = (
            ("measure", (50 + 10 * signal).round(2)),
            ("amount", np.exp(3 + signal / 2).round(2)),
            ("label", _CATEGORIES[np.digitize(signal, [-0.5, 0.2, 0.8, 1.5])]),
            ("count", rng.poisson(np.exp(1 + signal / 2))),
        )
        prefix, values = variants[index % len(variants)]
        missing_mask = pl.Series(rng.random(row_count) < _MISSING_RATE)
        columns.append(pl.Series(f"{prefix}_{index}", values).set(missing_mask, None))
    return pl.DataFrame(columns)


def build_settings(method: str, column_names: list[str]) -> dict[str, object]:
    """Return settings that are valid both as `Imputer` keywords and as config keys."""
    prefixes = {name: name.partition("_")[0] for name in column_names}
    data_columns = {
        name: prefix for name, prefix in prefixes.items() if prefix in _SCHEMA_BY_PREFIX
    }

    settings: dict[str, object] = {}
    if method == "constant":
        settings["columns"] = {
            name: {"strategy": {"method": method, "value": "oak" if prefix == "label" else 1}}
            for name, prefix in data_columns.items()
        }
    else:
        settings["strategy"] = method
    if method in ("interpolate", "forward"):
        settings["order_by"] = "time"

    # Forward fill cannot impute a missing value in the first row.
    nullable = method == "forward"
    settings["schema"] = {
        "columns": {
            name: _SCHEMA_BY_PREFIX[prefix] | {"nullable": nullable}
            for name, prefix in data_columns.items()
        }
    }
    return settings
