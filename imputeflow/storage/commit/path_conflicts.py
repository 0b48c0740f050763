"""Reject a job whose outputs would overwrite its inputs or each other, before any work is done."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

from imputeflow.config.connections import Connections
from imputeflow.config.locations import (
    STDIO_PATH,
    InputConfig,
    Location,
    OutputConfig,
    is_remote_path,
)
from imputeflow.errors import ConfigError
from imputeflow.storage.write_context import WriteContext

_LocationsByRole = Mapping[str, Location | Path | None]


class _JobLocation(NamedTuple):
    role: str
    location: Location

    @property
    def description(self) -> str:
        return f"{self.role} {self.location.display_name}"


def validate_no_path_conflicts(
    inputs_by_role: _LocationsByRole, outputs_by_role: _LocationsByRole
) -> None:
    """Raise `ConfigError` if an output overlaps an input or another output.

    The keys, such as "output" or "report", identify the locations in messages. Values of None are
    ignored. Only the role "output" may overwrite an input table, and only with `overwrite_input`.
    """
    sources = _list_locations(inputs_by_role)
    targets = _list_locations(outputs_by_role)
    for source, target in product(sources, targets):
        if target.location.path != STDIO_PATH:
            _validate_target_against_source(target, source)
    for first, second in combinations(targets, 2):
        _validate_target_against_target(second, first)
        _validate_target_against_target(first, second)


def resolve_write_contexts(
    input_config: InputConfig, outputs: Mapping[str, OutputConfig], connections: Connections | None
) -> dict[str, WriteContext]:
    """Return how each output table relates to the input, by config key.

    This connects to the databases, and raises `ConfigError` for the conflicts that only they know.
    """
    contexts = {role: WriteContext(role) for role in outputs}
    if tables := {role: output for role, output in outputs.items() if output.path is None}:
        from imputeflow.storage.sql.input_overlap import resolve_table_contexts

        contexts |= resolve_table_contexts(input_config, tables, connections)
    output = outputs.get("output")
    is_in_place = output is not None and (
        contexts["output"].is_in_place
        if output.path is None
        else output.overwrite_input
        and (_is_same_location(input_config, output) or _is_nested_location(input_config, output))
    )
    return {role: context._replace(is_in_place=is_in_place) for role, context in contexts.items()}


def _list_locations(locations_by_role: _LocationsByRole) -> list[_JobLocation]:
    job_locations = []
    for role, location in locations_by_role.items():
        if isinstance(location, Path):
            job_locations.append(_JobLocation(role, Location(path=location.absolute())))
        elif location is not None:
            job_locations.append(_JobLocation(role, location))
    return job_locations


def _validate_target_against_source(target: _JobLocation, source: _JobLocation) -> None:
    if _is_same_location(source.location, target.location) or _is_nested_location(
        source.location, target.location
    ):
        hint = ""
        if (
            target.role == "output"
            and isinstance(source.location, InputConfig)
            and isinstance(target.location, OutputConfig)
        ):
            if target.location.overwrite_input:
                return
            hint = ", or pass --overwrite-input (output.overwrite_input)"
        raise _make_overwrite_error(target, source, hint)
    if isinstance(source.location, InputConfig) and _matches_input(
        target.location, source.location
    ):
        raise ConfigError(
            f"The {target.description} would be read as part of the {source.description} by the "
            "next run. Choose a path outside it."
        )


def _validate_target_against_target(target: _JobLocation, other_target: _JobLocation) -> None:
    if _is_same_location(other_target.location, target.location):
        raise _make_overwrite_error(target, other_target)
    if _is_nested_location(target.location, other_target.location):
        raise ConfigError(
            f"The {target.description} is inside the {other_target.role}, which is replaced as "
            "a whole. Choose a path outside it."
        )


def _make_overwrite_error(
    target: _JobLocation, overwritten: _JobLocation, hint: str = ""
) -> ConfigError:
    kind = "path" if target.location.path else "table"
    return ConfigError(
        f"The {target.description} would overwrite the {overwritten.role}. "
        f"Choose another {kind}{hint}."
    )


def _canonicalize_location(location: Location) -> str:
    """Return a string that is equal for different notations of the same location."""
    if location.path is None or location.path == STDIO_PATH:
        return (location.uri or location.display_name).casefold()
    if is_remote_path(location.path):
        return re.sub("^s3a:", "s3:", re.sub("^gcs:", "gs:", location.path)).rstrip("/")
    return Path(os.path.realpath(location.path)).as_posix()


def _is_same_location(first: Location, second: Location) -> bool:
    with suppress(OSError):  # samefile detects hard links, but requires both files to exist.
        if first.path and second.path and Path(first.path).samefile(second.path):
            return True
    return _canonicalize_location(first) == _canonicalize_location(second)


def _is_nested_location(inner: Location, outer: Location) -> bool:
    return _canonicalize_location(inner).startswith(_canonicalize_location(outer) + "/")


def _matches_input(target: Location, source: InputConfig) -> bool:
    """Return whether the directory or glob pattern `source` would include `target`."""
    if source.path is None or target.path is None or os.path.isfile(source.path):  # noqa: PTH113
        return False
    escaped_glob = re.escape(_canonicalize_location(source))
    pattern = escaped_glob.replace(r"\*\*/", "(.*/)?").replace(r"\*", "[^/]*")
    match = re.fullmatch(f"{pattern}(?P<subpath>/.*)?", _canonicalize_location(target))
    # Directory listings skip names that start with a dot or an underscore.
    return match is not None and not re.search("/[._]", match["subpath"] or "")
