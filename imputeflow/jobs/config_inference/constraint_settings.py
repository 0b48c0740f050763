"""Expresses the constraints that `auto` infers as settings, which a user can then edit."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from imputeflow.config.imputer_config import FillSettings
from imputeflow.constraints.constraint_set import AnyRelation
from imputeflow.constraints.equations import Equation, OneHotGroup
from imputeflow.constraints.inequalities import Inequality
from imputeflow.errors import ConfigError
from imputeflow.frames.sql_predicates import parse_predicate
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.preprocessing.input_frame import PreprocessedFrame
from imputeflow.preprocessing.training_frame import build_table_sample, encode_training_frame
from imputeflow.profiling.profiler import profile_table


@dataclass(frozen=True)
class InferredCondition:
    """A proposed `where` setting for one column."""

    column: str
    where: str
    gaps: int
    """Number of missing values in the rows where the predicate is false."""


@dataclass(frozen=True)
class InferredCheck:
    """A proposed entry of `schema.checks`."""

    sql: str
    violations: int
    """Number of rows that would fail it."""
    sure: bool
    """Whether it is an equation without violations. An inequality may hold by coincidence."""


@dataclass(frozen=True)
class ConstraintSettings:
    conditions: list[InferredCondition]
    checks: list[InferredCheck]
    columns: dict[str, dict[str, object]]
    """The `determined_by`, `monotonic` and `period` of each column that has any."""


def infer_constraint_settings(frame: pl.DataFrame, settings: FillSettings) -> ConstraintSettings:
    """Profile `frame` as a fit of `auto` with `settings` would."""
    batch = encode_training_frame(PreprocessedFrame.from_frame(frame, settings), settings)
    plan = batch.plan
    sample = build_table_sample(batch, settings.seed)
    constraints = profile_table(sample, plan.specs_by_column).constraints
    names = [codec.name for codec in plan.all_codecs]

    columns: dict[str, dict[str, object]] = defaultdict(dict)
    # The smallest table comes last and wins, so that zip, city and state form a chain.
    for lookup in sorted(constraints.lookups, key=lambda lookup: -len(lookup.table)):
        (key,) = lookup.key_columns
        key_names = settings.group_by if key == plan.auxiliary.columns.group else [names[key]]
        for column in set(lookup.dependents).intersection(lookup.targets):
            columns[names[column]]["determined_by"] = list(key_names)
    for column, direction in constraints.directions.items():
        columns[names[column]]["monotonic"] = "increasing" if direction > 0 else "decreasing"
    for column, period in constraints.periods.items():
        columns[names[column]]["period"] = period
    conditions = []
    for name, condition in plan.inferred_conditions.items():
        is_excluded = batch.preprocessed.columns[name].missing_mask & (batch.conditions[name] == 0)
        conditions.append(InferredCondition(name, condition.sql, int(is_excluded.sum())))
    checks = [_build_check(relation, batch) for relation in constraints.relations]
    return ConstraintSettings(conditions, [check for check in checks if check], dict(columns))


def _build_check(relation: AnyRelation, batch: EncodedBatch[pl.DataFrame]) -> InferredCheck | None:
    """Return None for a relation that SQL cannot express, such as an equation of dates."""
    if isinstance(relation, Equation | OneHotGroup | Inequality):
        with suppress(ConfigError):
            predicate = parse_predicate(relation.description, "schema.checks")
            count = int((predicate.evaluate_within_rounding(batch.preprocessed.adapter) == 0).sum())
            return InferredCheck(predicate.sql, count, not count and "<" not in predicate.sql)
    return None
