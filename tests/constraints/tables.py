"""Generated tables whose constraints are known."""

import numpy as np
import polars as pl

ORDER_CHECKS = ["net = quantity * unit_price", "tax = 0.19 * net", "net + tax = gross"]


def make_orders(row_count, seed=0):
    rng = np.random.default_rng(seed)
    districts = rng.integers(0, 24, row_count)
    quantity, unit_price = rng.integers(1, 20, row_count), rng.lognormal(3, 1, row_count).round(2)
    net = (quantity * unit_price).round(2)
    tax = (0.19 * net).round(2)
    return pl.DataFrame({
        "district": [chr(97 + index) for index in districts],
        "city": [f"city {index // 4}" for index in districts],
        "quantity": quantity.astype(float),
        "unit_price": unit_price,
        "net": net,
        "tax": tax,
        "gross": (net + tax).round(2),
    })  # fmt: skip


def compute_consistent_fraction(orders):
    """Return the fraction of rows that satisfy all three equations, to the cent."""
    is_consistent = (
        ((pl.col("quantity") * pl.col("unit_price") - pl.col("net")).abs() < 0.0051)
        & ((0.19 * pl.col("net") - pl.col("tax")).abs() < 0.0051)
        & ((pl.col("net") + pl.col("tax") - pl.col("gross")).abs() < 1e-6)
    )
    return orders.select(is_consistent.fill_null(False).mean()).item()


def mask_at_random(frame, missing_rate, seed=1, keep=()):
    rng = np.random.default_rng(seed)
    return frame.with_columns(
        pl.when(pl.Series(rng.random(frame.height) >= missing_rate)).then(name)
        for name in frame.columns
        if name not in keep
    )


def mask_rows(frame, rows, *names):
    return frame.with_columns(frame[name].clone().scatter(rows, None) for name in names)
