"""Loading of a directory of job configs as DAGs, with errors isolated per config."""

import logging
import os
import re
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from airflow.sdk import DAG, get_parsing_context

from imputeflow.airflow.dag_builder import (
    build_broken_config_dag,
    build_job_dag,
    recover_dag_settings,
)
from imputeflow.argument_checks import PATH_ARGUMENT, ArgumentType, validate_arguments
from imputeflow.config.airflow_config import DEFAULTS_FILE_NAMES, AirflowConfig, DefaultsFileConfig
from imputeflow.config.job import JobConfig, find_config_files, load_job_config
from imputeflow.config.yaml_io import read_yaml
from imputeflow.errors import ConfigError

_logger = logging.getLogger("imputeflow")

_NAMESPACE_KEY_PREFIX = "imputeflow:"
_MAX_DAG_ID_LENGTH = 200


@validate_arguments(
    folder=PATH_ARGUMENT, namespace=ArgumentType(MutableMapping, "the DAG file's globals()")
)
def load_dags(
    folder: str | os.PathLike[str], namespace: MutableMapping[str, Any], **task_arguments: object
) -> dict[str, DAG]:
    """Create one DAG for each job config in a directory and its subdirectories.

    A config that cannot be loaded becomes a DAG with the tag `broken-config`, whose only task
    fails with the error message. The other configs are unaffected.

    Parameters
    ----------
    folder : str or path-like
        The directory of the configs. A relative path is resolved against the DAG file's directory.
    namespace : mutable mapping
        The `globals()` of the DAG file. The DAGs are added to it, so that Airflow finds them.
    **task_arguments
        Default arguments of every task, such as `retries` or `on_failure_callback`. Settings in a
        config or in a `defaults.yaml` take precedence.

    Returns
    -------
    dict of str to DAG
        The DAGs by ID. In the process of a running task, only the DAG of that task is built.

    Raises
    ------
    ConfigError
        If `folder` is not a directory.

    Examples
    --------
    A complete DAG file::

        from imputeflow.airflow import load_dags

        load_dags("../configs", globals(), retries=3)
    """
    root_directory = (Path(namespace.get("__file__", ".")).parent / folder).resolve()
    if not root_directory.is_dir():
        raise ConfigError(
            f"load_dags: `folder` must be the directory of the job configs, but {root_directory} "
            "is not a directory."
        )
    defaults = _DefaultsResolver(root_directory)
    entries = [_load_entry(path, defaults) for path in find_config_files(root_directory)]
    # A file that is named after its DAG ID has precedence, so that the ID and its run history
    # stay with the original when a config is copied.
    entries.sort(key=lambda entry: entry.config_path.stem != entry.dag_id)
    # Kept in the namespace, so that IDs are unique across several calls in one DAG file.
    paths_by_dag_id: dict[str, Path] = namespace.setdefault(_NAMESPACE_KEY_PREFIX, {})
    requested_dag_id = get_parsing_context().dag_id
    dags = {}
    for entry in entries:
        entry = _reserve_dag_id(entry, paths_by_dag_id)
        if requested_dag_id in (None, entry.dag_id):
            dag = _build_dag(entry, task_arguments)
            dags[entry.dag_id] = namespace[_NAMESPACE_KEY_PREFIX + entry.dag_id] = dag
    return dags


class _ConfigEntry(NamedTuple):
    """A config file with either its `job` or the `error_message` of loading it."""

    config_path: Path
    dag_id: str
    settings: AirflowConfig
    job: JobConfig | None = None
    error_message: str = ""


class _DefaultsResolver:
    """Merges and caches the `defaults.yaml` files between `root_directory` and a config."""

    def __init__(self, root_directory: Path) -> None:
        self._settings_by_directory: dict[Path, AirflowConfig] = {}
        if root_directory != root_directory.parent:
            self._settings_by_directory[root_directory.parent] = AirflowConfig()

    def resolve_defaults(self, directory: Path) -> AirflowConfig:
        """Return the defaults for `directory`. Its own file overrides those of its ancestors."""
        if directory in self._settings_by_directory:
            return self._settings_by_directory[directory]
        has_parent = directory != directory.parent
        settings = self.resolve_defaults(directory.parent) if has_parent else AirflowConfig()
        for file_name in DEFAULTS_FILE_NAMES:
            if (directory / file_name).exists():
                defaults_file = read_yaml(directory / file_name).validate_as(DefaultsFileConfig)
                settings = defaults_file.airflow.with_defaults(settings)
        self._settings_by_directory[directory] = settings
        return settings


def _load_entry(config_path: Path, defaults: _DefaultsResolver) -> _ConfigEntry:
    try:
        job = load_job_config(config_path)
        settings = job.airflow.with_defaults(defaults.resolve_defaults(config_path.parent))
        dag_id = settings.dag_id or _sanitize_dag_id(job.name or config_path.stem)
        return _ConfigEntry(config_path, dag_id, settings, job)
    except Exception as error:
        job_name, settings = recover_dag_settings(config_path)
        with suppress(ConfigError):
            settings = settings.with_defaults(defaults.resolve_defaults(config_path.parent))
        dag_id = settings.dag_id or _sanitize_dag_id(job_name)
        error_message = _format_error(config_path, error)
        return _ConfigEntry(config_path, dag_id, settings, error_message=error_message)


def _reserve_dag_id(entry: _ConfigEntry, paths_by_dag_id: dict[str, Path]) -> _ConfigEntry:
    """Register the entry's DAG ID. For a duplicate, return an error entry with a suffixed ID."""
    registered_path = paths_by_dag_id.setdefault(entry.dag_id, entry.config_path)
    if registered_path == entry.config_path:
        return entry
    error_message = entry.error_message or (
        f"{entry.config_path}: {registered_path} already has the DAG id {entry.dag_id!r}. "
        "Change `name` or `airflow.dag_id`."
    )
    entry = entry._replace(dag_id=f"{entry.dag_id}_broken", job=None, error_message=error_message)
    return _reserve_dag_id(entry, paths_by_dag_id)


def _build_dag(entry: _ConfigEntry, task_arguments: Mapping[str, object]) -> DAG:
    error_message = entry.error_message
    if entry.job:
        try:
            return build_job_dag(
                entry.dag_id, entry.config_path, entry.job, entry.settings, task_arguments
            )
        # Airflow rejects an invalid schedule, tag or pool with exceptions of unrelated types.
        except Exception as error:
            error_message = _format_error(entry.config_path, error)
    _logger.error("%s", error_message)
    return build_broken_config_dag(
        entry.dag_id, entry.config_path, error_message, entry.settings, task_arguments
    )


def _format_error(config_path: Path, error: Exception) -> str:
    return str(error) if str(config_path) in str(error) else f"{config_path}: {error}"


def _sanitize_dag_id(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:_MAX_DAG_ID_LENGTH]
