"""The `forest` method: extremely randomized trees, pruned by out-of-bag error."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from imputeflow.arrays import Floats, Mask
from imputeflow.config.methods import Forest
from imputeflow.frames.codec import ColumnCodec
from imputeflow.kernels.thread_pool import raise_if_canceled
from imputeflow.methods.explanations import ModelDiagnostics
from imputeflow.methods.supervised.column_estimator import ColumnEstimator
from imputeflow.methods.supervised.columnwise import ColumnwiseModel
from imputeflow.methods.supervised.feature_matrix import FeatureMatrix, FeatureSpec
from imputeflow.methods.supervised.training_set import TrainingSet
from imputeflow.methods.supervised.tree_arrays import TargetEncoder, TreeArrays

_BAG_FRACTION = 0.7
_MAX_BAG_ROWS = 20_000
_MAX_FEATURES_PER_SPLIT = 16
_MAX_GAUSSIAN_PREDICTION_COLUMNS = 4
_VALIDATION_ROWS = 1500
_UNPRUNED_MIN_SAMPLES_SPLIT = 2
_MIN_SAMPLES_SPLIT_GRID = (3, 6, 12, 24, 48, 96, 192)


class ExtraTreesEstimator(ColumnEstimator):
    """Extra trees whose features are the imputed predictors and the Gaussian conditional mean."""

    trees: TreeArrays
    target_encoder: TargetEncoder
    min_samples_split: int
    feature_importances: Floats

    @classmethod
    def fit(cls, settings: Forest, training_set: TrainingSet) -> Self:
        """Fit the trees, and prune them unless `settings.min_samples_leaf` is set."""
        target_encoder = TargetEncoder.fit(training_set)
        tree_input = _build_tree_input(training_set.features, target_encoder)
        trees, out_of_bag_mask = _fit_trees(settings, training_set, tree_input)
        min_samples_split = _UNPRUNED_MIN_SAMPLES_SPLIT
        if not settings.min_samples_leaf:
            validation_rows = slice(_VALIDATION_ROWS)
            trees, min_samples_split = _prune_trees(
                trees,
                tree_input[validation_rows],
                training_set.target_matrix[validation_rows],
                out_of_bag_mask[validation_rows],
            )
        return cls(
            trees=trees,
            target_encoder=target_encoder,
            min_samples_split=min_samples_split,
            feature_importances=training_set.feature_importances,
        )

    def predict(self, features: FeatureMatrix) -> Floats:
        return self.trees.predict(_build_tree_input(features, self.target_encoder))

    def describe(self) -> str:
        return f"{len(self.trees.root_indices)} trees, splitting {self.min_samples_split}+ rows"

    def get_diagnostics(self, spec: FeatureSpec, codecs: Sequence[ColumnCodec]) -> ModelDiagnostics:
        return ModelDiagnostics(spec.map_by_predictor_name(self.feature_importances, codecs))


class ForestModel(ColumnwiseModel[ExtraTreesEstimator]):
    """One `ExtraTreesEstimator` per target."""

    @staticmethod
    def fit_estimator(settings: Forest, training_set: TrainingSet) -> ExtraTreesEstimator:
        return ExtraTreesEstimator.fit(settings, training_set)


def _build_tree_input(features: FeatureMatrix, target_encoder: TargetEncoder) -> Floats:
    """Return the encoded, imputed predictors and the target's conditional mean, as float32."""
    predictor_values = features.feature_spec.to_normal_scores(features.impute_predictors("mixture"))
    blocks = [target_encoder.transform(predictor_values)]
    gaussian_predictions = features.predict_target("gaussian")
    if gaussian_predictions.shape[1] <= _MAX_GAUSSIAN_PREDICTION_COLUMNS:
        blocks.append(gaussian_predictions)
    return np.hstack(blocks).astype(np.float32)


def _fit_trees(
    settings: Forest, training_set: TrainingSet, tree_input: Floats
) -> tuple[TreeArrays, Mask]:
    """Fit each tree on a subsample; also return the out-of-bag mask, (row_count, tree_count)."""
    class_count = training_set.class_count
    y = training_set.y.astype(np.intp) if class_count else training_set.y
    tree_class = ExtraTreeClassifier if class_count else ExtraTreeRegressor
    tree_count = settings.trees or training_set.budget.tree_count
    bag_size = int(np.clip(_BAG_FRACTION * len(y), 2, _MAX_BAG_ROWS))
    min_samples_split = (
        _UNPRUNED_MIN_SAMPLES_SPLIT if settings.min_samples_leaf else _MIN_SAMPLES_SPLIT_GRID[0]
    )

    rng = np.random.default_rng(training_set.seed)
    out_of_bag_mask = np.ones((len(y), tree_count), bool)
    estimators = []
    for tree_index in range(tree_count):
        raise_if_canceled()
        bag_indices = rng.permutation(len(y))[:bag_size]
        out_of_bag_mask[bag_indices, tree_index] = False
        estimator = tree_class(
            max_depth=settings.max_depth,
            min_samples_leaf=settings.min_samples_leaf or 1,
            min_samples_split=min_samples_split,
            max_features=int(np.clip(tree_input.shape[1] // 2, 1, _MAX_FEATURES_PER_SPLIT)),
            random_state=int(rng.integers(2**31)),
        )
        estimators.append(estimator.fit(tree_input[bag_indices], y[bag_indices]))
    return TreeArrays.from_estimators(estimators, class_count), out_of_bag_mask


def _prune_trees(
    trees: TreeArrays, tree_input: Floats, y_true: Floats, out_of_bag_mask: Mask
) -> tuple[TreeArrays, int]:
    """Return the pruned trees and the last `min_samples_split` before out-of-bag error rises."""
    tree_weights = out_of_bag_mask.astype(np.float64)
    best_min_samples_split = _UNPRUNED_MIN_SAMPLES_SPLIT
    best_error = np.inf
    for min_samples_split in _MIN_SAMPLES_SPLIT_GRID:
        pruned_trees = trees.prune_splits(min_samples_split)
        error = ((pruned_trees.predict(tree_input, tree_weights) - y_true) ** 2).sum()
        if error > best_error:
            break
        trees = pruned_trees
        best_min_samples_split = min_samples_split
        best_error = error
    return trees, best_min_samples_split
