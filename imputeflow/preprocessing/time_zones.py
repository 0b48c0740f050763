"""The time zones of a fit, in which the local times of every later batch are read."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import Field

from imputeflow.config.imputer_config import FillSettings
from imputeflow.frames.column_data import ColumnData
from imputeflow.frames.dates import parse_iso_datetime


class FittedSettings(FillSettings):
    """The settings of a fitted imputer."""

    time_zones: dict[str, str] = Field(default_factory=dict)
    """The zone of each zoned training column or index level, by name. Empty in format 1."""


def find_time_zones(columns: Mapping[str, ColumnData]) -> dict[str, str]:
    """Return the zone of each column that holds instants, as opposed to naive times."""
    return {name: zone for name, column in columns.items() if (zone := _find_time_zone(column))}


def get_fitted_time_zones(settings: FillSettings) -> Mapping[str, str]:
    """Return `settings.time_zones`; empty before a fit."""
    return settings.time_zones if isinstance(settings, FittedSettings) else {}


def convert_time_zone(column: ColumnData, time_zone: str | None) -> ColumnData:
    """Return the same instants in `time_zone`. A naive `column` is returned unchanged."""
    return replace(column, time_zone=time_zone) if time_zone and _find_time_zone(column) else column


def _find_time_zone(column: ColumnData) -> str | None:
    if column.storage_type != "codes" or column.missing_mask.all():
        return column.time_zone
    value = column.categories[column.values[column.missing_mask.argmin()]]
    value = parse_iso_datetime(value) if isinstance(value, str) else value
    # Text and objects have an offset per value, and no zone of the column.
    return "UTC" if getattr(value, "tzinfo", None) else None
