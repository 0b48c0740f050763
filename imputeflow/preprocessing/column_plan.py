"""Determines one column's kind, encoding and constraints, and whether it is imputed."""

from dataclasses import dataclass, field, replace

import numpy as np

from imputeflow.config.imputer_config import Column, FillSettings
from imputeflow.config.methods import Constant, Forward, Mode, Random
from imputeflow.config.schema_rules import SchemaConstraints
from imputeflow.constraints.value_constraints import ValueConstraints, build_value_constraints
from imputeflow.errors import ConfigError
from imputeflow.frames.codec import ColumnCodec, configure_rounding, fit_codec, has_inexact_integers
from imputeflow.frames.column_data import ColumnData
from imputeflow.frames.kind_inference import ColumnKind, infer_kind, is_checkbox_column
from imputeflow.preprocessing.input_frame import iter_column_sentinels

# Skip reasons are stored in models, reports and cell logs, so their text is part of those formats.
_SKIP_REASONS = {
    "identifier": "identifiers cannot be estimated",
    "text": "free text cannot be estimated",
    "date": "dates are filled only when asked for",
    "empty": "no observed value to learn from",
    "unsupported": "values of this type cannot be filled",
}
_CHECKBOX_REASON = "it holds one label and many blanks, which likely mean no. Fill it by `constant`"
_CHECKBOX_BLANK_FRACTIONS = (0.2, 0.5)
_NON_PREDICTOR_KINDS = ("identifier", "text", "empty", "unsupported")
_KINDS_BY_STORAGE: dict[str, ColumnKind] = {"float": "number", "integer": "integer", "time": "date"}
_DEFAULT_SETTINGS = Column()


@dataclass(frozen=True)
class ColumnPlan:
    """The kind, codec and constraints of one column of the training table."""

    name: str
    kind: str
    codec: ColumnCodec | None = None
    """None if the column is neither a target nor a predictor."""
    skip_reason: str | None = None
    """Why the column is not imputed; None if it is a target."""
    constraints: ValueConstraints = field(default_factory=ValueConstraints)

    @property
    def is_default_predictor(self) -> bool:
        """Whether it is a predictor of the targets that do not list their `predictors`."""
        return self.codec is not None and self.kind not in _NON_PREDICTOR_KINDS


def plan_column(
    name: str,
    column: ColumnData,
    settings: FillSettings,
    schema: SchemaConstraints,
    *,
    is_listed_predictor: bool,
    row_span: int,
    typical_missing_fraction: float,
) -> ColumnPlan:
    """Plan one column of the training table.

    Parameters
    ----------
    name : str
    column : ColumnData
    settings : FillSettings
    schema : SchemaConstraints
        What the schema declares for this column.
    is_listed_predictor : bool
        Whether some column names this one under `predictors`.
    row_span : int
        max - min + 1 of the training row numbers; it exceeds the row count in a sample.
    typical_missing_fraction : float
        The median fraction of missing values among the table's columns.
    """
    if name in settings.ignore:
        return ColumnPlan(name, "ignored", skip_reason="the column is ignored")
    column_settings = settings.columns.get(name, _DEFAULT_SETTINGS)
    strategy = settings.get_column_strategy(name)
    constant = strategy.value if isinstance(strategy, Constant) else None

    kind = _resolve_kind(name, column, column_settings, schema, row_span)
    is_key = name in settings.key and name not in (*settings.group_by, *settings.order_by)
    if is_key and len(settings.key) == 1 and not column_settings.kind and kind != "date":
        kind = "identifier"
    if column.missing_mask.all() and column.storage_type != "other":
        if constant is None:
            kind = "empty"
        elif kind == "empty":
            kind = _infer_kind_from_constant(constant, column)

    # A checkbox has more blanks than the other columns, also after `frequency` has added rows.
    min_blank_fraction = np.clip(3 * typical_missing_fraction, *_CHECKBOX_BLANK_FRACTIONS)
    if settings.frequency:
        min_blank_fraction += (1 - min_blank_fraction) * typical_missing_fraction
    is_checkbox = constant is None and is_checkbox_column(kind, column, min_blank_fraction)
    skip_reason = _get_skip_reason(name, kind, settings, is_checkbox=is_checkbox)
    encoded_kind = kind
    if kind in ("identifier", "text") and (skip_reason is None or is_listed_predictor):
        encoded_kind = _KINDS_BY_STORAGE.get(column.storage_type, "label")
    if encoded_kind in _NON_PREDICTOR_KINDS:
        return ColumnPlan(name, kind, skip_reason=skip_reason)

    codec = fit_codec(name, encoded_kind, column, column_settings.order, constant)
    if isinstance(strategy, Forward):  # a later batch may have more decimals than the training data
        codec = replace(codec, rounding_step=0)
    if constant is None:
        precision = settings.get_column_rounding(name)
        codec = configure_rounding(codec, column, False if precision is None else precision)
    constraints = build_value_constraints(codec, column, column_settings, schema, constant)
    for _, _, sentinels in iter_column_sentinels([name], settings):
        constraints = constraints.exclude_sentinels(codec, sentinels)

    needs_constant = constant is not None and skip_reason is None
    if needs_constant and not _is_feasible(constant, codec, constraints, column):
        if column_settings.strategy or column.missing_mask.any():
            raise ConfigError(
                f"Column {name!r} cannot take the constant {constant!r}: its kind ({kind}), dtype, "
                "bounds or schema exclude that value. Set another strategy for it under `columns`."
            )
        skip_reason = f"it cannot take the constant {constant!r}"
    copies_values = skip_reason is None and isinstance(strategy, Constant | Mode | Random)
    if copies_values and has_inexact_integers(codec, column, constant):
        kind = "label" if kind == "integer" else kind
        codec, constraints = _convert_to_labels(codec, constraints, column, constant)
    return ColumnPlan(name, kind, codec, skip_reason, constraints)


