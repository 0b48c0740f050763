"""Describes a fit's constraints for the report, and counts the observed rows that break them."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from imputeflow.constraints.applicability import Applicability
from imputeflow.constraints.column_domain import ColumnDomain
from imputeflow.constraints.constraint_set import ConstraintSet
from imputeflow.frames.adapter import FrameT
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.sql_text import format_literal
from imputeflow.meta_estimators.monotonic import count_reversals, describe_direction
from imputeflow.meta_estimators.time_index import TimeContext
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.preprocessing.plan import ImputationPlan
from imputeflow.report.records import ConstraintKind, ConstraintReport

_REDACTED_RUN_PATTERN = re.compile(r"'\(label \d+\)'(?:, '\(label \d+\)')*")

ViolationCounts = Counter[tuple[str, int]]
"""By "relation" and its index, or by "monotonic" or "sentinel" and the column's index."""


def count_violations(
    constraints: ConstraintSet, batch: EncodedBatch[FrameT], time_context: TimeContext | None
) -> ViolationCounts:
    """Count the rows of `batch` whose observed values contradict each constraint."""
    values = dict(enumerate(batch.values.T))
    counts = ViolationCounts(
        {("sentinel", column): count for column, count in batch.sentinel_counts.items()}
    )
    for index, relation in enumerate(constraints.relations):
        counts["relation", index] = int(relation.find_violations(values).sum())
    for column, direction in constraints.directions.items():
        assert time_context
        series = batch.plan.specs_by_column[column].get_series(column)
        counts["monotonic", column] = count_reversals(time_context, series, direction)
    return counts


def iter_constraint_reports(
    plan: ImputationPlan,
    constraints: ConstraintSet,
    redacted_codecs: Sequence[ColumnCodec],
    violation_counts: ViolationCounts,
    filled_names: Collection[str],
) -> Iterator[ConstraintReport]:
    """Yield every constraint, and the value grid of the columns in `filled_names`."""
    names, spec = [codec.name for codec in plan.all_codecs], plan.constraint_spec

    def build_report(
        kind: ConstraintKind, description: str, column: int, *, is_declared: bool = False
    ) -> ConstraintReport:
        return ConstraintReport(
            kind=kind,
            description=description,
            columns=(names[column],),
            inferred=not is_declared,
            violations=violation_counts[kind, column],
        )

    for index, relation in enumerate(constraints.relations):
        description = relation.description
        if isinstance(relation, Applicability):
            description = redact_labels(description, relation, plan.codecs, redacted_codecs)
        yield ConstraintReport(
            kind=relation.kind,
            description=description,
            columns=tuple(names[column] for column in relation.columns),
            inferred=relation.is_inferred,
            violations=violation_counts["relation", index],
        )
    for column, direction in constraints.directions.items():
        yield build_report(
            "monotonic",
            describe_direction(names[column], direction),
            column,
            is_declared=column in spec.directions,
        )
    for column, period in constraints.periods.items():
        yield build_report(
            "period",
            f"{names[column]} wraps around at {period:.6g}",
            column,
            is_declared=column in spec.periods,
        )
    for column, sentinels in plan.sentinels.items():
        if violation_counts["sentinel", column]:
            listed = ", ".join(f"{sentinel:.7g}" for sentinel in sentinels)
            yield build_report("sentinel", f"{listed} in {names[column]} is no measurement", column)
    for column, domain in constraints.domains.items():
        if names[column] in filled_names and (grid := _describe_grid(domain)):
            yield build_report("grid", f"{names[column]} takes {grid}", column)


def redact_labels(
    text: str,
    condition: Applicability,
    codecs: Sequence[ColumnCodec],
    redacted_codecs: Sequence[ColumnCodec],
) -> str:
    """Replace the labels of `condition` that a report may not show, in a `text` that quotes it."""
    for clause in condition.clauses:
        labels = zip(
            codecs[clause.column].categories, redacted_codecs[clause.column].categories, strict=True
        )
        for label, redacted in labels:
            text = text.replace(format_literal(label), format_literal(redacted))
    return _REDACTED_RUN_PATTERN.sub("(other labels)", text)


def _describe_grid(domain: ColumnDomain) -> str | None:
    if domain.upper is not None and len(domain.excluded_starts):
        return "only its observed values"
    if not domain.step:
        return None
    return (
        "whole numbers"
        if domain.step == 1
        else f"multiples of {np.format_float_positional(domain.step, trim='-')}"
    )
