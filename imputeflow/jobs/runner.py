"""Execution of all four stages of a job in one process, with the input open throughout."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from imputeflow.argument_checks import PATH_ARGUMENT, ArgumentType, validate_arguments
from imputeflow.config.job import load_job_config
from imputeflow.config.run_context import DateLike, RunContext
from imputeflow.core.fork_safety import call_fork_safely
from imputeflow.jobs.fill_stage import run_fill_stage
from imputeflow.jobs.fit_stage import run_fit_stage
from imputeflow.jobs.job_run import JobRun
from imputeflow.jobs.publish_stage import run_publish_stage
from imputeflow.jobs.run_report import JobResult, publish_report_on_failure
from imputeflow.jobs.validate_stage import run_validate_stage
from imputeflow.storage.commit.transaction import OutputTransaction
from imputeflow.storage.termination import unwind_on_termination

_PathLike = str | os.PathLike[str]


@validate_arguments(
    config=PATH_ARGUMENT,
    params=ArgumentType(Mapping, "a mapping"),
    input=PATH_ARGUMENT,
    output=PATH_ARGUMENT,
    report=PATH_ARGUMENT,
)
def run_job(
    config: _PathLike,
    *,
    date: DateLike | None = None,
    params: Mapping[str, object] | None = None,
    input: _PathLike | None = None,
    output: _PathLike | None = None,
    report: _PathLike | None = None,
) -> JobResult:
    """Run the job that a YAML config defines. A run that fails publishes only its report.

    Parameters
    ----------
    config : str or path-like
        The path of the config file.
    date : str, date or datetime, optional
        The logical date of the run, for templates such as `{{ ds }}`. A string is in ISO 8601
        format. The default time zone is UTC.
    params : mapping, optional
        Values that override the defaults under the config's `params`.
    input, output, report : str or path-like, optional
        Paths that override those of the config.

    Returns
    -------
    JobResult
        The report, and the locations of the published outputs.

    Raises
    ------
    ConfigError
        If the config or an argument is invalid.
    DataError
        If the input cannot be parsed, or if it is absent or empty and `if_absent` is not `skip`.
    SchemaError
        If the input or the filled table violates the job's `schema`.
    ModelFileError
        If the file at `model.load` is missing or invalid.
    GateError
        If a gate fails.
    TransientError
        If the failure is retryable, such as a lost connection.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import imputeflow as imf
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     config = pathlib.Path(directory, "job.yaml")
    ...     _ = config.write_text("{input: in.csv, output: out.csv, strategy: mean}")
    ...     _ = config.with_name("in.csv").write_text("x,y\\n1,a\\n,a\\n3,b\\n")
    ...     result = imf.run_job(config)
    ...     config.with_name("out.csv").read_text().split()
    ['x,y', '1,a', '2,a', '3,b']
    >>> result.report.filled, list(result.written)
    (1, ['output'])
    """
    job = load_job_config(config).with_paths(input=input, output=output, report=report)
    return call_fork_safely(
        lambda: execute_run(JobRun(job, Path(config), RunContext.from_arguments(date, params)))
    )


def execute_run(run: JobRun) -> JobResult:
    """Run the four stages, passing their results in memory."""
    run.record_startup_time()
    with unwind_on_termination(), publish_report_on_failure(run), ExitStack() as stack:
        validate_result = run_validate_stage(run, stack)
        if isinstance(validate_result, JobResult):  # The run was skipped.
            return validate_result
        job_input, scan = validate_result
        (model, encoded_batch), batch_imputer = run_fit_stage(job_input, scan)
        transaction = stack.enter_context(OutputTransaction(connections=run.connections))
        fill_result = run_fill_stage(
            run, job_input, scan, batch_imputer, transaction, encoded_batch=encoded_batch
        )
        return run_publish_stage(run, model, fill_result, transaction)
