import numpy as np

from imputeflow.kernels.tree_traversal import traverse_trees


def test_traverse_trees_routes_values_by_threshold_and_nan_by_its_link():
    links = np.array([[0, 1, 2, 3], *[[-1] * 4] * 3], np.int32)
    rows = np.array([[0.5], [0.6], [np.nan]])
    leaves = traverse_trees(rows, np.zeros(1, np.int32), links, np.full(4, 0.5))
    assert leaves.tolist() == [[1], [2], [3]]
