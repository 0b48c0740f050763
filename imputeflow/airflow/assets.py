"""Conversion of a job's tables and models to Airflow assets."""

import posixpath
import re
from pathlib import Path
from typing import TYPE_CHECKING

from airflow.sdk import Asset

from imputeflow.airflow.checkout import get_stable_uri
from imputeflow.config.airflow_config import INPUT_ASSET_ALIAS, AirflowConfig, AssetConfig
from imputeflow.config.job import JobConfig
from imputeflow.config.locations import FileLocation, Location
from imputeflow.errors import ConfigError

if TYPE_CHECKING:
    from airflow.sdk.definitions.asset import BaseAsset

_TEMPLATE_PATTERN = re.compile(r"\{\{.*?\}\}", re.DOTALL)


def build_location_asset(location: Location | None) -> Asset | None:
    """Return the asset of `location`, or None if it has no stable URI."""
    uri = get_stable_uri(location) if location else None
    return _build_uri_asset(uri) if uri else None


def build_inlets(job: JobConfig, settings: AirflowConfig) -> list[Asset]:
    """Return the configured inlets, or by default the input and the loaded model."""
    return _build_assets(settings.inlets, job.input, job.model.load if job.model else None)


def build_outlets(job: JobConfig, settings: AirflowConfig) -> list[Asset]:
    """Return the configured outlets, or by default the output and the saved model."""
    return _build_assets(settings.outlets, job.output, job.model.save if job.model else None)


def build_schedule_assets(
    job: JobConfig, settings: AirflowConfig, base_directory: Path
) -> "list[BaseAsset]":
    """Return the assets that `settings.schedule` lists; raise if the job writes one of them."""
    schedule_assets = [
        _build_input_asset(job, settings)
        if name == INPUT_ASSET_ALIAS
        else build_asset_reference(name, base_directory)
        for name in settings.schedule or ()
    ]
    for outlet in build_outlets(job, settings):
        equivalents = (outlet, Asset.ref(uri=outlet.uri), Asset.ref(name=outlet.name))
        if any(asset in schedule_assets for asset in equivalents):
            raise ConfigError(
                f"airflow.schedule: the job itself writes {outlet.uri}, so each run would trigger "
                "the next. Write to another location, or use a cron schedule."
            )
    return schedule_assets


def build_asset_reference(name: str, base_directory: Path) -> "BaseAsset":
    """Return a reference to the asset with this name, URI or path relative to `base_directory`.

    The asset is declared elsewhere, and a second declaration could conflict with the first.
    """
    if "/" not in name:
        return Asset.ref(name=name)
    uri = (
        name
        if "://" in name
        else get_stable_uri(FileLocation(path=".").with_path(name, base_directory))
    )
    if uri is None:
        raise ConfigError(
            f"airflow.schedule: {name} is in a temporary checkout of the DAG repository, so no DAG "
            "can write it. Use an asset name, a URI or an absolute path outside the checkout."
        )
    return Asset.ref(uri=_build_uri_asset(uri).uri)


def _build_uri_asset(uri: str) -> Asset:
    """Replace each template with `*`, so that all dates of a templated path are one asset."""
    if uri.startswith("file://"):
        uri = "file://" + posixpath.normpath(uri.removeprefix("file://"))
    return Asset(_TEMPLATE_PATTERN.sub("*", uri).removesuffix("/"))


def _build_assets(
    asset_configs: tuple[AssetConfig, ...] | None, *default_locations: Location | None
) -> list[Asset]:
    if asset_configs is not None:
        return [Asset(name=config.name or config.uri, uri=config.uri) for config in asset_configs]
    return [asset for asset in map(build_location_asset, default_locations) if asset]


def _build_input_asset(job: JobConfig, settings: AirflowConfig) -> Asset:
    input_assets = _build_assets(settings.inlets, job.input)
    if not input_assets:
        raise ConfigError(
            f"airflow.schedule: {job.input.display_name} is not an asset. List the assets that it "
            "reads under airflow.inlets, such as sql://my_connection/my_table."
        )
    return input_assets[0]
