"""The validate stage: open the input, and validate it in one pass.

The same pass collects the statistics that sampling and `order_by` need.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from imputeflow.config.locations import STDIO_PATH, FileLocation
from imputeflow.errors import NoInputError
from imputeflow.jobs.job_input import InputTable, JobInput, load_validator, open_job_input
from imputeflow.jobs.job_run import JobRun
from imputeflow.jobs.knn_cost_warnings import warn_if_donor_pool_is_large
from imputeflow.jobs.model_io import load_model
from imputeflow.jobs.priority_sampling import SamplingStatistics
from imputeflow.jobs.run_report import JobResult, handle_missing_input
from imputeflow.jobs.time_ordering import SortPartitioner
from imputeflow.preprocessing.input_frame import PreprocessedFrame
from imputeflow.preprocessing.plan import validate_column_names
from imputeflow.progress import record_timing
from imputeflow.report.gates import validate_gate_columns
from imputeflow.storage.commit.targets import build_target_path
from imputeflow.storage.file_writers import resolve_output_format
from imputeflow.storage.io_errors import translate_write_errors
from imputeflow.storage.spill_store import SpillStore


@dataclass
class InputScan:
    """The statistics and flags that the first pass over the input collects."""

    sampling_statistics: SamplingStatistics | None = None
    """None if no training sample is drawn."""
    sort_partitioner: SortPartitioner | None = None
    """None if no batch can depend on the rows of another."""
    needs_cross_batch_validation: bool = False
    """Whether imputed values can violate a check that spans batches, such as uniqueness."""

    @property
    def is_partitionable(self) -> bool:
        """Whether the table can be filled by tasks that each read only some of its partitions."""
        is_ordered = self.sort_partitioner is None or self.sort_partitioner.is_ordered
        return is_ordered and not self.needs_cross_batch_validation


class ValidateStageResult(NamedTuple):
    """The open input and its scan."""

    job_input: JobInput
    scan: InputScan


def run_validate_stage(
    run: JobRun,
    exit_stack: ExitStack,
    create_work_directory: Callable[[], FileLocation] | None = None,
) -> ValidateStageResult | JobResult:
    """Check the outputs, load the schema and any saved model, and open and scan the input.

    Parameters
    ----------
    run : JobRun
    exit_stack : ExitStack
        Closes the input, which stays open for later stages.
    create_work_directory : callable, optional
        Required if later stages run in other processes. It is called just before the input is
        opened, and returns the directory into which an input that cannot be reread is copied.

    Returns
    -------
    ValidateStageResult or JobResult
        A `JobResult` if the run ends here, because there is no input and `if_absent` is `skip`.
    """
    run.validate_outputs()
    validator = load_validator(run)
    loaded_model = load_model(run, validator)
    work_directory = create_work_directory() if create_work_directory else None
    try:
        job_input = exit_stack.enter_context(
            open_job_input(run, validator, loaded_model, work_directory)
        )
    except NoInputError as error:
        return handle_missing_input(run, error)
    run.metadata.input_state = job_input.source.input_state
    _validate_output_file(job_input)
    if not loaded_model:
        warn_if_donor_pool_is_large(job_input, run.metadata)
    return ValidateStageResult(job_input, scan_input(job_input))


def scan_input(job_input: JobInput) -> InputScan:
    """Validate the input and collect its statistics. No rows are read if neither is needed.

    Raises one `SchemaError` for all violations in the table that imputation cannot correct.
    """
    run, settings = job_input.run, job_input.settings
    loaded_imputer = job_input.loaded_model.imputer if job_input.loaded_model else None
    validate_gate_columns(run.job.gates, job_input.column_names)
    scan = InputScan()
    if not loaded_imputer and job_input.sample_row_count < job_input.row_count:
        scan.sampling_statistics = SamplingStatistics(
            settings, job_input.source.schema, job_input.row_count, job_input.sample_row_count
        )
    if settings.order_by and not job_input.is_single_batch:
        scan.sort_partitioner = SortPartitioner(settings, job_input.batch_size, loaded_imputer)
    if job_input.validator or scan.sampling_statistics or scan.sort_partitioner:
        _validate_column_references(job_input, is_model_loaded=loaded_imputer is not None)
        _scan_batches(job_input, scan, run.metadata.timings)
    return scan


def _validate_output_file(job_input: JobInput) -> None:
    """Fail before the fit if the output would discard unread input, or cannot hold the table."""
    output = job_input.run.job.output
    if output is None or output.path in (None, STDIO_PATH):
        return
    if output.overwrite_input:
        target_path = build_target_path(output, job_input.run.connections)
        with translate_write_errors(output.display_name, target_path.secrets):
            job_input.source.input_state.validate_overwrite(target_path)
    if resolve_output_format(output) == "excel":
        from imputeflow.storage.excel.writer import validate_sheet_size

        row_count = 0 if job_input.settings.drop else job_input.row_count
        validate_sheet_size(row_count, len(job_input.column_names), output.display_name)


def _validate_column_references(table: InputTable, *, is_model_loaded: bool) -> None:
    """Validate the configured column names before the scan, to fail fast on a large table."""
    if table.is_single_batch and table.sample_row_count == table.row_count:
        return
    settings = table.settings
    empty_frame = PreprocessedFrame.from_frame(pl.DataFrame(schema=table.source.schema), settings)
    if not is_model_loaded:
        validate_column_names(table.column_names, settings)
    # `get_columns` raises for an unknown name.
    empty_frame.get_columns("group_by", list(settings.group_by))
    empty_frame.get_columns("order_by", list(settings.order_by))


def _scan_batches(table: InputTable, scan: InputScan, timings: dict[str, float]) -> None:
    """Validate every batch of `table`, and update `scan` in place."""
    with SpillStore() as spill_store:
        validator = table.validator and table.validator.create_streaming_validator(
            table.row_count, spill_store, is_output=False
        )
        for batch in table.iter_batches("Validating"):
            with record_timing("validate", timings):
                preprocessed = PreprocessedFrame.from_frame(
                    batch.frame, table.settings, batch.first_row_number
                )
                if validator:
                    frame = preprocessed.adapter.native_frame
                    validator.add_batch(frame, table.indicator_names, preprocessed.row_numbers)
                if scan.sampling_statistics:
                    scan.sampling_statistics.add_batch(preprocessed)
                if scan.sort_partitioner:
                    scan.sort_partitioner.add_batch(batch.frame, batch.row_numbers)
        if validator:
            with record_timing("validate", timings):
                validator.finalize_validation()
            scan.needs_cross_batch_validation = validator.needs_output_validation
