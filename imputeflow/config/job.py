"""The top-level model of a YAML job config, and functions to find and load config files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    StrictStr,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from imputeflow.config.airflow_config import DEFAULTS_FILE_NAMES, AirflowConfig
from imputeflow.config.auxiliary_files import CellLogConfig, ModelFileConfig, ReportConfig
from imputeflow.config.base import (
    PositiveInteger,
    ScalarValue,
    Settings,
    make_validation_error,
    wrap_union_error,
)
from imputeflow.config.gates import GatesConfig
from imputeflow.config.imputer_config import FillSettings
from imputeflow.config.locations import (
    FileLocation,
    InputConfig,
    Location,
    OutputConfig,
    is_remote_path,
)
from imputeflow.config.schema_rules import SchemaRules
from imputeflow.config.yaml_io import read_yaml
from imputeflow.errors import ConfigError

CONFIG_SUFFIXES = (".yaml", ".yml")
SCHEMA_SUFFIXES = (".schema.yaml", ".schema.yml")

_LOCATION_KEYS = ("input", "output", "cells", "dropped", "report", "work_dir")
_MODEL_LOCATION_KEYS = ("save", "load")
# Settings that are fixed at fit time, and therefore come from the model file under `model.load`.
_FIT_KEYS = (*(key for key in FillSettings.model_fields if key != "threads"), "sample")


class EngineConfig(Settings):
    """The execution engine, which does not affect results. A string is shorthand for `name`."""

    name: Literal["local", "dask"] = "local"
    """`local` uses threads in the job's process. `dask` uses a Dask cluster."""
    address: StrictStr | None = None
    """Dask scheduler address, such as `tls://scheduler:8786`. Defaults to a new local cluster."""
    workers: PositiveInteger | None = None
    """Number of single-threaded workers of a local Dask cluster. Defaults to one per CPU."""
    batch_rows: PositiveInteger | None = None
    """Rows per batch. By default, a batch has about one million cells."""

    @model_validator(mode="after")
    def _validate_dask_keys(self) -> Self:
        if self.name != "dask" and (self.address or self.workers):
            raise make_validation_error(
                "`address` and `workers` apply only to Dask. Add `name: dask`."
            )
        if self.address and self.workers:
            raise make_validation_error(
                "`workers` applies only to a local cluster. Remove `workers` or `address`."
            )
        return self


