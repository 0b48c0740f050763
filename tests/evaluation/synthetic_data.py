"""Tables with known values, for tests of the cell log and of prediction intervals."""

import numpy as np
import polars as pl


def build_heteroscedastic_frame(row_count=3000, seed=0):
    """Return a complete table and a masked copy. The noise in `y` grows with `x`."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 4, row_count)
    complete = pl.DataFrame({
        "x": x,
        "y": 3 * x + rng.normal(size=row_count) * (0.2 + x),
        "side": np.where(x + rng.normal(size=row_count) > 2, "high", "low"),
    })  # fmt: skip
    masked = complete.with_columns(
        complete[name].set(pl.Series(rng.random(row_count) < 0.25), None) for name in ("y", "side")
    )
    return complete, masked
