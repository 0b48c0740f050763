"""The structure of a fit: wrappers only where configured, and no retained training table."""

import inspect
import pickle
from typing import Literal

import numpy as np
import polars as pl
import pytest

import imputeflow as imf
from imputeflow.core.fitted_imputer import fit_imputer
from imputeflow.core.functional import build_settings
from imputeflow.meta_estimators.expanding_window import ExpandingWindowEstimator
from imputeflow.meta_estimators.grouped import GroupedEstimator
from imputeflow.meta_estimators.interpolation import InterpolationEstimator
from imputeflow.meta_estimators.method_estimator import MethodEstimator
from imputeflow.meta_estimators.time_series import TimeSeriesEstimator

FRAME = pl.DataFrame(
    {"shop": list("ab") * 10, "day": range(20), "y": [None, *map(float, range(19))]}
)


class CallDepthModel(imf.Model):
    """Predicts the number of stack frames from `impute`'s wrapper to `fit`, inclusive."""

    depth: int

    @classmethod
    def fit(cls, settings, task):
        functions = [frame.function for frame in inspect.stack(0)]
        return cls(depth=functions.index("impute") + 2)

    def predict(self, values, impute_mask, threads):
        return np.full(values.shape, self.depth)


class CallDepth(imf.Method):
    method: Literal["call_depth"] = "call_depth"
    model = CallDepthModel


def test_impute_reaches_model_fit_within_six_calls():
    assert 3 <= imf.impute(FRAME, CallDepth())["y"][0] <= 6


@pytest.mark.parametrize(
    ("settings", "expected_type"),
    [
        ({"strategy": "mean"}, MethodEstimator),
        ({"strategy": "mean", "order_by": "day"}, MethodEstimator),
        ({"strategy": "mean", "group_by": "shop"}, GroupedEstimator),
        ({"strategy": "knn", "order_by": "day"}, TimeSeriesEstimator),
        ({"strategy": "forward", "order_by": "day"}, InterpolationEstimator),
    ],
)
def test_fit_imputer_wraps_method_only_as_configured(settings, expected_type):
    imputer = fit_imputer(FRAME, build_settings(settings), transductive=True).imputer
    assert [type(estimator) for estimator in imputer.estimator.estimators] == [expected_type]


def test_fit_imputer_doubles_training_windows_with_past_only():
    settings = build_settings({"strategy": "mean", "order_by": "day", "past_only": True})
    estimator = fit_imputer(FRAME, settings).imputer.estimator
    assert isinstance(estimator, ExpandingWindowEstimator)
    assert estimator.cutoffs == (0, 1, 3, 7, 15, 19)


def test_imputer_pickle_omits_training_table_without_scoring():
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(20_000, 5)))
    imputer = imf.Imputer("mean", scoring={"enabled": False}).fit(frame)
    pickled = pickle.dumps(imputer)
    assert len(pickled) < frame.estimated_size() / 20
    batch = frame.head(50) + 10
    assert pickle.loads(pickled).run(batch).report.columns[0].drift.distance > 0.9
