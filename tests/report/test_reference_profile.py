import operator
from functools import reduce

import numpy as np
import pytest
from scipy.stats import ks_2samp

from imputeflow.report.reference_profile import ReferenceProfile
from tests.report.builders import CATEGORICAL_CODEC, NUMERIC_CODEC


def compute_drift(training, batch, codec=NUMERIC_CODEC):
    profile = ReferenceProfile.from_values(training[:, None].astype(float), [codec])
    batch = batch[:, None].astype(float)
    return profile.compute_drift(profile.count_batch(batch, np.isnan(batch), {}), 0)


def test_count_batch_is_additive_over_batches():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.lognormal(size=300_000), rng.integers(12, size=300_000)])
    missing_mask = rng.random(values.shape) < 0.2
    values[missing_mask] = np.nan
    profile = ReferenceProfile.from_values(values, [NUMERIC_CODEC, CATEGORICAL_CODEC])
    table_counts = profile.count_batch(values, missing_mask, {0: values[:, 0]})
    batch_slices = [slice(*bounds) for bounds in ((0, 0), (0, 1), (1, 70), (70, None))]
    summed_counts = reduce(
        operator.add,
        (
            profile.count_batch(
                values[batch_slice], missing_mask[batch_slice], {0: values[batch_slice, 0]}
            )
            for batch_slice in batch_slices
        ),
    )
    for expected_counts, actual_counts in zip(
        (*table_counts.observed, *table_counts.filled),
        (*summed_counts.observed, *summed_counts.filled),
        strict=True,
    ):
        assert actual_counts.tolist() == expected_counts.tolist()
    expected = (missing_mask.T.astype(int) @ missing_mask).tolist()
    assert table_counts.co_missing_counts.tolist() == expected
    assert summed_counts.co_missing_counts.tolist() == expected


@pytest.mark.parametrize("transform", [lambda x: x * 1.5, lambda x: x**1.4, lambda x: x + 0.01])
def test_compute_drift_approximates_ks_statistic_of_skewed_column(transform):
    training, batch = np.random.default_rng(0).lognormal(sigma=3, size=(2, 4000))
    expected = ks_2samp(training, transform(batch)).statistic
    assert expected - 0.05 <= compute_drift(training, transform(batch)).distance <= expected + 1e-9


def test_compute_drift_returns_total_variation_distance_for_categories():
    training = np.repeat([0, 1], 500)
    batch = np.repeat([0, 1], [800, 200])
    assert compute_drift(training, batch, CATEGORICAL_CODEC).distance == pytest.approx(0.3)
    assert compute_drift(training, np.full(50, 12), CATEGORICAL_CODEC).distance == 1


@pytest.mark.parametrize(
    "codec", [NUMERIC_CODEC, CATEGORICAL_CODEC], ids=["numeric", "categorical"]
)
@pytest.mark.parametrize("row_count", [15, 300])
def test_compute_drift_critical_value_separates_noise_from_shift(codec, row_count):
    rng = np.random.default_rng(0)
    training = rng.binomial(8, 0.4, 3000)
    null_statistics = [
        compute_drift(training, rng.binomial(8, 0.4, row_count), codec) for _ in range(300)
    ]
    rejections = [distance > critical_value for distance, critical_value in null_statistics]
    assert np.mean(rejections) <= 0.025
    distance, critical_value = compute_drift(training, rng.binomial(8, 0.9, row_count), codec)
    assert distance > critical_value
