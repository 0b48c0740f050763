"""Ranks imputation methods for each column of a table, scored on the same held-out cells.

The field names of the result dataclasses are the keys of `imputeflow compare --json`.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import geometric_mean
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from imputeflow.arrays import Floats, Ints
from imputeflow.config.imputer_config import Column, FillSettings
from imputeflow.config.methods import Interpolate, OrderedMethod, get_registered_methods
from imputeflow.core.fitted_imputer import fit_imputer
from imputeflow.core.model_bundle import ModelBundle
from imputeflow.errors import ConfigError, DataError, ImputeflowError, format_suggestion
from imputeflow.jobs.fit_stage import read_training_sample
from imputeflow.jobs.job_input import JobInput, open_input_for_inspection
from imputeflow.jobs.job_run import JobRun
from imputeflow.jobs.validate_stage import scan_input
from imputeflow.preprocessing.auxiliary_columns import read_frame_times
from imputeflow.preprocessing.input_frame import compute_impute_masks
from imputeflow.progress import report_progress, use_progress_callback
from imputeflow.report.models import Report

if TYPE_CHECKING:
    from imputeflow.validation import SchemaValidator

_REFERENCE_METHOD = "mean"
BASELINE_METHODS = (_REFERENCE_METHOD, "random")
_CONFIGURED_METHOD_NAME = "configured"
_WARM_UP_ROW_COUNT = 100
# Without a floor, one column that a method predicts exactly would dominate the geometric mean.
_MIN_ERROR_RATIO = 0.01


@dataclass(frozen=True)
class MethodScore:
    """One method's holdout score on one column."""

    method: str
    score: float
    standard_error: float | None
    near_best: bool
    """Whether `score` is within one standard error of the best score."""


@dataclass(frozen=True)
class ColumnRanking:
    """The scores of all methods on one column, best first."""

    column: str
    gaps: int
    """Number of missing values in the whole input."""
    metric: str
    """`rmse` or `accuracy`."""
    cells: int
    """Number of observed cells held out from every method."""
    ranking: list[MethodScore]


@dataclass(frozen=True)
class MethodSummary:
    """One method's results, aggregated over the ranked columns."""

    method: str
    error: float | None
    """Geometric mean of the ratios of its error to that of mean or mode imputation."""
    near_best: int
    """Number of columns on which it is within one standard error of the best score."""
    seconds: float
    """Time to fit and impute the compared rows, excluding scoring."""


@dataclass(frozen=True)
class MethodComparison:
    """The result of `compare_methods`."""

    rows: int
    rows_with_gaps: int
    """Number of incomplete rows, which listwise deletion would remove."""
    compared_rows: int
    methods: list[MethodSummary]
    """Sorted by error, then by time."""
    columns: list[ColumnRanking]
    not_scored: dict[str, str]
    """The reason for each selected column that has no ranking."""
    failed: dict[str, str]
    """The error message of each method that cannot impute this table."""


