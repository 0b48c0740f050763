"""Loading of the job config that the arguments of an operator define."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from imputeflow.config.job import JobConfig, load_job_config
from imputeflow.config.locations import FileLocation
from imputeflow.config.yaml_io import YamlFile
from imputeflow.errors import ConfigError

PathArgument = str | os.PathLike[str] | None
ConfigArgument = PathArgument | Mapping[str, object]


@dataclass(frozen=True)
class JobConfigSource:
    """A config file or an inline config, with overrides of its paths."""

    config: ConfigArgument
    path_overrides: Mapping[str, PathArgument]
    """Paths by config key, relative to the config file, or to `dag_file` if there is none."""
    dag_file: Path
    """Its directory is the base of a relative `config`, and of the paths in an inline config."""
    default_job_name: str

    @property
    def config_path(self) -> Path | None:
        """The path of the config file; None for an inline config."""
        if self.config is None or isinstance(self.config, Mapping):
            return None
        return self.dag_file.parent / self.config

    def load_config(self) -> JobConfig:
        """Return the validated config with `path_overrides` applied."""
        base_directory = (self.config_path or self.dag_file).parent
        paths = {
            key: _resolve_path(key, path, base_directory)
            for key, path in self.path_overrides.items()
            if path is not None
        }
        if self.config_path:
            return load_job_config(self.config_path).with_paths(**paths)
        inline_config = self.config if isinstance(self.config, Mapping) else {}
        config_data = {"name": self.default_job_name, **paths, **inline_config}
        document = YamlFile(self.dag_file, config_data, line_numbers={})
        return document.validate_as(JobConfig).with_paths(**paths)

    def try_load_at_parse_time(self) -> JobConfig | None:
        """Return the config, or None if it cannot be loaded until the task runs.

        That is the case for a template, the output of another task, or a file that exists only on
        the workers.
        """
        if not isinstance(self.config, str | os.PathLike | Mapping | None):
            return None
        try:
            return self.load_config()
        except ConfigError:
            return None


def _resolve_path(key: str, path: object, base_directory: Path) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"{key}_path must be a string or a path-like object, got {path!r}.")
    return FileLocation(path=".").with_path(path, base_directory).path
