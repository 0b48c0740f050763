"""Builds reports directly from records, so that a test sets exactly the values that it checks."""

from datetime import UTC, datetime, timedelta

import numpy as np

from imputeflow.config.gates import GatesConfig
from imputeflow.errors import Failure
from imputeflow.frames.codec import ColumnCodec
from imputeflow.report.distributions import add_distributions, build_holdout_histogram
from imputeflow.report.gates import evaluate_gates
from imputeflow.report.history import append_history_entry, attach_history
from imputeflow.report.models import Report
from imputeflow.report.records import (
    ColumnReport,
    LeafRule,
    MetricValue,
    ModelReference,
    ModelSummary,
    RunInfo,
    Scores,
    TuningCurve,
)
from imputeflow.report.reference_profile import ReferenceProfile
from imputeflow.report.run_details import build_example_row

START_TIME = datetime(2026, 3, 1, tzinfo=UTC)
NUMERIC_CODEC = ColumnCodec("x", "number")
CATEGORICAL_CODEC = ColumnCodec("kind", "label", tuple("abcdefghijkl"))


def build_scores(
    value, baseline, *, categorical=False, standard_error=0.0, out_of_support=0.0, histogram=None
):
    """`value` and `baseline` are accuracies if `categorical`, and RMSEs otherwise."""

    def build_metric(value, baseline):
        return MetricValue(value=value, baseline=baseline, standard_error=standard_error)

    if categorical:
        metrics = {"accuracy": build_metric(value, baseline)}
    else:
        metrics = {
            "rmse": build_metric(value, baseline),
            "mae": build_metric(value * 0.8, baseline * 0.8),
            "r2": build_metric(1 - (value / baseline) ** 2 if baseline else None, 0),
        }
    return Scores(
        cells=200,
        unlike=out_of_support,
        baseline="mode" if categorical else "mean",
        metrics=metrics,
        held_out=histogram,
    )


def build_column(name="x", missing_count=10, **fields):
    defaults = {"kind": "number", "method": "knn", "filled": missing_count - fields.get("left", 0)}
    return ColumnReport(name=name, gaps=missing_count, **defaults | fields)


def build_run_info(day, **fields):
    return RunInfo(started=START_TIME, date=START_TIME + timedelta(days=day), **fields)


def build_report(*columns, rows=100, day=None, **fields):
    totals = {
        field: sum(getattr(column, field) for column in columns)
        for field in ("gaps", "filled", "left")
    }
    if day is not None:
        fields["run"] = build_run_info(day)
    return Report(rows=rows, columns=columns, **totals | fields)


def build_profiled_report(training, batch, codecs):
    """Return the report of imputing `batch` with the first row of `training`."""
    profile = ReferenceProfile.from_values(training, codecs)
    missing_mask = np.isnan(batch)
    fills = {
        index: np.full(missing_mask[:, index].sum(), training[0, index])
        for index in range(len(codecs))
    }
    columns = [
        build_column(codec.name, len(fills[index]), kind=codec.kind)
        for index, codec in enumerate(codecs)
    ]
    counts = profile.count_batch(batch, missing_mask, fills)
    return add_distributions(build_report(*columns, rows=len(batch)), profile, counts, codecs)


def build_full_report(text):
    """Return a report with every section, and with `text` in every user-controlled string."""
    rng = np.random.default_rng(0)
    codecs = [
        ColumnCodec(f"n{text}", "number"),
        ColumnCodec(f"l{text}", "label", (text, "b", "c")),
        ColumnCodec("when", "date", rounding_step=86_400),
    ]
    timestamps = rng.integers(20_000, 20_400, 400) * 86_400
    training = np.column_stack([rng.lognormal(size=400), rng.integers(3, size=400), timestamps])
    batch = training[:300].copy()
    batch[:60, 0] = batch[30:90, 1] = batch[30:91, 2] = np.nan
    profiled_report = build_profiled_report(training, batch, codecs)
    columns = [
        _add_diagnostics(column, codec, values, text)
        for column, codec, values in zip(profiled_report.columns, codecs, training.T, strict=True)
    ]
    columns.append(build_column("note", 5, kind="text", left=5, method=None, reasons={text: 5}))

    history_content = None
    for day in range(6):
        previous_columns = [column.model_copy(update={"gaps": day}) for column in columns]
        run = build_run_info(day, params={text: text})
        previous_report = build_report(*previous_columns, rows=300, name=text, run=run)
        history_content = append_history_entry(history_content, previous_report)

    run = build_run_info(
        day=6,
        id=text,
        params={text: text},
        engine=text,
        model=ModelReference(path=text, sha256="0" * 64),
        timings={"read": 0.2, "fill": 1.5},
        config={text: [text]},
        versions={text: text},
    )
    report = build_report(
        *columns,
        rows=300,
        name=text,
        run=run,
        notes=(text,),
        joint_gaps=profiled_report.joint_gaps,
        failures=(Failure(text, text, 1, (0,), (text,)),),
        shown_rows=(build_example_row(0, {text: text, "when": None}, [text]),),
    )
    gates = GatesConfig(max_missing={"warn": 0.1}, min_skill=0, max_drift=0.5)
    return attach_history(evaluate_gates(report, gates), history_content)


def _add_diagnostics(column, codec, values, text):
    histogram = build_holdout_histogram(codec, values[:200], np.r_[values[:150], values[:50]])
    scores = build_scores(
        0.6, 0.7, categorical=codec.is_label, standard_error=0.01, histogram=histogram
    )
    summary = ModelSummary(
        importance={text: 0.7, "when": 0.3},
        tuning=TuningCurve(
            setting=text, values=(1, 4, 16), errors=(3, 2, 2.5), chosen=4, metric=text
        ),
        rules=tuple(LeafRule(conditions=(text, branch), fill=text, rows=9) for branch in "ab"),
    )
    update = {
        "scores": scores,
        "insight": summary,
        "detail": text,
        "fallbacks": {text: 2},
        "clipped": 3,
    }
    return column.model_copy(update=update)
