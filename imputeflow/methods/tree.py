"""The `tree` method: one decision tree per target, with a cross-validated minimum leaf size."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.config.methods import Tree
from imputeflow.frames.codec import ColumnCodec
from imputeflow.kernels.thread_pool import raise_if_canceled
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics, ValidationCurve
from imputeflow.methods.supervised.column_estimator import ColumnEstimator
from imputeflow.methods.supervised.columnwise import ColumnwiseModel
from imputeflow.methods.supervised.feature_matrix import FeatureMatrix, FeatureSpec
from imputeflow.methods.supervised.gaussian_mixture import FOLD_COUNT
from imputeflow.methods.supervised.lightgbm_adapter import (
    SerializedBooster,
    build_booster,
    build_dataset,
)
from imputeflow.methods.supervised.training_set import TrainingSet
from imputeflow.methods.supervised.tree_arrays import TargetEncoder, TreeArrays
from imputeflow.methods.supervised.tree_rules import TreeNode, format_leaf_rules, iter_splits

_MAX_LEAVES = 4096
_MAX_REPORTED_RULES = 16
_LEAF_SIZE_GRID = tuple(2**exponent for exponent in reversed(range(20)))
# At or below this leaf size, the search stops when two consecutive errors exceed the best error
# by this ratio.
_EARLY_STOPPING_MAX_LEAF_SIZE = 64
_EARLY_STOPPING_ERROR_RATIO = 1.02
# The largest leaf size within this ratio of the best error is selected, as it overfits least.
_EQUIVALENT_ERROR_RATIO = 1.01


class TreeEstimator(ColumnEstimator):
    """Base class of the LightGBM and scikit-learn trees."""

    min_samples_leaf: int
    leaf_values: Floats
    """Shape (leaf_count, output_count): the prediction of each leaf."""
    leaf_row_counts: Ints
    validation_curve: ValidationCurve | None = None

    @abstractmethod
    def find_leaf_indices(self, predictor_values: Floats) -> Ints:
        """Return the leaf that each row reaches."""

    @abstractmethod
    def build_split_tree(self, spec: FeatureSpec) -> TreeNode:
        """Return the root of the tree, with splits in terms of the predictors."""

    def fit_leaf_values(self, predictor_values: Floats, y_true: Floats) -> Self:
        """Return a copy with float64 leaf means; the fitted trees store float32 or the mode."""
        leaf_indices = self.find_leaf_indices(predictor_values)
        sums = np.column_stack([np.bincount(leaf_indices, output) for output in y_true.T])
        row_counts = np.bincount(leaf_indices)
        means = sums / row_counts.clip(1)[:, None]
        return self.model_copy(update={"leaf_values": means, "leaf_row_counts": row_counts})

    def predict_leaf_values(self, predictor_values: Floats) -> Floats:
        """Return the value of the leaf that each row reaches."""
        return self.leaf_values[self.find_leaf_indices(predictor_values)]

    def predict(self, features: FeatureMatrix) -> Floats:
        return self.predict_leaf_values(features.predictor_values)

    def describe(self) -> str:
        return f"leaves of {self.min_samples_leaf}+ rows"

    def explain_predictions(
        self, features: FeatureMatrix, codecs: Sequence[ColumnCodec]
    ) -> CellExplanation:
        spec = features.feature_spec
        leaf_rules = format_leaf_rules(self.build_split_tree(spec), spec, codecs)
        leaf_indices = self.find_leaf_indices(features.predictor_values).tolist()
        rules = [" and ".join(leaf_rules[leaf]) for leaf in leaf_indices]
        return CellExplanation(rules=np.array(rules, object))

    def get_diagnostics(self, spec: FeatureSpec, codecs: Sequence[ColumnCodec]) -> ModelDiagnostics:
        """Return the largest leaves' rules. Importance is the row count of a predictor's splits."""
        root = self.build_split_tree(spec)
        split_row_counts = np.zeros(len(spec.predictor_indices))
        for split in iter_splits(root):
            split_row_counts[split.predictor_position] += split.row_count

        fills = spec.decode_predictions(self.leaf_values)
        target_codec = codecs[spec.target_index]
        largest_leaves = np.argsort(-self.leaf_row_counts, kind="stable")[:_MAX_REPORTED_RULES]
        leaf_rules = tuple(
            (conditions, target_codec.format_value(fills[leaf]), int(self.leaf_row_counts[leaf]))
            for leaf, conditions in format_leaf_rules(root, spec, codecs).items()
            if leaf in largest_leaves
        )
        importances = spec.map_by_predictor_name(split_row_counts, codecs)
        return ModelDiagnostics(importances, self.validation_curve, leaf_rules)


class SingleOutputTree(TreeEstimator):
    """A LightGBM tree for a numeric or binary target. It optimizes category subsets per node."""

    booster: SerializedBooster

    def find_leaf_indices(self, predictor_values: Floats) -> Ints:
        return self.booster.predict(predictor_values, pred_leaf=True)[:, 0].astype(np.intp)

    def build_split_tree(self, spec: FeatureSpec) -> TreeNode:
        return self.booster.parse_first_tree()


class MulticlassTree(TreeEstimator):
    """A scikit-learn tree for three or more classes, for which LightGBM would fit one tree each."""

    tree: TreeArrays
    target_encoder: TargetEncoder

    def find_leaf_indices(self, predictor_values: Floats) -> Ints:
        return self.tree.find_leaf_indices(self.target_encoder.transform(predictor_values))[:, 0]

    def build_split_tree(self, spec: FeatureSpec) -> TreeNode:
        return self.target_encoder.decode_first_tree(self.tree, len(spec.predictor_indices))


_TreeFitter = Callable[[int], SingleOutputTree | MulticlassTree]
"""Fits a tree with a minimum leaf size, on data that was prepared once for all sizes."""


class TreeModel(ColumnwiseModel[SingleOutputTree | MulticlassTree]):
    """One `TreeEstimator` per target."""

    min_training_rows = 2

    @staticmethod
    def fit_estimator(
        settings: Tree, training_set: TrainingSet
    ) -> SingleOutputTree | MulticlassTree:
        curve = None if settings.min_samples_leaf else _tune_leaf_size(settings, training_set)
        leaf_size = int(curve.selected_value) if curve else settings.min_samples_leaf or 1
        fit_tree = _make_tree_fitter(settings, training_set, np.ones(len(training_set.y), bool))
        return fit_tree(leaf_size).model_copy(update={"validation_curve": curve})


def _tune_leaf_size(settings: Tree, training_set: TrainingSet) -> ValidationCurve | None:
    """Cross-validate leaf sizes in descending order, and stop early when the error rises.

    Small leaves are the slowest to fit. Returns None if there are too few rows to validate.
    """
    fold_masks = _select_validation_folds(training_set)
    if not fold_masks:
        return None
    fitters = [_make_tree_fitter(settings, training_set, ~mask) for mask in fold_masks]

    row_count = len(training_set.y)
    leaf_sizes: list[int] = []  # ascending, like `errors`
    errors = np.empty(0)
    for leaf_size in _LEAF_SIZE_GRID:
        if not row_count / _MAX_LEAVES <= leaf_size < row_count:
            continue
        error = sum(
            _compute_validation_error(leaf_size, fit_tree, training_set, fold_mask)
            for fit_tree, fold_mask in zip(fitters, fold_masks, strict=True)
        )
        leaf_sizes.insert(0, leaf_size)
        errors = np.append(error, errors)
        can_stop = len(leaf_sizes) > 2 and leaf_size <= _EARLY_STOPPING_MAX_LEAF_SIZE
        if can_stop and errors[:2].min() > _EARLY_STOPPING_ERROR_RATIO * errors.min():
            break
    selected_size = leaf_sizes[np.flatnonzero(errors <= errors.min() * _EQUIVALENT_ERROR_RATIO)[-1]]

    mean_errors = errors / sum(int(mask.sum()) for mask in fold_masks)
    if training_set.class_count:
        reported_errors = mean_errors / 2  # a wrong one-hot prediction has a squared error of 2
    else:
        target_scaler = training_set.features.feature_spec.target_scaler
        reported_errors = np.sqrt(mean_errors) * target_scaler.standard_deviation
    return ValidationCurve(
        "min_samples_leaf", tuple(leaf_sizes), tuple(reported_errors.tolist()), selected_size
    )


def _select_validation_folds(training_set: TrainingSet) -> list[Mask]:
    """Return the row masks of enough folds to cover half of `budget.tuning_row_count`."""
    fold_masks = []
    validation_row_count = 0
    for fold in range(FOLD_COUNT):
        if validation_row_count >= training_set.budget.tuning_row_count / 2:
            break
        fold_mask = training_set.fold_indices == fold
        if fold_mask.any() and (~fold_mask).sum() >= TreeModel.min_training_rows:
            validation_row_count += int(fold_mask.sum())
            fold_masks.append(fold_mask)
    return fold_masks


def _compute_validation_error(
    leaf_size: int, fit_tree: _TreeFitter, training_set: TrainingSet, row_mask: Mask
) -> float:
    """Fit a tree, and return its sum of squared errors on the rows in `row_mask`."""
    raise_if_canceled()
    tree = fit_tree(leaf_size)
    predictions = tree.predict_leaf_values(training_set.features.predictor_values[row_mask])
    if training_set.class_count > 2:
        # A leaf's probabilities of many classes are too noisy, so only its mode is evaluated.
        predictions = np.eye(training_set.class_count)[predictions.argmax(axis=1)]
    return float(((predictions - training_set.target_matrix[row_mask]) ** 2).sum())


def _make_tree_fitter(settings: Tree, training_set: TrainingSet, row_mask: Mask) -> _TreeFitter:
    if training_set.class_count > 2:
        return _make_multiclass_fitter(settings, training_set, row_mask)
    return _make_single_output_fitter(settings, training_set, row_mask)


def _make_multiclass_fitter(
    settings: Tree, training_set: TrainingSet, row_mask: Mask
) -> _TreeFitter:
    from sklearn.tree import DecisionTreeClassifier

    predictor_values = training_set.features.predictor_values[row_mask]
    y_true = training_set.target_matrix[row_mask]
    target_encoder = TargetEncoder.fit(training_set)
    encoded = target_encoder.transform(predictor_values)

    def fit_tree(leaf_size: int) -> MulticlassTree:
        classifier = DecisionTreeClassifier(
            max_depth=settings.max_depth, min_samples_leaf=leaf_size, random_state=training_set.seed
        )
        classifier.fit(encoded, training_set.y[row_mask].astype(np.intp))
        tree = MulticlassTree.model_construct(
            tree=TreeArrays.from_estimators([classifier], training_set.class_count),
            target_encoder=target_encoder,
            min_samples_leaf=leaf_size,
        )
        return tree.fit_leaf_values(predictor_values, y_true)

    return fit_tree


def _make_single_output_fitter(
    settings: Tree, training_set: TrainingSet, row_mask: Mask
) -> _TreeFitter:
    predictor_values = training_set.features.predictor_values[row_mask]
    y_true = training_set.target_matrix[row_mask]
    nominal_mask = training_set.features.feature_spec.nominal_mask
    dataset = build_dataset(
        predictor_values, y_true[:, -1], nominal_mask, max_bin=511, min_data_in_bin=1
    )

    def fit_tree(leaf_size: int) -> SingleOutputTree:
        booster = build_booster(
            dataset,
            objective="l2",
            num_leaves=int(np.clip(len(y_true) // leaf_size, 2, _MAX_LEAVES)),
            max_depth=settings.max_depth or -1,
            min_data_in_leaf=leaf_size,
            min_data_per_group=leaf_size,
            max_cat_threshold=512,
            histogram_pool_size=256,
            # Categorical splits are exact, without LightGBM's regularization.
            cat_smooth=0,
            cat_l2=0,
            max_cat_to_onehot=3,
        )
        booster.update()
        tree = SingleOutputTree.model_construct(
            booster=SerializedBooster(model_string=booster.model_to_string()),
            min_samples_leaf=leaf_size,
        )
        return tree.fit_leaf_values(predictor_values, y_true)

    return fit_tree
