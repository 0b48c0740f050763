import numpy as np
import pandas as pd
import pytest

import imputeflow as imf
from imputeflow import Task
from imputeflow.frames.codec import ColumnCodec
from imputeflow.methods.supervised.training_set import TrainingSetFactory


def make_factory(values):
    indices = tuple(range(values.shape[1]))
    codecs = tuple(ColumnCodec(f"x{index}", "number") for index in indices)
    return TrainingSetFactory(Task(values, codecs, indices, indices, effort="low"))


def build_training_set(factory, target):
    shuffled_indices = factory.select_training_indices(target)
    spec = factory.build_feature_spec(target, shuffled_indices)
    return factory.build_training_set(spec, shuffled_indices)


def fit_density(factory, target, density_kind):
    training_set = build_training_set(factory, target)
    training_set.features.predict_target(density_kind)
    return training_set.densities[density_kind].full_mixture


def test_density_cache_shares_density_between_targets():
    factory = make_factory(np.random.default_rng(0).normal(size=(200, 3)))
    mixture = fit_density(factory, 0, "mixture")
    assert len(mixture.means) > 1
    assert fit_density(factory, 2, "mixture") is mixture


def test_density_cache_replaces_mixture_by_single_gaussian_in_wide_table():
    factory = make_factory(np.random.default_rng(0).normal(size=(200, 70)))
    assert len(fit_density(factory, 0, "mixture").means) == 1


def test_feature_screen_keeps_linear_and_u_shaped_predictors():
    values = np.random.default_rng(0).normal(size=(500, 100))
    values[:, 0] = values[:, 50] + 2 * np.abs(values[:, 99])
    spec = build_training_set(make_factory(values), 0).features.feature_spec
    assert len(spec.predictor_indices) == 16
    assert {50, 99} <= set(spec.predictor_indices)


@pytest.mark.parametrize("method", ["tree", "boosting"])
def test_training_set_masks_co_missing_predictor_so_that_next_best_is_used(method):
    rng = np.random.default_rng(0)
    weak_predictor = rng.normal(size=1000)
    y_true = weak_predictor + rng.normal(scale=0.3, size=1000)
    frame = pd.DataFrame({"weak": weak_predictor, "strong": y_true * 2, "y": y_true})
    frame.loc[:199, ["strong", "y"]] = np.nan
    assert imf.metrics.rmse(y_true[:200], imf.impute(frame, method)["y"][:200]) < 0.4
