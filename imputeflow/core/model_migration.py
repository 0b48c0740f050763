"""Converts the document of a format 1 model to format 2. Only this module uses the old keys.

Each `_migrate_*` function converts one class, because the same old key means different things in
different classes. Keys that a function does not name pass through, as do the models of plugins.
"""

from collections.abc import Callable, Mapping
from typing import Any

from imputeflow.config import methods

Document = dict[str, Any]
_Migration = Callable[[Any], Any]
_KeyRule = str | _Migration | tuple[str, _Migration]
"""A key's new name, the migration of its value, or both."""


def migrate_format_1(document: Document) -> Document:
    """Return the format 2 equivalent of a format 1 document."""
    axes = document["plan"]["structure"]["axes"]
    plan = _migrate_plan(document["plan"])
    constraints = _build_constraint_set(plan["columns"], plan.pop("orderings"))
    migrated: Document = _map_keys(
        plan=lambda _: plan,
        learnt=("estimator", lambda state: _migrate_estimator(state["eras"], axes, constraints)),
        tail="history",
        profile=_migrate_profile,
        contract=("table_schema", lambda state: state and _migrate_table_spec(state["table"])),
        contract_has_code="schema_has_custom_code",
        scores=("scorer", _migrate_scorer),
    )(document)
    return migrated


def _map_keys(**rules: _KeyRule) -> _Migration:
    """Return the migration of a JSON object, or of null, by a rule for each old key."""

    def migrate(state: Document | None) -> Document | None:
        if state is None:
            return None
        migrated = {}
        for key, value in state.items():
            rule = rules.get(key, key)
            if isinstance(rule, str):
                migrated[rule] = value
            elif isinstance(rule, tuple):
                migrated[rule[0]] = rule[1](value)
            else:
                migrated[key] = rule(value)
        return migrated

    return migrate


def _map_items(migrate: _Migration) -> _Migration:
    """Return the migration of every item of a JSON array, or of every value of an object."""

    def migrate_items(items: Mapping[str, Any] | list[Any]) -> Any:
        if isinstance(items, Mapping):
            return {key: migrate(item) for key, item in items.items()}
        return [migrate(item) for item in items]

    return migrate_items


_migrate_codec = _map_keys(
    labels="categories",
    origin="integer_offset",
    step="rounding_step",
    zone="time_zone",
    held_as="value_type",
    spelling="format_example",
)
_migrate_column_spec = _map_keys(
    dtype=_map_keys(bits="bit_width", zone="time_zone"),
    rules=_map_items(
        _map_keys(warn="warn_only", fails_gaps="rejects_missing", note="error_message")
    ),
)
_migrate_table_spec = _map_keys(
    columns=_map_items(_migrate_column_spec),
    every_column=("shared_column_spec", _migrate_column_spec),
    index=_map_items(_migrate_column_spec),
    conditions="sql_checks",
    has_code="has_custom_code",
)
_migrate_profile = _map_keys(
    bins=_map_items(_map_keys(marks="edges_or_codes", cuts="cdf_points")),
    fitted="reference_counts",
    paired="co_missing_column_indices",
)

# Components of the supervised methods.
_migrate_scaler = _map_keys(
    centre="center",
    spread="standard_deviation",
    fences="clip_bounds",
    knots="z_score_knots",
    normal="normal_score_knots",
    levels="one_hot_codes",
)
_migrate_feature_spec = _map_keys(
    columns="column_indices",
    scales=("scalers", _map_items(_migrate_scaler)),
    target="target_position",
    classes="class_codes",
    plausible="prediction_bounds",
)
_migrate_mixture = _map_keys(offsets="log_coefficients")
_migrate_curve = _map_keys(
    setting="parameter_name", values="parameter_values", chosen="selected_value"
)
_migrate_booster = _map_keys(text="model_string")
_migrate_residual_booster = _map_keys(
    boosters=_map_items(_migrate_booster), rounds="round_count", density="density_kind"
)
_migrate_tree_arrays = _map_keys(
    roots="root_indices",
    links="node_links",
    values="node_values",
    sizes="node_row_counts",
    classes="class_count",
)
_migrate_target_encoder = _map_keys(orders="encodings")
_migrate_metric_learning_knn = _map_keys(
    donors=(
        "donor_pool",
        _map_keys(
            rows="row_indices",
            guessed="imputed_mask",
            is_label="nominal_mask",
            weights="feature_weights",
            k="neighbor_count",
        ),
    ),
    closeness=(
        "neighbor_weighting",
        _map_keys(leading="top_predictor_indices", sharpness="decay_exponent"),
    ),
    prior="baseline_prediction",
    trend="linear_correction_weight",
)


