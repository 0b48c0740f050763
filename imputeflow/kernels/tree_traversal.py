"""Routes rows through decision trees that are stored as flat node arrays."""

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.kernels.jit import jit_kernel, make_readonly_type, make_writable_type


def traverse_trees(rows: Floats, roots: Ints, links: Ints, thresholds: Floats) -> Ints:
    """Return the index of the leaf that each row reaches in each tree.

    Parameters
    ----------
    rows : ndarray of shape (row_count, column_count)
        Compared in float32, as scikit-learn does.
    roots : int32 ndarray of shape (tree_count,)
        The root node of each tree.
    links : int32 ndarray of shape (node_count, 4)
        Each node's split column, then its child for a value at most the threshold, for one above
        it and for NaN. A node is a leaf if the child's index is not greater than the node's.
    thresholds : ndarray of shape (node_count,)

    Returns
    -------
    ndarray of shape (row_count, tree_count)
    """
    leaves = np.empty((len(roots), len(rows)), np.int32)
    _traverse_trees(np.ascontiguousarray(rows, np.float32), roots, links, thresholds, leaves)
    return leaves.T


@jit_kernel(
    make_readonly_type("float32", 2),
    make_readonly_type("int32"),
    make_readonly_type("int32", 2),
    make_readonly_type("float64"),
    make_writable_type("int32", 2),
)
def _traverse_trees(
    rows: Floats, roots: Ints, links: Ints, thresholds: Floats, leaves: Ints
) -> None:
    # The range checks keep a corrupt model file from causing a cycle or an out-of-bounds read.
    node_count = min(len(links), len(thresholds))
    for tree in range(len(roots)):
        for row in range(len(rows)):
            node = -1
            next_node = roots[tree]
            while node < next_node < node_count:
                node = next_node
                if 0 <= links[node, 0] < rows.shape[1]:
                    value = rows[row, links[node, 0]]
                    next_node = links[node, 1 + (value > thresholds[node]) + 2 * (value != value)]
            leaves[tree, row] = node
