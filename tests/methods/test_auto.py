import numpy as np
import pandas as pd
import pytest

import imputeflow as imf
from tests.methods.synthetic_data import compute_relative_error, make_nonlinear_frame, mask_cells

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.slow
def test_auto_outperforms_knn_when_every_column_is_incomplete():
    complete = make_nonlinear_frame()
    masked = mask_cells(complete)
    auto_error = compute_relative_error(complete, masked, imf.impute(masked, "auto"))
    knn_error = compute_relative_error(complete, masked, imf.impute(masked, "knn"))
    assert auto_error < 0.75 * knn_error


def test_auto_minimizes_configured_loss():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    y = np.exp(0.5 * x + rng.normal(size=3000))
    masked = mask_cells(pd.DataFrame({"x": x, "y": y}), 0.5, ["y"])
    rmse_fills = imf.impute(masked, imf.Auto(loss="rmse"))["y"]
    mae_fills = imf.impute(masked, imf.Auto(loss="mae"))["y"]
    assert imf.metrics.mae(y, mae_fills) < 0.95 * imf.metrics.mae(y, rmse_fills)
    assert imf.metrics.rmse(y, rmse_fills) < imf.metrics.rmse(y, mae_fills)


@pytest.mark.slow
def test_auto_falls_back_to_mean_on_noise():
    masked = mask_cells(pd.DataFrame(np.random.default_rng(0).normal(size=(400, 10))))
    result = imf.Imputer(scoring={"enabled": False}).run(masked)
    baseline_columns = [
        int(column.name)
        for column in result.report.columns
        if column.detail == "mean: nothing did better"
    ]
    assert len(baseline_columns) >= 8  # the t-test has a false positive rate of about 10%
    column = baseline_columns[0]
    np.testing.assert_allclose(result.frame[column][masked[column].isna()], masked[column].mean())