def _migrate_tree(state: Document) -> Any:
    is_multiclass = "orders" in state
    return _map_keys(
        leaf_size="min_samples_leaf",
        leaves="leaf_values",
        sizes="leaf_row_counts",
        tuning=("validation_curve", _migrate_curve),
        tree=_migrate_tree_arrays if is_multiclass else ("booster", _migrate_booster),
        orders=("target_encoder", _migrate_target_encoder),
    )(state)


def _map_fitted_columns(migrate_estimator: _Migration) -> _Migration:
    """Return the migration of a `ColumnwiseModel`, from that of its method's estimators."""

    def migrate(state: Document | None) -> Any:
        # Any method may use nearest neighbors for a column that its estimator does not support.
        if state is None or "closeness" in state:
            return _migrate_metric_learning_knn(state)
        return migrate_estimator(state)

    migrate_column = _map_keys(
        layout=("feature_spec", _migrate_feature_spec),
        densities=_map_items(_migrate_mixture),
        usual=("primary_estimator", migrate),
        rarely_missing="rarely_missing_mask",
        for_new_gaps=("augmented_estimator", migrate),
    )
    return _map_keys(fits=("fitted_columns", _map_items(migrate_column)))


_migrate_statistic_model = _map_keys(fills="fill_values", group="group_column_index")
_MODEL_MIGRATIONS: dict[object, _Migration] = {
    methods.Mean.model: _migrate_statistic_model,
    methods.Median.model: _migrate_statistic_model,
    methods.Mode.model: _migrate_statistic_model,
    methods.Constant.model: _migrate_statistic_model,
    methods.Random.model: _map_keys(
        predictors="predictor_indices",
        group="group_column_index",
        observed="observed_values",
        sizes="group_sizes",
    ),
    methods.KNN.model: _map_keys(
        donors="donor_values",
        rows="donor_row_indices",
        group="group_column_index",
        is_label="categorical_mask",
        weights="feature_weights",
        scales="scale_factors",
        mismatch_only="hamming_mask",
        power="minkowski_p",
        weighted="is_distance_weighted",
        k="neighbor_counts",
        full_width="distance_multiplier",
        curves=("validation_curves", _map_items(_migrate_curve)),
    ),
    methods.AdaptiveKNN.model: _map_fitted_columns(
        _map_keys(neighbours=("knn", _migrate_metric_learning_knn), trust="knn_weight")
    ),
    methods.Tree.model: _map_fitted_columns(_migrate_tree),
    methods.Forest.model: _map_fitted_columns(
        _map_keys(
            trees=_migrate_tree_arrays,
            orders=("target_encoder", _migrate_target_encoder),
            smallest_split="min_samples_split",
            relevance="feature_importances",
        )
    ),
    methods.Boosting.model: _map_fitted_columns(
        _map_keys(
            baseline="baseline_prediction",
            trust="gaussian_weight",
            corrections=("residual_booster", _migrate_residual_booster),
            relevance="feature_importances",
        )
    ),
    methods.Linear.model: _map_fitted_columns(_map_keys(penalty="penalty_name")),
    methods.Auto.model: _map_fitted_columns(
        _map_keys(
            baseline="baseline_prediction",
            median="uses_median",
            neighbours=("knn", _migrate_metric_learning_knn),
            start_weights="base_weights",
            corrections=("residual_booster", _migrate_residual_booster),
            weights="ensemble_weights",
        )
    ),
}

# The plan, the scorer and the meta-estimators.
_migrate_target_spec = _map_keys(
    structured="uses_group_and_time", copies="extended_code_columns", remainders="remainder_columns"
)
_migrate_plan = _map_keys(
    columns=_map_items(
        _map_keys(
            codec=_migrate_codec,
            reason="skip_reason",
            legal=("constraints", _map_keys(low="lower", high="upper")),
        )
    ),
    subjects=("target_specs", _map_items(_migrate_target_spec)),
    structure=(
        "auxiliary",
        _map_keys(
            axes="columns",
            codecs=_map_items(_migrate_codec),
            conditions="condition_columns",
            carried="extended_code_columns",
            remainders="remainder_columns",
            ranked="time_categories",
            step="time_step",
            tail_labels="history_categories",
        ),
    ),
)
_migrate_scenario = _map_keys(share="missing_rate", remoteness="log_gap_distance", verdict="scores")
_migrate_uncertainty_model = _map_keys(
    marks="knots",
    centres="feature_means",
    mean="intercept",
    quantiles="residual_quantiles",
    never_negative="is_non_negative",
    least_probability="min_probability",
)
_migrate_scorer = _map_keys(
    scenarios=_map_items(_map_items(_migrate_scenario)),
    doubt=("uncertainty_models", _map_items(_migrate_uncertainty_model)),
)
_migrate_regressor = _map_keys(
    layout=("feature_spec", _migrate_feature_spec), gaussian=_migrate_mixture
)
_migrate_group_features = _map_keys(
    guide=("regressor", _migrate_regressor),
    centres="group_baselines",
    labels="categories",
    shared="fixed_effects",
    leading="random_terms",
    own="random_effects",
)
_migrate_time_features = _map_keys(
    step="time_step",
    guide=("regressor", _migrate_regressor),
    alike="matching_columns",
    doubt="variance_threshold",
    blends="coefficients",
)


