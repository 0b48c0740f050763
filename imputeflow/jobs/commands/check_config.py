"""Validates job configs, and optionally their input data, without imputing or writing anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from imputeflow.config.airflow_config import DEFAULTS_FILE_NAMES, DefaultsFileConfig
from imputeflow.config.base import KeyPath
from imputeflow.config.job import SCHEMA_SUFFIXES, JobConfig, find_config_files, load_job_config
from imputeflow.config.run_context import RunContext
from imputeflow.config.yaml_io import read_yaml
from imputeflow.errors import ConfigError, ImputeflowError, NoInputError, format_suggestion
from imputeflow.jobs.fit_stage import read_training_sample
from imputeflow.jobs.job_input import JobInput, load_validator, open_input_for_inspection
from imputeflow.jobs.job_run import JobRun
from imputeflow.jobs.validate_stage import scan_input
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.preprocessing.input_frame import PreprocessedFrame
from imputeflow.preprocessing.training_frame import encode_training_frame
from imputeflow.report.formatting import format_count
from imputeflow.storage.file_writers import resolve_output_format


@dataclass(frozen=True)
class ConfigCheckResult:
    """The result for one file. The field names are the keys of `imputeflow check --json`."""

    config: str
    """The path of the file."""
    summary: str | None = None
    """None if the check failed."""
    error: str | None = None
    exit_code: int = 0


def check_configs(
    paths: Sequence[Path], context: RunContext, *, with_data: bool
) -> Iterator[ConfigCheckResult]:
    """Yield a result for each file in `paths`; directories are searched recursively.

    A file may be a job config, an Airflow defaults file or a pandera schema. With `with_data`,
    each job's input is also read and validated.
    """
    for path in paths:
        defaults_paths = sorted(match for name in DEFAULTS_FILE_NAMES for match in path.rglob(name))
        for file_path in [*defaults_paths, *find_config_files(path)] or [path]:
            try:
                yield ConfigCheckResult(str(file_path), _check_file(file_path, context, with_data))
            except ImputeflowError as error:
                yield ConfigCheckResult(str(file_path), error=str(error), exit_code=error.exit_code)


def _check_file(path: Path, context: RunContext, with_data: bool) -> str:
    """Return the summary of a valid file, and raise an `ImputeflowError` for an invalid one."""
    if path.is_dir():
        raise ConfigError(f"The directory {path} contains no .yaml or .yml configs.")
    if path.name in DEFAULTS_FILE_NAMES:
        read_yaml(path).validate_as(DefaultsFileConfig)
    elif path.name.endswith(SCHEMA_SUFFIXES):
        from imputeflow.validation import SchemaValidator

        SchemaValidator.from_schema(path)
    elif with_data:
        return _check_job_with_data(path, context)
    else:
        _check_job_without_data(path, context)
    return "ok"


def _check_job_without_data(config_path: Path, context: RunContext) -> None:
    """Open only the config and its schema, so no input, credentials or run date are required."""
    context = replace(context, date=context.date or datetime.now(UTC))
    run = JobRun(load_job_config(config_path), config_path, context)
    load_validator(run)
    for output in run.output_tables.values():
        if output.path:
            resolve_output_format(output)


def _check_job_with_data(config_path: Path, context: RunContext) -> str:
    run = JobRun(load_job_config(config_path), config_path, context)
    run.validate_outputs()
    try:
        with open_input_for_inspection(run) as job_input:
            _check_column_references(run.job, job_input.column_names, config_path)
            missing_count = _validate_and_count_missing(job_input)
            row_count = job_input.row_count
    except NoInputError as error:
        if run.job.if_absent != "skip":
            raise
        return f"ok; a run would be skipped: {error}"
    return f"ok; {format_count(row_count, 'row')}, {format_count(missing_count, 'gap')} to fill"


def _check_column_references(
    job: JobConfig, column_names: Sequence[str], config_path: Path
) -> None:
    """Raise one `ConfigError`, with line numbers, for all references to nonexistent columns."""
    references: list[tuple[KeyPath, str]] = list(job.iter_column_references())
    references += [(("gates", "columns", name), name) for name in job.gates.columns]
    problems = []
    for key_path, name in references:
        if name not in column_names:
            suggestion = format_suggestion(name, column_names)
            message = f"{job.input.display_name} has no column {name!r}. {suggestion}"
            problems.append((key_path, message))
    if problems:
        raise read_yaml(config_path).build_config_error(problems)


def _validate_and_count_missing(job_input: JobInput) -> int:
    """Validate the schema, build the plan, encode every batch and count the cells to impute."""
    scan = scan_input(job_input)
    settings = job_input.settings
    if job_input.loaded_model:
        plan = job_input.loaded_model.imputer.plan
    else:
        frame, row_numbers, _ = read_training_sample(job_input, scan)
        training_frame = PreprocessedFrame.from_frame(frame, settings, row_numbers)
        plan = encode_training_frame(training_frame, settings, job_input.validator).plan
    missing_count = 0
    for batch in job_input.iter_batches("Checking"):
        preprocessed = PreprocessedFrame.from_frame(batch.frame, settings, batch.first_row_number)
        missing_count += int(EncodedBatch(preprocessed, plan, settings).impute_mask.sum())
    return missing_count
