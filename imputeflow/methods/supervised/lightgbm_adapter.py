"""Runs LightGBM deterministically and without logging, and stores its models as text."""

from functools import cached_property
from typing import Any

import numpy as np

from imputeflow.arrays import Floats, Mask
from imputeflow.methods.base import SerializableState
from imputeflow.methods.supervised.lightgbm_import import mask_optional_dependencies
from imputeflow.methods.supervised.tree_rules import TreeNode, TreeSplit

with mask_optional_dependencies():
    import lightgbm

_IMPORTANCE_SAMPLE_ROWS = 2000
_IMPORTANCE_ROUNDS = 12
_BASE_PARAMS = {
    # Columns are already fitted in parallel, and OpenMP's thread pool is not fork-safe.
    "num_threads": 1,
    "verbosity": -1,
    "force_col_wise": True,
    "deterministic": True,
    "feature_pre_filter": False,
}


class SerializedBooster(SerializableState):
    """A LightGBM model in its text format, parsed on first use."""

    model_string: str

    def predict(
        self, features: Floats, *, raw_score: bool = False, pred_leaf: bool = False
    ) -> Floats:
        """Call `lightgbm.Booster.predict`, and return shape (row_count, output_count)."""
        output = self._booster.predict(
            features, raw_score=raw_score, pred_leaf=pred_leaf, num_threads=1
        )
        return np.reshape(output, (len(features), -1))

    def parse_first_tree(self) -> TreeNode:
        """Return the root of the model's first tree."""
        return _parse_node(self._booster.dump_model()["tree_info"][0]["tree_structure"])

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=self.model_string)


def build_dataset(
    features: Floats,
    y: Floats,
    nominal_mask: Mask,
    init_score: Floats | None = None,
    **params: object,
) -> lightgbm.Dataset:
    """Bin the features. `nominal_mask` covers their first columns; `init_score` is 2-D."""
    if init_score is not None and init_score.shape[1] == 1:
        init_score = init_score[:, 0]
    return lightgbm.Dataset(
        features,
        y,
        init_score=init_score,
        categorical_feature=np.flatnonzero(nominal_mask).tolist(),
        params=_BASE_PARAMS | params,
        free_raw_data=False,
    ).construct()


def build_booster(dataset: lightgbm.Dataset, **params: object) -> lightgbm.Booster:
    """Return a booster without trees; each call of its `update` adds one round."""
    return lightgbm.Booster(dataset.get_params() | _BASE_PARAMS | params, dataset)


def compute_feature_importances(predictor_values: Floats, y: Floats, nominal_mask: Mask) -> Floats:
    """Return each predictor's total split gain in a small booster. All results are positive."""
    sample = slice(_IMPORTANCE_SAMPLE_ROWS)
    booster = build_booster(
        build_dataset(predictor_values[sample], y[sample], nominal_mask, max_bin=31),
        objective="l2",
        learning_rate=0.3,
        num_leaves=12,
        feature_fraction_bynode=0.5,
        min_data_in_leaf=min(20, len(y) // 10 + 1),
    )
    for _ in range(_IMPORTANCE_ROUNDS):
        booster.update()
    return booster.feature_importance("gain") + 1e-9  # type: ignore[no-any-return]


def _parse_node(node: dict[str, Any]) -> TreeNode:
    """Convert a node of the JSON document of `lightgbm.Booster.dump_model`."""
    if "split_feature" not in node:
        return int(node.get("leaf_index", 0))
    left_condition = node["threshold"]
    missing_goes_left = node["default_left"]
    if node["decision_type"] == "==":
        left_condition = frozenset(map(int, str(left_condition).split("||")))
        missing_goes_left = False
    elif node["missing_type"] == "None":
        # The feature had no missing values in training, so LightGBM treats NaN as zero.
        missing_goes_left = left_condition >= 0
    return TreeSplit(
        predictor_position=node["split_feature"],
        left_condition=left_condition,
        missing_goes_left=missing_goes_left,
        row_count=node["internal_count"],
        left=_parse_node(node["left_child"]),
        right=_parse_node(node["right_child"]),
    )
