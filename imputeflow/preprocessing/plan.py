"""The imputation plan: which columns are targets, with which method, predictors and constraints."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from imputeflow.config.imputer_config import FillSettings
from imputeflow.constraints.applicability import Applicability
from imputeflow.constraints.constraint_spec import ConstraintSpec
from imputeflow.constraints.value_constraints import NO_SCHEMA_CONSTRAINTS, ValueConstraints
from imputeflow.errors import ConfigError, format_suggestion
from imputeflow.frames.adapter import FrameT
from imputeflow.frames.codec import ColumnCodec
from imputeflow.meta_estimators.target_spec import TargetSpec
from imputeflow.methods.base import SerializableState
from imputeflow.preprocessing.auxiliary_columns import AuxiliaryEncoder
from imputeflow.preprocessing.column_plan import ColumnPlan, plan_column
from imputeflow.preprocessing.constraint_plan import build_constraint_spec, select_key_names
from imputeflow.preprocessing.input_frame import PreprocessedFrame

if TYPE_CHECKING:
    from imputeflow.validation import SchemaValidator


class ImputationPlan(SerializableState):
    """The resolved settings of a fit. Column indices refer to the encoded table."""

    columns: tuple[ColumnPlan, ...]
    """Every column of the training table, in its order."""
    target_specs: tuple[TargetSpec, ...]
    auxiliary: AuxiliaryEncoder
    constraint_spec: ConstraintSpec = Field(default_factory=ConstraintSpec)
    sentinels: dict[int, tuple[float, ...]] = Field(default_factory=dict)
    """The inferred sentinels of each column. They are encoded as NaN, but are not imputed."""

    @cached_property
    def codecs(self) -> tuple[ColumnCodec, ...]:
        """The codec of each encoded column of the table."""
        return tuple(column.codec for column in self.columns if column.codec)

    @cached_property
    def constraints(self) -> tuple[ValueConstraints, ...]:
        """The constraints of each encoded column of the table."""
        return tuple(column.constraints for column in self.columns if column.codec)

    @cached_property
    def all_codecs(self) -> tuple[ColumnCodec, ...]:
        """`codecs`, followed by those of the auxiliary columns."""
        return (*self.codecs, *self.auxiliary.codecs)

    @cached_property
    def specs_by_column(self) -> dict[int, TargetSpec]:
        return {target: spec for spec in self.target_specs for target in spec.targets}

    @cached_property
    def columns_by_name(self) -> dict[str, ColumnPlan]:
        return {column.name: column for column in self.columns}

    @cached_property
    def targets(self) -> dict[str, int]:
        """The encoded index of each column that is imputed, by name."""
        return {self.codecs[index].name: index for index in self.specs_by_column}

    @cached_property
    def inferred_conditions(self) -> dict[str, Applicability]:
        """The inferred counterpart of `where`, by column name."""
        return {
            self.codecs[relation.columns[0]].name: relation
            for relation in self.constraint_spec.relations
            if isinstance(relation, Applicability)
        }

    def get_method_name(self, name: str) -> str | None:
        """Return the method that imputes a column; None if the column is not a target."""
        if name not in self.targets:
            return None
        return self.specs_by_column[self.targets[name]].strategy.method


def build_plan(
    preprocessed: PreprocessedFrame[FrameT],
    settings: FillSettings,
    validator: "SchemaValidator | None" = None,
    inferred_conditions: Sequence[Applicability] = (),
    *,
    requires_complete: bool = False,
) -> ImputationPlan:
    """Plan the imputation of a training table, with the constraints of `validator`'s schema.

    `requires_complete` means that no inference may leave a cell missing.
    """
    schema_constraints = (
        validator.get_constraints(preprocessed.adapter.column_names) if validator else {}
    )
    validate_column_names(list(preprocessed.columns), settings)
    listed_predictors = {
        name for column in settings.columns.values() for name in column.predictors or ()
    }
    row_span = int(np.ptp(preprocessed.row_numbers)) + 1 if preprocessed.adapter.row_count else 0
    missing_counts = sorted(np.count_nonzero(c.missing_mask) for c in preprocessed.columns.values())
    typical_count = missing_counts[(len(missing_counts) - 1) // 2] if missing_counts else 0
    typical_missing_fraction = typical_count / max(preprocessed.adapter.row_count, 1)
    columns = tuple(
        plan_column(
            name,
            column,
            settings,
            schema_constraints.get(name) or NO_SCHEMA_CONSTRAINTS,
            is_listed_predictor=name in listed_predictors,
            row_span=row_span,
            typical_missing_fraction=typical_missing_fraction,
        )
        for name, column in preprocessed.columns.items()
    )
    codecs = [column.codec for column in columns if column.codec]
    auxiliary = AuxiliaryEncoder.fit(
        preprocessed,
        settings,
        codecs,
        {codecs[condition.columns[0]].name: condition.sql for condition in inferred_conditions},
        select_key_names(preprocessed, columns, settings),
    )
    complete_names = {name for name, schema in schema_constraints.items() if not schema.nullable}
    constraint_spec = build_constraint_spec(
        columns,
        settings,
        auxiliary,
        validator.get_comparisons() if validator else [],
        set(preprocessed.columns) if requires_complete else complete_names,
    )
    return ImputationPlan.model_construct(
        columns=columns,
        target_specs=_build_target_specs(columns, settings, auxiliary),
        auxiliary=auxiliary,
        constraint_spec=constraint_spec.replace_fields(
            relations=(*constraint_spec.relations, *inferred_conditions)
        ),
    )


def validate_column_names(names: list[str], settings: FillSettings) -> None:
    """Raise ConfigError if a setting names an unknown column, or configures an ignored one.

    `group_by` and `order_by` may also name index levels, and are validated when they are read.
    """
    known_names = set(names)
    for key_path, name in settings.iter_column_references():
        is_column_key = len(key_path) == 2 and key_path[0] == "columns"
        location = "columns" if is_column_key else ".".join(map(str, key_path))
        if name not in known_names and location not in ("group_by", "order_by"):
            raise ConfigError(
                f"{location}: the table has no column {name!r}. {format_suggestion(name, names)}"
            )
        if (
            key_path[0] == "columns"
            and name in settings.ignore
            and "determined_by" not in key_path[2:]
        ):
            raise ConfigError(
                f"{location}: {name!r} is also under `ignore`. Remove one of the entries."
            )


def get_indicator_names(names: Sequence[str], settings: FillSettings) -> dict[str, str]:
    """Return the name of each indicator column to add, by the name of the column that it flags."""
    flagged = settings.indicators
    if isinstance(flagged, bool):
        flagged = tuple(name for name in names if flagged and name not in settings.ignore)
    return {name: get_indicator_name(name) for name in flagged}


def get_indicator_name(column_name: str) -> str:
    return f"{column_name}_imputed"


def _build_target_specs(
    columns: Sequence[ColumnPlan], settings: FillSettings, auxiliary: AuxiliaryEncoder
) -> tuple[TargetSpec, ...]:
    """Group the targets that have the same method, predictors and condition."""
    encoded = [column for column in columns if column.codec]
    indices = {column.name: index for index, column in enumerate(encoded)}
    default_predictors = tuple(indices[c.name] for c in encoded if c.is_default_predictor)

    # Lists rather than a dict, because a plugin's settings need not be hashable.
    spec_keys, spec_targets = [], list[list[int]]()
    for index, column in enumerate(encoded):
        if column.skip_reason is not None:
            continue
        predictors = default_predictors
        column_settings = settings.columns.get(column.name)
        if column_settings and column_settings.predictors is not None:
            listed = {indices[name] for name in column_settings.predictors if name in indices}
            predictors = tuple(sorted(listed))
        key = (
            settings.get_column_strategy(column.name),
            predictors,
            auxiliary.condition_columns.get(column.name),
            column.name not in (*settings.group_by, *settings.order_by),
        )
        if key not in spec_keys:
            spec_keys.append(key)
            spec_targets.append([])
        spec_targets[spec_keys.index(key)].append(index)

    return tuple(
        TargetSpec(
            strategy=strategy,
            targets=tuple(targets),
            predictors=predictors,
            condition=condition,
            uses_group_and_time=uses_group_and_time,
            extended_code_columns=auxiliary.extended_code_columns,
            remainder_columns=auxiliary.remainder_columns,
        )
        for (strategy, predictors, condition, uses_group_and_time), targets in zip(
            spec_keys, spec_targets, strict=True
        )
    )