def _expand_engine_shorthand(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


def _resolve_schema_path(value: object, info: ValidationInfo) -> Path:
    path = FileLocation.model_validate(value, context=info.context).path
    if is_remote_path(path):
        raise make_validation_error(
            f"expected a local path, got {path}. Store the schema file next to the config."
        )
    return Path(path)


_EngineConfigOrName = Annotated[
    EngineConfig,
    BeforeValidator(
        _expand_engine_shorthand, json_schema_input_type=EngineConfig | Literal["local", "dask"]
    ),
]
_SchemaPath = Annotated[Path, BeforeValidator(_resolve_schema_path)]
_SampleSize = Annotated[
    PositiveInteger | Literal["all"], wrap_union_error("a number of rows, or all")
]


class JobConfig(FillSettings):
    """A job reads a table, imputes its missing values and publishes the result."""

    name: StrictStr | None = None
    """Shown in reports. Defaults to the config's file name without its extension."""
    params: dict[StrictStr, ScalarValue] = Field(default_factory=dict)
    """Default values of `{{ params.NAME }}`, which a run can override."""
    input: InputConfig
    """The table to impute."""
    if_absent: Literal["fail", "skip"] = "fail"
    """Whether a run fails or is skipped if its input does not exist or has no rows."""
    output: OutputConfig | None = None
    """Where to write the imputed table. Optional if `model.save` is set."""
    cells: CellLogConfig | None = None
    """Where to write the cell log, which records the outcome for every missing cell."""
    dropped: OutputConfig | None = None
    """Where to write the rows that `drop` removes."""
    report: ReportConfig | None = None
    """Where to write the report of each run, including failed runs."""
    schema_: SchemaRules | _SchemaPath | None = Field(default=None, alias="schema")
    """Schema of the imputed table: inline rules, or the path of a pandera YAML file."""
    gates: GatesConfig = Field(default_factory=GatesConfig)
    """Quality thresholds that a run must meet before its output is published."""
    model: ModelFileConfig | None = None
    """Save the fitted model, or impute with a saved one."""
    sample: _SampleSize | None = None
    """Maximum number of training rows. Defaults to 500,000, to fewer above 40 columns, and to all
    rows for `knn`."""
    engine: _EngineConfigOrName = Field(default_factory=EngineConfig)
    """`local`, or `dask` to impute on a cluster."""
    work_dir: FileLocation | None = None
    """A directory that all Airflow workers can access. By default, it is next to the output."""
    airflow: AirflowConfig = Field(default_factory=AirflowConfig)
    """Settings of the job's DAG."""

    @field_validator("schema_", mode="wrap")
    @classmethod
    def _validate_schema(
        cls, value: object, handler: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        # Select the union member explicitly, so that a misspelled rule is not also a path error.
        if isinstance(value, Mapping):
            return SchemaRules.model_validate(value, context=info.context)
        if value is None or isinstance(value, SchemaRules) or str(value).endswith(CONFIG_SUFFIXES):
            return handler(value)
        raise make_validation_error(
            f"expected rules or the path of a pandera .yaml file, got {value!r}."
        )

    @model_validator(mode="after")
    def _reject_fit_keys_with_loaded_model(self) -> Self:
        configured_keys = [key for key in _FIT_KEYS if key in self.model_fields_set]
        if configured_keys and self.model and self.model.load:
            raise make_validation_error(
                "the settings of a loaded model cannot be changed. "
                f"Remove {', '.join(configured_keys)} from this config."
            )
        return self

    @model_validator(mode="after")
    def _require_output_or_saved_model(self) -> Self:
        if self.output is None and not (self.model and self.model.save):
            raise make_validation_error(
                "set `output`, the location of the imputed table, or `model.save`."
            )
        return self

    @property
    def conn_ids(self) -> set[str]:
        """The IDs of all connections that the job's locations use."""
        return {location.conn_id for location in self.get_locations().values() if location.conn_id}

    def build_fill_settings(self) -> FillSettings:
        """Return the imputation settings without the job-specific keys."""
        return FillSettings(**{key: getattr(self, key) for key in FillSettings.model_fields})

    def get_locations(self) -> dict[str, Location]:
        """Return the configured locations by config key, such as `input` or `model.save`."""
        locations = {key: getattr(self, key) for key in _LOCATION_KEYS}
        if self.model:
            locations |= {f"model.{key}": getattr(self.model, key) for key in _MODEL_LOCATION_KEYS}
        return {key: location for key, location in locations.items() if location is not None}

    def with_locations(self, locations: Mapping[str, Location]) -> Self:
        """Return a copy with `locations` replaced. The keys are those of `get_locations`."""
        update: dict[str, Settings] = {
            key: locations[key] for key in _LOCATION_KEYS if key in locations
        }
        for key in _MODEL_LOCATION_KEYS:
            if self.model and f"model.{key}" in locations:
                update["model"] = self.model.model_copy(update={key: locations[f"model.{key}"]})
        return self.model_copy(update=update)

    def with_paths(self, **paths: str | os.PathLike[str] | None) -> Self:
        """Return a copy with the `input`, `output` or `report` path replaced. None is ignored.

        Raises `ConfigError` if a path is invalid, or conflicts with the location's other settings.
        """
        placeholders = {"output": OutputConfig(path="."), "report": ReportConfig(path=".")}
        locations = placeholders | self.get_locations()
        overrides = {}
        for key, path in paths.items():
            if path is None:
                continue
            location = locations[key].with_path(".")  # Discards the settings of a database.
            settings = {name: getattr(location, name) for name in location.model_fields_set}
            try:
                overrides[key] = type(location)(**settings | {"path": os.fspath(path)})
            except ConfigError as error:
                raise ConfigError(f"Cannot replace the config's {key} path. {error}") from None
        return self.with_locations(overrides)


def load_job_config(path: str | os.PathLike[str]) -> JobConfig:
    """Load and validate a YAML job config. `name` defaults to the file's stem.

    Raises
    ------
    ConfigError
        If the file is unreadable or invalid. The message lists all errors with their line numbers.
    """
    yaml_file = read_yaml(path)
    job = yaml_file.validate_as(JobConfig)
    return job if job.name else job.model_copy(update={"name": yaml_file.path.stem})


def find_config_files(directory: Path) -> list[Path]:
    """Return the YAML files under `directory`, except hidden, schema and defaults files."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.name.endswith(CONFIG_SUFFIXES)
        and not path.name.endswith(SCHEMA_SUFFIXES)
        and path.name not in DEFAULTS_FILE_NAMES
        and not any(segment.startswith(".") for segment in path.relative_to(directory).parts)
    )
