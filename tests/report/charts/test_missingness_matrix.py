from imputeflow.report.charts.missingness_matrix import (
    group_co_missing_columns,
    plot_missingness_matrix,
)
from imputeflow.report.records import CoMissingCounts


def test_group_co_missing_columns_merges_similar_columns_and_orders_by_similarity():
    matrix = [[100, 95, 0, 40], [95, 95, 0, 40], [0, 0, 80, 0], [40, 40, 0, 40]]
    counts = CoMissingCounts(columns=tuple("abcd"), rows=matrix)
    groups = group_co_missing_columns(counts)
    assert [group.columns for group in groups] == [["a", "b"], ["d"], ["c"]]
    assert "a +1 · A" in plot_missingness_matrix(counts, groups)


def test_plot_missingness_matrix_returns_none_without_overlap():
    counts = CoMissingCounts(columns=("a", "b"), rows=[[5, 0], [0, 5]])
    assert plot_missingness_matrix(counts, group_co_missing_columns(counts)) is None
