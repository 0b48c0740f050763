"""Builds the job that a command operates on, from a config file or from a data file and options."""

from dataclasses import asdict, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from imputeflow.cli.options import (
    InputOptions,
    MethodOptions,
    RunContextOptions,
    TableOptions,
    drop_none_values,
    group_values_by_column,
)
from imputeflow.config.file_options import infer_file_format, strip_compression_suffix
from imputeflow.config.job import CONFIG_SUFFIXES, JobConfig, load_job_config
from imputeflow.config.locations import STDIO_PATH
from imputeflow.config.run_context import RunContext
from imputeflow.errors import ConfigError

if TYPE_CHECKING:
    from imputeflow.jobs.job_run import JobRun


def build_run_context(options: RunContextOptions) -> RunContext:
    """Parse `--date` and `--param` into the context that config templates are rendered with."""
    return RunContext.from_arguments(date=options.date, params=options.parse_params())


def derive_job_name(path: str) -> str:
    """Return the file name of `path` without extensions and wildcards, or "table" if it has none.

    >>> derive_job_name("data/sales-*.csv.gz")
    'sales'
    """
    stem = PurePosixPath(strip_compression_suffix(path)).stem
    return stem.replace("*", "").strip("-_. ") or "table"


def load_job_from_argument(config_path: Path) -> JobConfig:
    """Load a job config, with a specific error if `config_path` names a data file."""
    # A .json file counts as JSON Lines, but may be a config because JSON is valid YAML.
    if infer_file_format(config_path.name) not in (None, "jsonl"):
        raise ConfigError(
            f"Expected a YAML config, got the data file {config_path}. Impute it with "
            "`imputeflow fill`, or generate a config for it with `imputeflow init`."
        )
    return load_job_config(config_path)


def build_job_from_options(
    input_path: str,
    method_options: MethodOptions,
    table_options: TableOptions,
    input_options: InputOptions,
    **extra_settings: object,
) -> JobConfig:
    """Build a job for a data file. `extra_settings` are further config keys; None is ignored."""
    if input_path.endswith(CONFIG_SUFFIXES):
        raise ConfigError(
            f"Expected a data file, got the config {input_path}. "
            f"Run it with `imputeflow run {input_path}`."
        )
    input_settings = {"path": input_path, **input_options.build_input_settings()}
    if method_options.model:
        if extra_settings.get("model"):
            raise ConfigError(
                "--model and --save-model are mutually exclusive: no model is fitted when one "
                "is loaded. Remove one of them."
            )
        extra_settings["model"] = {"load": method_options.model}
        # A saved model's settings are immutable, so --missing sets `input.missing` instead.
        input_settings["missing"] = group_values_by_column(table_options.missing)
        table_options = replace(table_options, missing=None)
    settings = drop_none_values(
        name=derive_job_name(input_path),
        input=input_settings,
        strategy=method_options.build_strategy_settings(),
        **extra_settings,
    )
    return JobConfig(**settings, **table_options.build_fill_settings())


def build_inspection_run(
    data_or_config_path: str,
    method_options: MethodOptions,
    table_options: TableOptions,
    input_options: InputOptions,
    context_options: RunContextOptions,
) -> "JobRun":
    """Build the run of a read-only command that accepts either a data file or a config."""
    from imputeflow.jobs.job_run import JobRun

    if not data_or_config_path.endswith(CONFIG_SUFFIXES):
        # A job config requires an output, although nothing is written to it.
        job = build_job_from_options(
            data_or_config_path, method_options, table_options, input_options, output=STDIO_PATH
        )
        return JobRun(job, None, build_run_context(context_options))

    passed_options = drop_none_values(
        **asdict(method_options), **asdict(table_options), **asdict(input_options)
    )
    if passed_options:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in passed_options)
        raise ConfigError(
            f"{flags} cannot be combined with the config {data_or_config_path}. Set the "
            "equivalent keys in the config, or pass the data file instead."
        )
    config_path = Path(data_or_config_path)
    job = load_job_from_argument(config_path)
    return JobRun(job, config_path, build_run_context(context_options))
