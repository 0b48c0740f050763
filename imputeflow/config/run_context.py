"""Per-run inputs that are not part of the job config: the logical date, params and connections."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from time import perf_counter
from typing import TYPE_CHECKING, Self

from imputeflow.config.connections import Connections
from imputeflow.errors import ConfigError

if TYPE_CHECKING:
    from imputeflow.report.models import Report

DateLike = str | date
"""A date, a datetime, or either as an ISO 8601 string."""


@dataclass(frozen=True)
class RunContext:
    """The inputs of one job run that come from the caller: the CLI, Airflow or Python code.

    Attributes
    ----------
    date : datetime, optional
        The logical date, from which `{{ ds }}` and the other date variables are derived.
    interval : tuple of (datetime, datetime), optional
        Start and end of the data interval. Defaults to the 24 hours from `date`.
    params : mapping
        Overrides of the config's `params`. A string is parsed as the type of the param's default.
    connections : mapping of str to Connection
        Connections by `conn_id`. Others are read from `AIRFLOW_CONN_<ID>` environment variables.
    run_id : str, optional
        Identifier shared by all tasks and retries of the run. Required only if the stages run as
        separate tasks.
    on_report : callable, optional
        Called with the final `Report`, whether the run succeeded, was skipped or failed.
    start_time : float
        The value of `time.perf_counter()` when the run's startup began.
    """

    date: datetime | None = None
    interval: tuple[datetime, datetime] | None = None
    params: Mapping[str, object] = field(default_factory=dict)
    connections: Connections = field(default_factory=dict, repr=False)
    run_id: str | None = None
    on_report: "Callable[[Report], None] | None" = None
    start_time: float = field(default_factory=perf_counter, compare=False, repr=False)

    @classmethod
    def from_arguments(
        cls, date: DateLike | None = None, params: Mapping[str, object] | None = None
    ) -> Self:
        """Create the context of a manual run. A `date` without a time zone is interpreted as UTC.

        >>> RunContext.from_arguments("2026-01-31").date.isoformat()
        '2026-01-31T00:00:00+00:00'
        """
        logical_date = None if date is None else _parse_logical_date(date)
        return cls(date=logical_date, params=dict(params or {}))


def _parse_logical_date(value: DateLike) -> datetime:
    if isinstance(value, datetime):
        timestamp = value
    elif isinstance(value, date):
        timestamp = datetime.combine(value, time())
    else:
        try:
            timestamp = datetime.fromisoformat(value)
        except (TypeError, ValueError):
            raise ConfigError(
                f"date must be in ISO 8601 format, got {value!r}. "
                "Write it as 2026-01-31 or 2026-01-31T06:00."
            ) from None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
