"""Gradient boosting from the predictions of a base model, with cross-validated early stopping."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from imputeflow.arrays import Floats, Mask
from imputeflow.kernels.thread_pool import raise_if_canceled
from imputeflow.methods.base import SerializableState
from imputeflow.methods.supervised.feature_matrix import (
    DensityKind,
    FeatureMatrix,
    compute_row_sums,
)
from imputeflow.methods.supervised.lightgbm_adapter import (
    SerializedBooster,
    build_booster,
    build_dataset,
)
from imputeflow.methods.supervised.training_set import TrainingSet

if TYPE_CHECKING:
    import lightgbm

_EVALUATION_INTERVAL = 4  # rounds
_MAX_ROUNDS = 1000
_MIN_RELATIVE_IMPROVEMENT = 0.02  # multiplied by the learning rate
_MAX_PREDICTION_FEATURES = 8
# Up to this many predictors are included twice: imputed, and with their missing values.
_MAX_DUPLICATED_PREDICTORS = 20
_PROBABILITY_SMOOTHING = 0.02


@dataclass(frozen=True)
class BoostingParams:
    """The hyperparameters of a `ResidualBooster`."""

    fold_count: int
    booster_count: int
    """Booster i is trained without fold i, and validated on it."""
    learning_rate: float
    max_depth: int | None = None
    min_samples_leaf: int | None = None
    loss: str = "rmse"


class ResidualBooster(SerializableState):
    """LightGBM models whose average raw score is added to that of a base model."""

    boosters: tuple[SerializedBooster, ...]
    round_count: int
    density_kind: DensityKind
    """The density that imputes the predictors."""

    @classmethod
    def fit(
        cls,
        params: BoostingParams,
        training_set: TrainingSet,
        density_kind: DensityKind,
        base_predictions: list[Floats],
    ) -> tuple[Self, Floats]:
        """Fit the boosters, and return them with their out-of-fold predictions.

        Boosting starts from `base_predictions[0]`, and all entries serve as features. Rows in a
        fold without a booster keep that initial prediction.
        """
        booster_input = _build_booster_input(training_set.features, density_kind, base_predictions)
        raw_scores = _to_raw_scores(base_predictions[0])
        nominal_mask = training_set.features.feature_spec.nominal_mask
        dataset = build_dataset(booster_input, training_set.y, nominal_mask, raw_scores, max_bin=63)
        fold_indices = training_set.assign_folds(params.fold_count)
        fold_masks = [fold_indices == fold for fold in range(params.booster_count)]

        lightgbm_params = _build_lightgbm_params(params, training_set, booster_input.shape[1])
        boosters = []
        for fold_mask in fold_masks:
            booster = build_booster(_select_rows(dataset, ~fold_mask), **lightgbm_params)
            boosters.append(booster.add_valid(_select_rows(dataset, fold_mask), "validation"))
        round_count = _train_with_early_stopping(boosters, params.learning_rate)

        serialized_boosters = tuple(
            SerializedBooster(model_string=booster.model_to_string(round_count))
            for booster in boosters
        )
        for fold_mask, serialized in zip(fold_masks, serialized_boosters, strict=True):
            raw_scores[fold_mask] += serialized.predict(booster_input[fold_mask], raw_score=True)
        model = cls(
            boosters=serialized_boosters, round_count=round_count, density_kind=density_kind
        )
        return model, _from_raw_scores(raw_scores, training_set.class_count)

    def predict(self, features: FeatureMatrix, base_predictions: list[Floats]) -> Floats:
        """Return the corrected `base_predictions[0]`; the list is ordered as in `fit`."""
        booster_input = _build_booster_input(features, self.density_kind, base_predictions)
        raw_scores = _to_raw_scores(base_predictions[0])
        if features.training_positions is None:
            total = sum(booster.predict(booster_input, raw_score=True) for booster in self.boosters)
            raw_scores = raw_scores + total / len(self.boosters)
        else:
            for fold, booster in enumerate(self.boosters):
                in_fold = features.training_positions % len(self.boosters) == fold
                if in_fold.any():
                    raw_scores[in_fold] += booster.predict(booster_input[in_fold], raw_score=True)
        return _from_raw_scores(raw_scores, features.feature_spec.class_count)


def _train_with_early_stopping(boosters: list["lightgbm.Booster"], learning_rate: float) -> int:
    """Train all boosters for equally many rounds; return the count with the lowest total loss."""
    early_stopping_rounds = max(2 * _EVALUATION_INTERVAL, 1 / learning_rate)
    best_loss = np.inf
    best_round_count = 0
    for round_count in range(_EVALUATION_INTERVAL, _MAX_ROUNDS, _EVALUATION_INTERVAL):
        raise_if_canceled()
        for _ in range(_EVALUATION_INTERVAL):
            for booster in boosters:
                booster.update()
        loss = sum(booster.eval_valid()[0][2] for booster in boosters)
        if loss < best_loss * (1 - _MIN_RELATIVE_IMPROVEMENT * learning_rate):
            best_loss = loss
            best_round_count = round_count
        elif round_count >= best_round_count + early_stopping_rounds:
            break
    return best_round_count


def _select_rows(dataset: "lightgbm.Dataset", row_mask: Mask) -> "lightgbm.Dataset":
    return dataset.subset(np.flatnonzero(row_mask).tolist())


def _build_lightgbm_params(
    params: BoostingParams, training_set: TrainingSet, feature_count: int
) -> dict[str, object]:
    class_count = training_set.class_count
    row_count = len(training_set.y)
    is_multiclass = class_count > 2
    regression_objective = "l1" if params.loss == "mae" else "l2"
    return {
        "objective": {0: regression_objective, 2: "binary"}.get(class_count, "multiclass"),
        "num_class": class_count if is_multiclass else 1,
        "learning_rate": params.learning_rate,
        "num_leaves": int(np.clip(np.sqrt(row_count) / (8 if is_multiclass else 3), 6, 127)),
        "max_depth": params.max_depth or -1,
        "min_data_in_leaf": params.min_samples_leaf or min(15, row_count // 10 + 1),
        "min_sum_hessian_in_leaf": 0.5,
        "min_data_per_group": 20,
        "feature_fraction": float(np.clip(14 / feature_count, 0.3, 1)),
        "lambda_l2": 5,
        "seed": training_set.seed,
    }


def _build_booster_input(
    features: FeatureMatrix, density_kind: DensityKind, base_predictions: list[Floats]
) -> Floats:
    """Return the predictors, then up to `_MAX_PREDICTION_FEATURES` columns of base predictions."""
    blocks = [features.impute_predictors(density_kind)]
    if blocks[0].shape[1] <= _MAX_DUPLICATED_PREDICTORS:
        blocks.append(features.predictor_values)
    # One of the two probabilities of a binary target is redundant.
    prediction_blocks = [
        predictions[:, 1:] if predictions.shape[1] == 2 else predictions
        for predictions in base_predictions
    ]
    block_count = _MAX_PREDICTION_FEATURES // prediction_blocks[0].shape[1]
    return np.hstack(blocks + prediction_blocks[:block_count])


def _to_raw_scores(predictions: Floats) -> Floats:
    """Convert predictions to the additive scale of trees: z-scores, log odds or logits."""
    output_count = predictions.shape[1]
    if output_count == 1:
        return predictions.copy()
    logits: Floats = np.log(predictions + _PROBABILITY_SMOOTHING / output_count)
    return logits[:, 1:] - logits[:, :1] if output_count == 2 else logits


def _from_raw_scores(raw_scores: Floats, class_count: int) -> Floats:
    """Convert raw scores back to predictions, by softmax for a categorical target."""
    if not class_count:
        return raw_scores
    if class_count == 2:
        raw_scores = np.hstack([np.zeros(raw_scores.shape), raw_scores])
    exponentials = np.exp(raw_scores - raw_scores.max(axis=1, keepdims=True))
    return exponentials / compute_row_sums(exponentials)  # type: ignore[no-any-return]