def compare_methods(
    run: JobRun, *, methods: Sequence[str] = (), columns: Sequence[str] = (), max_rows: int
) -> MethodComparison:
    """Fit and score several methods on one sample of the job's input.

    Parameters
    ----------
    run : JobRun
        Supplies the input, the schema and every setting except the method.
    methods : sequence of str
        Methods to compare with `BASELINE_METHODS`. Empty selects all applicable methods.
    columns : sequence of str
        Columns to score. Empty selects the incomplete columns, or all imputable columns if
        none is incomplete.
    max_rows : int
        Maximum sample size.
    """
    with open_input_for_inspection(run) as job_input:
        settings = job_input.settings
        validator = job_input.validator
        candidates = _build_candidate_settings(settings, methods)
        frame, _, weights = read_training_sample(job_input, scan_input(job_input))
        reference_settings = candidates[_REFERENCE_METHOD]
        plan = fit_imputer(frame, reference_settings, validator, transductive=True).imputer.plan
        imputable_columns = [name for name in job_input.column_names if name in plan.targets]
        missing_counts, incomplete_row_count = _count_missing(job_input, imputable_columns)
    scored_columns = _select_scored_columns(columns, missing_counts)

    row_indices = _sample_row_indices(frame, settings, max_rows)
    sample = frame[row_indices]
    weights = None if weights is None else weights[row_indices]
    impute_masks = compute_impute_masks(sample, settings)
    # A transductive fit skips complete columns, which would leave them without scores.
    transductive = all(impute_masks[name].any() for name in scored_columns)

    reports: dict[str, Report] = {}
    durations: dict[str, float] = {}
    error_messages: dict[str, str] = {}
    for index, (method, method_settings) in enumerate(candidates.items()):
        report_progress(f"Trying {method}", index, len(candidates))
        restricted_settings = _restrict_targets(method_settings, scored_columns, imputable_columns)
        try:
            # The progress bar counts methods, so progress within a fit is discarded.
            with use_progress_callback(lambda *_: None):
                reports[method], durations[method] = _evaluate_method(
                    sample, weights, restricted_settings, validator, transductive=transductive
                )
        except ImputeflowError as error:
            if method in BASELINE_METHODS:
                raise
            error_messages[method] = str(error)

    rankings = []
    unscored_reasons = {}
    for name in scored_columns:
        reference_report = reports[_REFERENCE_METHOD].column(name)
        if reference_report.scores:
            rankings.append(_rank_methods(name, missing_counts[name], reports))
        else:
            unscored_reasons[name] = (
                reference_report.not_scored or "it has no values in the compared rows"
            )
    summaries = [_summarize_method(method, durations[method], rankings) for method in reports]
    summaries.sort(key=lambda summary: (summary.error or np.inf, summary.seconds))
    return MethodComparison(
        rows=job_input.row_count,
        rows_with_gaps=incomplete_row_count,
        compared_rows=sample.height,
        methods=summaries,
        columns=rankings,
        not_scored=unscored_reasons,
        failed=error_messages,
    )


def _build_candidate_settings(
    settings: FillSettings, methods: Sequence[str]
) -> dict[str, FillSettings]:
    """Return, by method name, settings that apply the method to every column.

    If `settings` has per-column strategies or non-default method parameters, it is included
    unchanged as a further candidate.
    """
    columns = {name: _remove_strategy(column) for name, column in settings.columns.items()}
    candidates = {
        method: FillSettings(**dict(settings) | {"columns": columns, "strategy": method})
        for method in (*BASELINE_METHODS, *(methods or _list_applicable_methods(settings)))
    }
    if columns != settings.columns or settings.strategy.model_dump(exclude_defaults=True):
        candidates[_CONFIGURED_METHOD_NAME] = settings
    return candidates


def _remove_strategy(column: Column) -> Column:
    if column.strategy is None:
        return column
    # A column's strategy implies `fill: true`, so set `fill` explicitly.
    return column.model_copy(update={"strategy": None, "fill": column.fill is not False})


def _list_applicable_methods(settings: FillSettings) -> list[str]:
    """List the methods that support `settings` and need no parameters, except median and mode."""
    return [
        name
        for name, method_class in get_registered_methods().items()
        if name not in ("median", "mode")
        and not any(field.is_required() for field in method_class.model_fields.values())
        and (settings.order_by or not issubclass(method_class, OrderedMethod))
        and not (settings.past_only and method_class is Interpolate)
    ]


def _count_missing(job_input: JobInput, column_names: Sequence[str]) -> tuple[dict[str, int], int]:
    """Return each column's missing count, and the number of rows with any missing value."""
    missing_counts = dict.fromkeys(column_names, 0)
    incomplete_row_count = 0
    for batch in job_input.iter_batches("Counting missing values"):
        masks = compute_impute_masks(batch.frame, job_input.settings)
        for name in column_names:
            missing_counts[name] += int(masks[name].sum())
        incomplete_row_count += int(np.any([masks[name] for name in column_names], axis=0).sum())
    return missing_counts, incomplete_row_count


def _select_scored_columns(
    requested_columns: Sequence[str], missing_counts: Mapping[str, int]
) -> list[str]:
    """Validate `requested_columns` against the keys of `missing_counts`, or choose a default."""
    for name in requested_columns:
        if name not in missing_counts:
            suggestion = format_suggestion(name, missing_counts)
            raise ConfigError(f"--column {name!r} is not an imputable column. {suggestion}")
    if not missing_counts:
        raise DataError(
            "The input has no imputable column. Set `kind` for the columns that contain data."
        )
    incomplete_columns = [name for name, count in missing_counts.items() if count]
    return list(requested_columns or incomplete_columns or missing_counts)


