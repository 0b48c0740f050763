import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imputeflow.frames.codec import ColumnCodec
from imputeflow.report.distributions import build_holdout_histogram
from imputeflow.report.models import Report
from tests.report.builders import (
    CATEGORICAL_CODEC,
    NUMERIC_CODEC,
    build_profiled_report,
    build_scores,
)


def test_add_distributions_matches_numpy_histogram_and_separates_outliers():
    values = np.round(np.random.default_rng(0).normal(size=(5000, 1)), 1)
    values[:3, 0] = -1e6, 1e6, 2e6
    distribution = build_profiled_report(values, values, [NUMERIC_CODEC]).columns[0].distribution
    assert 10 < len(distribution.edges) <= 32
    assert -5 < distribution.edges[0] < distribution.edges[-1] < 5
    expected = np.histogram(values, [-np.inf, *distribution.edges, np.inf])[0]
    assert list(distribution.observed) == expected.tolist()
    assert all(edge == round(edge, 1) for edge in distribution.edges)


def test_add_distributions_pools_rare_and_unseen_categories():
    training = np.repeat(np.arange(12.0), np.arange(1, 13))[:, None]
    batch = np.array([[11.0], [11], [5], [0], [12], [np.nan]])
    distribution = (
        build_profiled_report(training, batch, [CATEGORICAL_CODEC]).columns[0].distribution
    )
    assert distribution.labels == tuple("lkjihgf")
    assert distribution.observed == (2, 0, 0, 0, 0, 0, 1, 2)
    assert distribution.fitted == (12, 11, 10, 9, 8, 7, 6, 15)


def test_build_holdout_histogram_counts_pairs_of_bins():
    histogram = build_holdout_histogram(
        CATEGORICAL_CODEC, np.array([2.0, 2, 2, 0]), np.array([2.0, 2, 0, 5])
    )
    assert histogram.labels == ("c", "a")
    cells = set(zip(histogram.actual, histogram.predicted, histogram.cells, strict=True))
    assert cells == {(0, 0, 2), (0, 1, 1), (1, 2, 1)}


VALUE_STRATEGY = st.floats(-1e150, 1e150) | st.sampled_from([np.nan, 0.0, 1.0, 1e9, 1e9 + 1e-6])
CODEC_STRATEGY = st.sampled_from(
    [
        NUMERIC_CODEC,
        ColumnCodec("x", "integer", rounding_step=1, integer_offset=2**60),
        ColumnCodec("x", "date", rounding_step=1e-6),
    ]
)


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(VALUE_STRATEGY, min_size=1, max_size=12),
    st.lists(VALUE_STRATEGY, max_size=12),
    CODEC_STRATEGY,
)
def test_add_distributions_counts_renders_and_round_trips_arbitrary_values(training, batch, codec):
    training, batch = np.array(training)[:, None], np.array(batch)[:, None]
    report = build_profiled_report(training, batch, [codec])
    column = report.columns[0]
    if np.isnan(training).all():
        assert column.distribution is None
        return
    assert sum(column.distribution.observed) == np.count_nonzero(~np.isnan(batch))
    assert (np.diff(column.distribution.edges) > 0).all()
    observed = training[~np.isnan(training)]
    scores = build_scores(1, 2, histogram=build_holdout_histogram(codec, observed, observed[::-1]))
    report = report.model_copy(update={"columns": (column.model_copy(update={"scores": scores}),)})
    assert "fill against actual" in report.to_html()
    assert Report.from_json(report.to_json()) == report
