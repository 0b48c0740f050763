"""Builds a `Report` from batch statistics, holdout scores and model diagnostics."""

from collections.abc import Mapping, Sequence

import numpy as np

from imputeflow.core.batch_statistics import BatchStatistics, ColumnCounts
from imputeflow.core.constraint_report import iter_constraint_reports, redact_labels
from imputeflow.core.status_messages import get_fallback_messages, get_unfilled_messages
from imputeflow.errors import REDACTION_MASK
from imputeflow.evaluation.scorer import ScoresOrReason
from imputeflow.frames.codec import ColumnCodec
from imputeflow.meta_estimators.expanding_window import Estimator
from imputeflow.methods.cell_status import MIN_UNFILLED_STATUS, CellStatus
from imputeflow.methods.explanations import ModelDiagnostics
from imputeflow.preprocessing.interval_counts import InferredFrequency
from imputeflow.preprocessing.plan import ImputationPlan
from imputeflow.report.models import Report
from imputeflow.report.records import (
    ColumnReport,
    LeafRule,
    ModelSummary,
    Scores,
    TuningCurve,
)

_MAX_REPORTED_PREDICTORS = 20


def build_report(
    plan: ImputationPlan,
    estimator: Estimator,
    redacted_codecs: Sequence[ColumnCodec],
    statistics: BatchStatistics,
    scores: Mapping[int, ScoresOrReason],
) -> Report:
    """Return the report of a run, without distributions. `scores` is keyed by target index."""
    all_codecs = (*redacted_codecs, *plan.auxiliary.codecs)
    columns = tuple(
        _build_column_report(plan, estimator, all_codecs, name, counts, scores)
        for name, counts in statistics.columns.items()
    )
    missing_count = sum(column.gaps for column in columns)
    filled_count = sum(column.filled for column in columns)
    intervals = statistics.interval_counts
    inferred = intervals.infer_frequency() if intervals else InferredFrequency()
    return Report(
        rows=statistics.row_count,
        gaps=missing_count,
        filled=filled_count,
        left=missing_count - filled_count,
        dropped=statistics.dropped_row_count,
        absent=inferred.absent_row_count,
        frequency=inferred.frequency,
        columns=columns,
        constraints=tuple(
            iter_constraint_reports(
                plan,
                estimator.constraints,
                redacted_codecs,
                statistics.violation_counts,
                {column.name for column in columns if column.filled},
            )
        ),
    )


def _build_column_report(
    plan: ImputationPlan,
    estimator: Estimator,
    all_codecs: Sequence[ColumnCodec],
    name: str,
    counts: ColumnCounts,
    scores: Mapping[int, ScoresOrReason],
) -> ColumnReport:
    def count_by_message(messages: Mapping[CellStatus, str]) -> dict[str, int]:
        return {
            message: int(counts.status_counts[status])
            for status, message in messages.items()
            if counts.status_counts[status]
        }

    target = plan.targets.get(name, -1)
    column_scores = scores.get(target)
    filled_count = int(counts.status_counts[:MIN_UNFILLED_STATUS].sum())
    reasons = count_by_message(get_unfilled_messages(plan, name, REDACTION_MASK))
    if condition := plan.inferred_conditions.get(name):
        reasons = {
            redact_labels(text, condition, plan.codecs, all_codecs): count
            for text, count in reasons.items()
        }
    description, summary = None, None
    if filled_count or column_scores:
        description, diagnostics = estimator.describe(target, all_codecs)
        summary = _summarize_model(diagnostics, plan.codecs[target].is_label)
    return ColumnReport(
        name=name,
        kind=plan.columns_by_name[name].kind if name in plan.columns_by_name else "ignored",
        method=plan.get_method_name(name),
        detail=description,
        gaps=filled_count + sum(reasons.values()),
        filled=filled_count,
        deduced=int(counts.status_counts[CellStatus.DEDUCED]),
        fallbacks=count_by_message(get_fallback_messages(plan, name)),
        left=sum(reasons.values()),
        reasons=reasons,
        not_applicable=int(counts.status_counts[CellStatus.NOT_APPLICABLE]),
        dropped_gaps=counts.dropped_cell_counts.missing,
        dropped_not_applicable=counts.dropped_cell_counts.not_applicable,
        clipped=counts.clipped_count,
        out_of_support=counts.out_of_support_count,
        insight=summary,
        scores=column_scores if isinstance(column_scores, Scores) else None,
        not_scored=column_scores if isinstance(column_scores, str) else None,
    )


def _summarize_model(diagnostics: ModelDiagnostics, is_categorical: bool) -> ModelSummary | None:
    if diagnostics == ModelDiagnostics():
        return None
    total = sum(diagnostics.feature_importances.values())
    ranked = sorted(diagnostics.feature_importances.items(), key=lambda item: -item[1])
    importances = {
        name: importance / total
        for name, importance in ranked[:_MAX_REPORTED_PREDICTORS]
        if 0 < importance <= total < np.inf
    }
    tuning = None
    if (curve := diagnostics.validation_curve) and np.isfinite(curve.errors).all():
        tuning = TuningCurve(
            setting=curve.parameter_name,
            values=curve.parameter_values,
            errors=curve.errors,
            chosen=curve.selected_value,
            metric="label error" if is_categorical else "RMSE",
        )
    rules = tuple(
        LeafRule(conditions=conditions, fill=fill, rows=row_count)
        for conditions, fill, row_count in diagnostics.leaf_rules
    )
    return ModelSummary(importance=importances, tuning=tuning, rules=rules)
