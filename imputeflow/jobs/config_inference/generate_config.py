"""Reads a table, infers its settings and writes them as a YAML config."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from imputeflow.config.file_options import infer_file_format, strip_compression_suffix
from imputeflow.config.job import CONFIG_SUFFIXES, JobConfig
from imputeflow.config.locations import STDIO_PATH, FileLocation, is_remote_path
from imputeflow.errors import ConfigError
from imputeflow.jobs.config_inference.infer_settings import InferredSettings, infer_settings
from imputeflow.jobs.config_inference.render_config import render_config
from imputeflow.jobs.fit_stage import read_training_sample
from imputeflow.jobs.job_input import JobInput, open_input_for_inspection
from imputeflow.jobs.job_run import JobRun
from imputeflow.jobs.validate_stage import scan_input
from imputeflow.storage.diagnostics import WarningTopic
from imputeflow.storage.paths import write_file_bytes

_OUTPUT_DIRECTORY = "out"


@dataclass(frozen=True)
class GeneratedConfig:
    """The result of `generate_config`."""

    config: str | None
    """The path of the written file, if any."""
    text: str
    """The config as YAML."""
    proposal: InferredSettings


def generate_config(
    input_settings: Mapping[str, object],
    job_name: str,
    config_path: str | None,
    *,
    kinds: Mapping[str, str],
    overwrite: bool,
) -> GeneratedConfig:
    """Generate a config for one input.

    Parameters
    ----------
    input_settings : mapping
        The job's `input` mapping, with `path` relative to the working directory.
    job_name : str
        Prefix of the output and report names.
    config_path : str or None
        The file to write. If None, nothing is written and paths in the config stay relative to
        the working directory.
    kinds : mapping of str to str
        The declared kind of some columns, which replaces the inferred one.
    overwrite : bool
        Whether `config_path` may already exist.
    """
    if config_path is not None:
        _validate_config_path(config_path, overwrite=overwrite)
    columns = {name: {"kind": kind} for name, kind in kinds.items()}
    job = JobConfig(input=input_settings, output=STDIO_PATH, columns=columns)
    with open_input_for_inspection(JobRun(job)) as job_input:
        frame = read_training_sample(job_input, scan_input(job_input)).frame
        is_full_table = frame.height == job_input.row_count
        inferred = infer_settings(frame, job_input.settings, is_full_table=is_full_table)
        detected_settings = _get_detected_input_settings(job_input)

    config_directory = Path(config_path).parent if config_path else Path()
    input_path = _make_path_relative(job.input.path or "", config_directory)
    parse_settings = detected_settings | dict(input_settings)
    del parse_settings["path"]
    locations = {
        "input": {"path": input_path, **parse_settings} if parse_settings else input_path,
        "output": f"{_OUTPUT_DIRECTORY}/{job_name}-filled{_choose_output_suffix(input_path)}",
        "report": f"{_OUTPUT_DIRECTORY}/{job_name}-report",
    }
    text = render_config(inferred, locations, kinds)
    if config_path is not None:
        write_file_bytes(FileLocation(path=config_path), text.encode(), {})
    return GeneratedConfig(config_path, text, inferred)


def _validate_config_path(config_path: str, *, overwrite: bool) -> None:
    if is_remote_path(config_path) or not config_path.endswith(CONFIG_SUFFIXES):
        raise ConfigError(
            f"--output must be a local path that ends in .yaml or .yml, got {config_path}."
        )
    if os.path.lexists(config_path) and not overwrite:
        raise ConfigError(
            f"{config_path} already exists. Choose another path with --output, or pass --force."
        )


def _get_detected_input_settings(job_input: JobInput) -> dict[str, object]:
    """Return the detected parse settings that may be ambiguous in a later, smaller input."""
    settings: dict[str, object] = {}
    if WarningTopic.NO_HEADER in job_input.run.metadata.notes.warning_topics:
        settings["header"] = False
    date_formats = {
        pattern for pattern in job_input.source.date_formats.values() if "%m" in pattern
    }
    if len(date_formats) == 1:
        (date_format,) = date_formats
        # Only day-first and month-first formats can be confused.
        if date_format.startswith(("%d", "%m")):
            settings["date_format"] = date_format
    return settings


def _make_path_relative(path: str, base_directory: Path) -> str:
    """Rebase a path that is relative to the working directory; return any other unchanged."""
    if path == STDIO_PATH or is_remote_path(path) or Path(path).is_absolute():
        return path
    return Path(os.path.relpath(path, base_directory.resolve())).as_posix()


def _choose_output_suffix(input_path: str) -> str:
    """Return the input's suffix if it names a writable format, and a default otherwise."""
    file_format = infer_file_format(input_path)
    if file_format is None:
        return ".csv" if input_path == STDIO_PATH else ".parquet"
    if file_format == "excel":
        return ".xlsx"
    return PurePosixPath(strip_compression_suffix(input_path)).suffix
