"""The fit stage: fit an imputer on the table or a sample of it, unless a model was loaded."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from imputeflow.core.boundary_rows import replace_history, select_history_rows
from imputeflow.core.fitted_imputer import FittedImputer, complete_lookups, fit_imputer
from imputeflow.core.model_bundle import ModelBundle
from imputeflow.jobs.batch_imputer import BatchImputer
from imputeflow.jobs.job_input import InputTable, JobInput
from imputeflow.jobs.job_run import measure_exclusive_time
from imputeflow.jobs.knn_cost_warnings import warn_if_knn_search_is_slow
from imputeflow.jobs.priority_sampling import TrainingSample, draw_priority_sample
from imputeflow.jobs.validate_stage import InputScan
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.progress import report_progress


class FitStageResult(NamedTuple):
    """The fitted or loaded model of a run."""

    model: ModelBundle
    encoded_batch: EncodedBatch[pl.DataFrame] | None = None
    """The encoded table, for the fill stage to reuse; None unless it is one unsampled batch."""


def run_fit_stage(job_input: JobInput, scan: InputScan) -> tuple[FitStageResult, BatchImputer]:
    """Return the run's model, and the `BatchImputer` that the fill stage applies."""
    run = job_input.run
    fit_result = fit_or_reuse_model(job_input, scan)
    batch_imputer = BatchImputer.from_run(run, fit_result.model)
    warn_if_knn_search_is_slow(job_input, batch_imputer.fitted_imputer, run.metadata)
    return fit_result, batch_imputer


def fit_or_reuse_model(job_input: JobInput, scan: InputScan) -> FitStageResult:
    """Return the loaded model if there is one, and otherwise fit one on the training sample."""
    if job_input.loaded_model:
        return FitStageResult(job_input.loaded_model)
    run, statistics = job_input.run, scan.sampling_statistics
    saves_model = run.model_save_file is not None
    with measure_exclusive_time("fit", run.metadata.timings):
        sample = read_training_sample(job_input, scan)
        # A transductive fit skips the columns that are complete in the training data.
        is_transductive = not saves_model and (
            not statistics or statistics.covers_incomplete_columns(sample.frame)
        )
        report_progress("Fitting", 0, 1)
        fit_output = fit_imputer(
            sample.frame,
            job_input.settings,
            job_input.validator,
            transductive=is_transductive,
            row_numbers=sample.row_numbers,
            sample_weights=sample.weights,
        )
        imputer = replace(fit_output.imputer, date_formats=job_input.source.date_formats)
        if statistics and saves_model and job_input.settings.order_by:
            # A saved model needs the table's last rows as context, and a sample may omit them.
            imputer = replace_history(imputer, _read_history_rows(job_input, imputer))
        if statistics and imputer.estimator.constraints.lookups:
            imputer = complete_lookups(
                imputer, (batch.frame for batch in job_input.iter_batches("Reading keys"))
            )
    run.metadata.sample_row_count = statistics.sample_size if statistics else None
    model = replace(ModelBundle.from_fit(fit_output), imputer=imputer)
    is_batch_reusable = job_input.is_single_batch and not statistics
    return FitStageResult(model, fit_output.batch if is_batch_reusable else None)


def read_training_sample(table: InputTable, scan: InputScan) -> TrainingSample:
    """Return a priority sample if `scan` has sampling statistics, and otherwise the whole table."""
    if scan.sampling_statistics:
        frames = (batch.frame for batch in table.iter_batches("Sampling"))
        return draw_priority_sample(scan.sampling_statistics, frames)
    return TrainingSample(pl.concat(batch.frame for batch in table.iter_batches("Reading")))


def _read_history_rows(table: InputTable, imputer: FittedImputer) -> pl.DataFrame:
    """Return the rows of `table` that can be time neighbors of the rows of a later table."""
    candidates: list[pl.DataFrame] = []
    for batch in table.iter_batches("Finding the last rows"):
        candidates.append(select_history_rows(imputer, batch.frame, batch.first_row_number))
        # Prune whenever the row count has doubled, which bounds both memory and total work.
        if sum(map(len, candidates)) > 2 * len(candidates[0]):
            candidates = [select_history_rows(imputer, pl.concat(candidates))]
    return select_history_rows(imputer, pl.concat(candidates))
