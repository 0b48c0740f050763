"""Support for scikit-learn's trees: storage in plain arrays, and encoding of nominal predictors.

Arrays can be pruned, and saved without pickle.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.kernels.tree_traversal import traverse_trees
from imputeflow.methods.base import SerializableState
from imputeflow.methods.supervised.feature_matrix import compute_row_sums
from imputeflow.methods.supervised.training_set import TrainingSet
from imputeflow.methods.supervised.tree_rules import TreeNode, TreeSplit

if TYPE_CHECKING:
    from sklearn.tree import BaseDecisionTree

_MAX_ENCODING_DIMENSIONS = 3


class TreeArrays(SerializableState):
    """The nodes of one or more trees, concatenated. A child always follows its parent."""

    root_indices: Ints
    node_links: Ints
    """Shape (node_count, 4): the feature, negative in a leaf; the left, right and NaN child."""
    thresholds: Floats
    """The largest feature value that goes to the left child."""
    node_values: Floats
    """Each node's mean, or the index of its most frequent class."""
    node_row_counts: Ints
    class_count: int
    """0 for regression."""

    @classmethod
    def from_estimators(cls, estimators: Sequence["BaseDecisionTree"], class_count: int) -> Self:
        """Copy the nodes of fitted scikit-learn trees."""
        trees = [estimator.tree_ for estimator in estimators]
        root_indices = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        links = []
        values = []
        for root, tree, estimator in zip(root_indices, trees, estimators, strict=True):
            left, right = tree.children_left + root, tree.children_right + root
            missing_child = np.where(tree.missing_go_to_left, left, right)
            links.append(np.column_stack([tree.feature, left, right, missing_child]))
            outputs = tree.value[:, 0]
            values.append(
                estimator.classes_[outputs.argmax(axis=1)] if class_count else outputs[:, 0]
            )
        row_counts = np.concatenate([tree.n_node_samples for tree in trees])
        return cls(
            root_indices=root_indices.astype(np.int32),
            node_links=np.vstack(links).astype(np.int32),
            thresholds=np.concatenate([tree.threshold for tree in trees]),
            node_values=np.concatenate(values).astype(np.float64),
            node_row_counts=row_counts.astype(np.int32),
            class_count=class_count,
        )

    def prune_splits(self, min_samples_split: int) -> Self:
        """Return trees in which every node with fewer than `min_samples_split` rows is a leaf."""
        is_split = (self.node_links[:, 0] >= 0) & (self.node_row_counts >= min_samples_split)
        is_retained = np.zeros(len(is_split), bool)
        is_retained[self.root_indices] = True
        is_retained[self.node_links[is_split, 1:3]] = True
        new_indices = (is_retained.cumsum() - 1).astype(np.int32)
        links = np.where(is_split[:, None], self.node_links, -1)[is_retained]
        links[:, 1:] = new_indices[links[:, 1:]]
        return type(self)(
            root_indices=new_indices[self.root_indices],
            node_links=links,
            thresholds=self.thresholds[is_retained],
            node_values=self.node_values[is_retained],
            node_row_counts=self.node_row_counts[is_retained],
            class_count=self.class_count,
        )

    def find_leaf_indices(self, features: Floats) -> Ints:
        """Return the node that each row reaches in each tree, shape (row_count, tree_count)."""
        return traverse_trees(features, self.root_indices, self.node_links, self.thresholds)

    def predict(self, features: Floats, tree_weights: Floats | None = None) -> Floats:
        """Return the mean of the trees, or the fraction of their votes for each class.

        `tree_weights`, shape (row_count, tree_count), is 1 for the trees to use and 0 otherwise.
        """
        leaf_values = self.node_values[self.find_leaf_indices(features)]
        if tree_weights is None:
            tree_weights = np.ones(leaf_values.shape)
        weights = tree_weights / compute_row_sums(tree_weights).clip(1)
        if self.class_count:
            return compute_class_probabilities(leaf_values, weights, self.class_count)
        return compute_row_sums(leaf_values * weights)


class TargetEncoder(SerializableState):
    """Replaces categories by their smoothed target means, so that a threshold selects a subset.

    For a numeric target, the optimal subset split is such a threshold. For a categorical target,
    the class frequencies are projected onto their first principal components.
    """

    encodings: dict[int, Floats]
    """Per nominal predictor, shape (code_count + 1, dimension_count); unseen codes are last."""

    @classmethod
    def fit(cls, training_set: TrainingSet) -> Self:
        """Fit the encoding of every nominal predictor."""
        features = training_set.features
        centered_targets = training_set.target_matrix - training_set.target_matrix.mean(axis=0)
        encodings = {}
        for position in np.flatnonzero(features.feature_spec.nominal_mask).tolist():
            values = features.predictor_values[:, position]
            is_observed = ~np.isnan(values)
            codes = values[is_observed].astype(np.intp)
            counts = np.bincount(codes, minlength=codes.max(initial=0) + 2)[:, None]
            sums = np.column_stack(
                [np.bincount(codes, y, len(counts)) for y in centered_targets[is_observed].T]
            )
            components = np.linalg.svd(sums / np.sqrt(counts + 1), full_matrices=False)[2]
            dimension_count = min(_MAX_ENCODING_DIMENSIONS, max(1, len(counts) - 2))
            encodings[position] = sums / (counts + 1) @ components[:dimension_count].T
        return cls(encodings=encodings)

    def transform(self, predictor_values: Floats) -> Floats:
        """Return the non-nominal predictors, followed by the encoded nominal ones, as float32."""
        blocks = [np.delete(predictor_values, list(self.encodings), axis=1)]
        for position, encoding in self.encodings.items():
            codes = predictor_values[:, position]
            indices = np.nan_to_num(codes).clip(max=len(encoding) - 1).astype(np.intp)
            zero_or_nan = codes[:, None] * 0
            blocks.append(encoding[indices] + zero_or_nan)
        return np.hstack(blocks).astype(np.float32)

    def decode_first_tree(self, trees: TreeArrays, predictor_count: int) -> TreeNode:
        """Return the root of the first tree, with splits on predictors instead of encodings."""
        # For each column of `transform`: its predictor, and its value for each category.
        feature_sources: list[tuple[int, Floats | None]] = [
            (position, None)
            for position in range(predictor_count)
            if position not in self.encodings
        ]
        for position, encoding in self.encodings.items():
            feature_sources += [(position, dimension) for dimension in encoding.T]

        nodes: dict[int, TreeNode] = {}
        for index in reversed(range(len(trees.node_links))):
            feature, left, right, missing_child = trees.node_links[index].tolist()
            if feature < 0:
                nodes[index] = index
                continue
            position, category_values = feature_sources[feature]
            left_condition = trees.thresholds[index].item()
            if category_values is not None:
                goes_left = category_values.astype(np.float32) <= left_condition
                left_condition = frozenset(np.flatnonzero(goes_left).tolist())
            nodes[index] = TreeSplit(
                predictor_position=position,
                left_condition=left_condition,
                missing_goes_left=missing_child == left,
                row_count=int(trees.node_row_counts[index]),
                left=nodes[left],
                right=nodes[right],
            )
        return nodes[0]


def compute_class_probabilities(votes: Floats, weights: Floats, class_count: int) -> Floats:
    """Sum the `weights` of each row's `votes` (class indices) to shape (row_count, class_count)."""
    flat_indices = np.arange(len(votes))[:, None] * class_count + votes.astype(np.intp)
    sums = np.bincount(flat_indices.ravel(), weights.ravel(), len(votes) * class_count)
    return np.asarray(sums, np.float64).reshape(-1, class_count)
