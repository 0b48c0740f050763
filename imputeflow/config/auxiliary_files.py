"""Settings of a job's auxiliary files: the report, the cell log and the model file."""

from pathlib import PurePosixPath
from typing import Annotated, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from imputeflow.config.base import FiniteNumber, Settings, make_validation_error
from imputeflow.config.locations import FileLocation, OutputConfig

REPORT_SUFFIXES = (".html", ".md", ".json")


class ReportContentOptions(Settings):
    """Options for the content of a report."""

    rows: Annotated[StrictInt, Field(ge=0, le=100)] = 0
    """Number of imputed rows to show. If positive, values that failed the schema are shown too."""
    history: StrictBool = True
    """Record a summary of each run, and chart the run history."""


class ReportConfig(ReportContentOptions, FileLocation):
    """A directory for `report.json`, `.html` and `.md`, or the path of one of the three files."""

    @property
    def directory(self) -> FileLocation:
        """The directory that contains the report files."""
        path = self.path
        if self._is_file_path:
            path = path.rpartition("/")[0] or "."
        return FileLocation(path=path, conn_id=self.conn_id)

    def get_file_location(self, suffix: str) -> FileLocation:
        """Return the location of the report file with `suffix`, one of `REPORT_SUFFIXES`."""
        stem = PurePosixPath(self.path).stem if self._is_file_path else "report"
        return self.directory.join_path(stem + suffix)

    @property
    def _is_file_path(self) -> bool:
        return self.path.lower().endswith(REPORT_SUFFIXES)


class CellLogConfig(OutputConfig):
    """A table with one row per missing cell: its position, imputed value, method and fallback."""

    interval: Annotated[FiniteNumber, Field(gt=0, lt=1)] | None = None
    """Add prediction intervals with this coverage, such as 0.9, and category probabilities."""
    explain: StrictBool = False
    """Add an explanation of each value: a tree's rule, or the donor rows and their distances."""


class ModelFileConfig(Settings):
    """Where to save the fitted model, or where to load one from."""

    save: FileLocation | None = None
    """Fit on the input, and save the model here if the run passes its gates."""
    load: FileLocation | None = None
    """Impute with the model that is at this location when the run starts."""

    @model_validator(mode="after")
    def _require_save_or_load(self) -> Self:
        if (self.save is None) == (self.load is None):
            raise make_validation_error("set either `save` or `load`.")
        return self