def _sample_row_indices(frame: pl.DataFrame, settings: FillSettings, max_rows: int) -> Ints:
    """Choose random rows or, under `order_by`, the latest ones so that neighbors stay adjacent."""
    if settings.order_by:
        row_indices = np.argsort(-read_frame_times(frame, settings), kind="stable")
    else:
        row_indices = np.random.default_rng(settings.seed).permutation(frame.height)
    return np.sort(row_indices[:max_rows])


def _restrict_targets(
    settings: FillSettings, scored_columns: Collection[str], imputable_columns: Sequence[str]
) -> FillSettings:
    """Return settings that impute and score only `scored_columns`; the rest remain predictors."""
    predictor_columns = {
        name: settings.columns.get(name, Column()).model_copy(update={"fill": False})
        for name in imputable_columns
        if name not in scored_columns
    }
    columns = settings.columns | predictor_columns
    scoring = settings.scoring.model_copy(update={"enabled": True, "all_columns": True})
    return settings.model_copy(update={"columns": columns, "scoring": scoring})


def _evaluate_method(
    frame: pl.DataFrame,
    weights: Floats | None,
    settings: FillSettings,
    validator: "SchemaValidator | None",
    *,
    transductive: bool,
) -> tuple[Report, float]:
    """Return the scored report, and the seconds that fitting and imputing took."""
    # Warm up, so that the measured time excludes lazy imports.
    with suppress(ImputeflowError):
        head = frame.head(_WARM_UP_ROW_COUNT)
        warm_up = fit_imputer(head, settings.model_copy(update={"effort": "low"}))
        warm_up.imputer.transform_batch(warm_up.batch)
    start_time = perf_counter()
    fit_output = fit_imputer(
        frame, settings, validator, transductive=transductive, sample_weights=weights
    )
    # The schema still constrains the imputed values, but unscored columns stay incomplete and
    # would fail validation.
    fit_output.imputer.transform_batch(fit_output.batch, validate=False)
    elapsed_seconds = perf_counter() - start_time
    result = ModelBundle.from_fit(fit_output).run_batch(fit_output.batch, validate=False)
    return result.report, elapsed_seconds


def _rank_methods(
    column_name: str, missing_count: int, reports: Mapping[str, Report]
) -> ColumnRanking:
    scores_by_method = {
        method: scores
        for method, report in reports.items()
        if (scores := report.column(column_name).scores)
    }
    reference_scores = scores_by_method[_REFERENCE_METHOD]
    metric = "accuracy" if "accuracy" in reference_scores.metrics else "rmse"
    entries = []
    for method, method_scores in scores_by_method.items():
        measurement = method_scores.metrics[metric]
        if measurement.value is not None:
            entries.append((method, measurement.value, measurement.standard_error))
    entries.sort(key=lambda entry: _convert_to_error(metric, entry[1]))

    ranking = []
    if entries:
        _, best_score, best_standard_error = entries[0]
        for method, score, standard_error in entries:
            is_near_best = abs(score - best_score) <= (best_standard_error or 0)
            ranking.append(MethodScore(method, score, standard_error, is_near_best))
    return ColumnRanking(column_name, missing_count, metric, reference_scores.cells, ranking)


def _summarize_method(
    method: str, seconds: float, rankings: Sequence[ColumnRanking]
) -> MethodSummary:
    error_ratios = []
    near_best_count = 0
    for column in rankings:
        entries = {entry.method: entry for entry in column.ranking}
        if method not in entries or _REFERENCE_METHOD not in entries:
            continue
        near_best_count += entries[method].near_best
        error = _convert_to_error(column.metric, entries[method].score)
        reference_error = _convert_to_error(column.metric, entries[_REFERENCE_METHOD].score)
        if reference_error:
            error_ratios.append(max(error / reference_error, _MIN_ERROR_RATIO))
    mean_ratio = geometric_mean(error_ratios) if error_ratios else None
    return MethodSummary(method, mean_ratio, near_best_count, seconds)


def _convert_to_error(metric: str, score: float) -> float:
    """Return `score` on a scale where lower is better."""
    return 1 - score if metric == "accuracy" else score
