"""Builds a fit's `ConstraintSpec` from the settings and the schema."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from imputeflow.config.imputer_config import Column, FillSettings
from imputeflow.config.methods import Auto
from imputeflow.constraints.constraint_set import AnyRelation
from imputeflow.constraints.constraint_spec import ConstraintSpec
from imputeflow.constraints.equations import Equation
from imputeflow.constraints.inequalities import Inequality
from imputeflow.constraints.lookups import Lookup
from imputeflow.errors import ConfigError
from imputeflow.frames.adapter import FrameT
from imputeflow.frames.column_data import get_observed_categories
from imputeflow.frames.polynomials import Comparison
from imputeflow.preprocessing.auxiliary_columns import AuxiliaryEncoder
from imputeflow.preprocessing.column_plan import ColumnPlan
from imputeflow.preprocessing.input_frame import PreprocessedFrame

_DEFAULT_SETTINGS = Column()
_MAX_DISTINCT_KEY_FRACTION = 0.98


def select_key_names(
    preprocessed: PreprocessedFrame[FrameT], columns: Sequence[ColumnPlan], settings: FillSettings
) -> list[str]:
    """Return the columns that may be the key of a lookup, but have no encoding of their own."""
    declared = {name for column in settings.columns.values() for name in column.determined_by}

    def is_repeated(name: str) -> bool:
        data = preprocessed.columns[name]
        observed_count = int(np.count_nonzero(~data.missing_mask))
        return len(get_observed_categories(data)) < _MAX_DISTINCT_KEY_FRACTION * observed_count

    may_infer = bool(_select_inferred_targets(columns, settings))
    return [
        column.name
        for column in columns
        if not column.codec
        and (
            column.name in declared
            or (
                may_infer
                and column.kind == "identifier"
                and (column.name,) != settings.group_by
                and is_repeated(column.name)
            )
        )
    ]


def build_constraint_spec(
    columns: Sequence[ColumnPlan],
    settings: FillSettings,
    auxiliary: AuxiliaryEncoder,
    comparisons: Sequence[Comparison],
    complete_names: set[str],
) -> ConstraintSpec:
    """Combine what the settings and the schema's `comparisons` declare.

    `complete_names` are the columns that the schema or the caller requires to be complete.
    """
    encoded = [column for column in columns if column.codec]
    indices = {column.name: index for index, column in enumerate(encoded)}
    targets = {
        column.name: settings.columns.get(column.name, _DEFAULT_SETTINGS)
        for column in encoded
        if column.skip_reason is None
    }
    for name, column in targets.items():
        codec = encoded[indices[name]].codec
        assert codec
        if (column.period and codec.kind not in ("number", "integer")) or (
            column.monotonic and codec.is_nominal
        ):
            raise ConfigError(
                f"columns.{name}: `{'period' if column.period else 'monotonic'}` requires numbers, "
                f"but the column's kind is {codec.kind}. Remove it, or set `kind`."
            )
    inferred = _select_inferred_targets(columns, settings)
    requested = complete_names | {
        name for name, column in targets.items() if column.fill or column.strategy
    }
    relations = [
        *_iter_check_relations(comparisons, encoded),
        *_iter_lookups(targets, indices, settings, auxiliary),
    ]
    return ConstraintSpec(
        value_constraints=tuple(column.constraints for column in encoded),
        relations=tuple(relations),
        directions={
            indices[name]: 1 if column.monotonic == "increasing" else -1
            for name, column in targets.items()
            if column.monotonic
        },
        periods={indices[name]: column.period for name, column in targets.items() if column.period},
        condition_columns={
            indices[name]: index
            for name, index in auxiliary.condition_columns.items()
            if name in indices
        },
        deduced_only_columns=tuple(
            indices[name]
            for name, column in targets.items()
            if column.determined_by
            and name not in requested
            and encoded[indices[name]].kind in ("identifier", "text")
        ),
        inferred_targets=tuple(indices[name] for name in inferred),
        rounded_targets=tuple(
            indices[name]
            for name in inferred
            if settings.get_column_rounding(name) is None
            or settings.get_column_rounding(name) is True
        ),
        rounded_terms=tuple(
            column
            for relation in relations
            for column in relation.targets
            if isinstance(relation, Equation)
            and settings.get_column_rounding(encoded[column].name) is None
        ),
        optional_targets=tuple(indices[name] for name in inferred if name not in requested),
        input_columns=tuple(
            indices[column.name]
            for column in encoded
            if column.is_default_predictor or column.name in inferred
        ),
        listed_predictors={
            indices[name]: tuple(indices[other] for other in column.predictors if other in indices)
            for name, column in targets.items()
            if column.predictors is not None
        },
        key_columns=tuple(auxiliary.key_columns.values()),
        group_keys=auxiliary.columns.group_keys,
        time_keys=tuple(indices[name] for name in settings.order_by if name in indices),
        group_name=", ".join(settings.group_by),
    )


def _select_inferred_targets(columns: Sequence[ColumnPlan], settings: FillSettings) -> list[str]:
    return [
        column.name
        for column in columns
        if settings.infer_constraints
        and column.skip_reason is None
        and isinstance(settings.get_column_strategy(column.name), Auto)
    ]


def _iter_check_relations(
    comparisons: Sequence[Comparison], encoded: Sequence[ColumnPlan]
) -> Iterator[AnyRelation]:
    """Yield the equations, and the comparisons of two columns. Other checks are only validated."""
    codecs = {
        column.name: (index, codec)
        for index, column in enumerate(encoded)
        if (codec := column.codec) and codec.kind != "label"
    }
    for comparison in comparisons:
        if len(comparison.names) < 2 or not codecs.keys() >= set(comparison.names):
            continue
        step = -1 if ">" in comparison.operator else 1
        columns = tuple(codecs[name][0] for name in comparison.names[::step])
        offsets = [codecs[name][1].integer_offset for name in comparison.names[::step]]
        targets = tuple(column for column in columns if encoded[column].skip_reason is None)
        if comparison.operator == "=" and not any(offsets):
            yield Equation(
                description=comparison.sql,
                columns=columns,
                targets=targets,
                polynomial=comparison.difference,
            )
        elif comparison.operator != "=" and len(comparison.lone_names) == 2:
            yield Inequality(
                description=comparison.sql,
                columns=columns,
                targets=targets,
                is_strict="=" not in comparison.operator,
                offset=offsets[0] - offsets[1],
            )


def _iter_lookups(
    targets: Mapping[str, Column],
    indices: Mapping[str, int],
    settings: FillSettings,
    auxiliary: AuxiliaryEncoder,
) -> Iterator[Lookup]:
    """Yield one lookup for each distinct `determined_by`."""
    for key_names in dict.fromkeys(
        column.determined_by for column in targets.values() if column.determined_by
    ):
        names = [name for name, column in targets.items() if column.determined_by == key_names]
        if set(key_names) == set(settings.group_by):
            assert auxiliary.columns.group is not None
            keys = [auxiliary.columns.group]
        else:
            keys = [{**indices, **auxiliary.key_columns}[name] for name in key_names]
        filled_keys = [
            indices[name] for name in key_names if name in targets and len(key_names) == 1
        ]
        yield Lookup(
            description=f"{', '.join(key_names)} determines {', '.join(names)}",
            columns=(*keys, *(indices[name] for name in names)),
            targets=(*set(filled_keys).intersection(keys), *(indices[name] for name in names)),
            key_count=len(keys),
            is_closed=True,
        )
