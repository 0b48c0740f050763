"""The Jinja environment and template context that the HTML and Markdown renderers share."""

from collections.abc import Callable
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from imputeflow.report import formatting, ratings
from imputeflow.report.findings import build_headline, collect_findings
from imputeflow.report.gate_formatting import format_gate_value, group_gate_results
from imputeflow.report.records import ReportData


def create_environment(finalize: Callable[[object], object], *, autoescape: bool) -> Environment:
    """Create a Jinja environment with the report's filters.

    Jinja applies `finalize` to every interpolated value, so a template cannot omit the escaping.
    """
    environment = Environment(
        loader=PackageLoader("imputeflow.report"),
        autoescape=autoescape,
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,
    )
    environment.filters |= {
        "format_count": formatting.format_count,
        "format_duration": formatting.format_duration,
        "format_integer": "{:,}".format,
        "format_percentage": formatting.format_percentage,
        "format_primary_metric": ratings.format_primary_metric,
        "format_ratio": formatting.format_ratio,
        "format_timestamp": _format_timestamp,
        "rate_column": ratings.rate_column,
    }
    environment.globals |= {
        "format_gate_value": format_gate_value,
        "format_metric": ratings.format_metric,
    }
    return environment


def build_template_context(report: ReportData) -> dict[str, object]:
    """Return the variables that both the HTML and the Markdown template use."""
    return {
        "report": report,
        "run": report.run,
        "headline": build_headline(report),
        "findings": collect_findings(report),
        "gate_groups": group_gate_results(report),
        "columns": ratings.select_summary_columns(report),
        "min_skill_by_grade": ratings.MIN_SKILL_BY_GRADE,
    }


def _format_timestamp(timestamp: datetime) -> str:
    """Format `timestamp` in UTC, as a date only if it is midnight. A naive value is UTC."""
    utc_timestamp = timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp
    return f"{utc_timestamp:%Y-%m-%d %H:%M} UTC".removesuffix(" 00:00 UTC")