def _convert_to_labels(
    codec: ColumnCodec, constraints: ValueConstraints, column: ColumnData, constant: object
) -> tuple[ColumnCodec, ValueConstraints]:
    """Encode integers as categories, which preserves every digit and keeps adjacent ones apart."""
    label_codec = fit_codec(codec.name, "label", column, None, constant)
    encoded = np.array([codec.encode_setting(value, "value") for value in label_codec.categories])
    allowed_codes = np.flatnonzero(constraints.project(encoded) == encoded).astype(float)
    return label_codec, ValueConstraints(allowed=tuple(allowed_codes.tolist()))


def _resolve_kind(
    name: str, column: ColumnData, settings: Column, schema: SchemaConstraints, row_span: int
) -> ColumnKind:
    """Return the kind that the settings declare, else the schema, else the inferred one."""
    if settings.kind or settings.order:
        return settings.kind or "label"
    kind = infer_kind(name, column, row_span)
    if schema.unique and (kind in ("label", "integer") or schema.kind == "integer"):
        return "identifier"
    if kind == "unsupported" or schema.kind is None:
        return kind
    if schema.kind == "label":
        is_enumerated = schema.allowed is not None and kind in ("identifier", "text")
        return "label" if is_enumerated or kind in ("number", "integer", "empty") else kind
    if kind == "identifier" and column.storage_type != "codes":
        return kind
    return "integer" if (kind, schema.kind) == ("integer", "number") else schema.kind


def _infer_kind_from_constant(constant: object, column: ColumnData) -> ColumnKind:
    if column.storage_type == "time" or not isinstance(constant, str | int | float):
        return "date"
    if isinstance(constant, bool):
        return "boolean"
    if isinstance(constant, str) or column.is_categorical:
        return "label"
    return "integer" if column.storage_type == "integer" else "number"


def _get_skip_reason(
    name: str, kind: ColumnKind, settings: FillSettings, *, is_checkbox: bool
) -> str | None:
    column_settings = settings.columns.get(name, _DEFAULT_SETTINGS)
    if column_settings.fill is False:
        return "`fill` is false"
    if column_settings.fill or column_settings.strategy or column_settings.determined_by:
        return _SKIP_REASONS.get(kind) if kind in ("empty", "unsupported") else None
    roles = {"orders": settings.order_by, "groups": settings.group_by, "names": settings.key}
    for role, names in roles.items():
        if name in names:
            return f"the column {role} the rows"
    if is_checkbox and not column_settings.where and not column_settings.kind:
        return _CHECKBOX_REASON
    return _SKIP_REASONS.get(kind)


def _is_feasible(
    constant: object, codec: ColumnCodec, constraints: ValueConstraints, column: ColumnData
) -> bool:
    try:
        encoded = np.array([codec.encode_setting(constant, "the constant")])
    except ConfigError:
        return False
    # Only an integer dtype can exclude a constant; a float dtype merely rounds it.
    integer_column = column if column.storage_type == "integer" and not codec.is_label else None
    return bool(constraints.project(encoded, integer_column, codec.integer_offset)[0] == encoded[0])