def _build_constraint_set(columns: list[Document], orderings: list[list[Any]]) -> Document:
    """Format 1 had the schema's inequalities in the plan, as (smaller, larger, is_strict)."""
    encoded = [column for column in columns if column["codec"]]
    relations = [
        {
            "kind": "inequality",
            "description": (" < " if is_strict else " <= ").join(
                encoded[index]["name"] for index in (smaller, larger)
            ),
            "columns": [smaller, larger],
            "targets": [
                index for index in (smaller, larger) if encoded[index]["skip_reason"] is None
            ],
            "is_strict": is_strict,
            "offset": encoded[smaller]["codec"]["integer_offset"]
            - encoded[larger]["codec"]["integer_offset"],
        }
        for smaller, larger, is_strict in orderings
    ]
    indices = {index for ordering in orderings for index in ordering[:2]}
    return {
        "relations": relations,
        "domains": {index: {"declared": encoded[index]["constraints"]} for index in indices},
    }


def _migrate_estimator(windows: list[Document], axes: Document, constraints: Document) -> Document:
    """Format 1 had a list of training windows even without `past_only`."""
    estimators = [
        _migrate_table_estimator(window["lessons"], axes) | {"constraints": constraints}
        for window in windows
    ]
    if not axes["past_only"]:
        return estimators[0]
    return {
        "kind": "expanding_window",
        "time_column": axes["time"],
        "cutoffs": [window["after"] for window in windows[1:]],
        "estimators": estimators,
    }


def _migrate_table_estimator(states: list[Document], axes: Document) -> Document:
    """Format 1 had one class for the estimators of all kinds, each with its baselines."""
    estimators = []
    baselines: Document = {}
    migrate_series = _map_keys(
        features=_migrate_time_features,
        ladder=("estimator", _migrate_grouped_estimator),
        extremes="training_range",
    )
    for state in states:
        spec = state["subject"]
        baselines |= state["simple"]
        is_interpolated = spec["strategy"]["method"] in ("forward", "interpolate")
        if state["ladder"]:
            estimators.append(_migrate_grouped_estimator(state["ladder"]))
        elif state["timed"]:
            series_estimators = _map_items(migrate_series)(state["timed"])
            estimators.append({
                "kind": "time_series",
                "condition": spec["condition"],
                "series_estimators": series_estimators,
            })  # fmt: skip
        elif is_interpolated and spec["structured"] and axes["time"] is not None:
            estimators.append({"kind": "interpolation", "spec": _migrate_target_spec(spec)})
    return {"kind": "table", "estimators": estimators, "baselines": baselines}


def _migrate_grouped_estimator(state: Document) -> Any:
    """Format 1 wrapped every method in a grouped estimator, even without `group_by`."""
    if state["group"] is None:
        return _migrate_method_estimator(state["whole"])
    migrate_pooled = _map_keys(
        features=_migrate_group_features, method=("estimator", _migrate_method_estimator)
    )
    return _map_keys(
        group="group_column",
        centres="group_baselines",
        own=("separate_estimators", _map_items(_migrate_method_estimator)),
        shared=("group_aware_estimator", _migrate_method_estimator),
        pooled=("pooled_estimators", _map_items(migrate_pooled)),
        whole=("global_estimator", _migrate_method_estimator),
    )(state | {"kind": "grouped"})


def _migrate_method_estimator(state: Document | None) -> Document | None:
    if state is None:
        return None
    # By model rather than by name, because a plugin's settings may inherit a built-in model.
    method = methods.get_registered_methods().get(state["settings"]["method"])
    migrate_model = _MODEL_MIGRATIONS.get(method.model) if method else None
    model = migrate_model(state["model"]) if migrate_model else state["model"]
    return state | {"kind": "method", "model": model}
