"""Renders inferred settings as commented YAML. Low-confidence settings are commented out.

Column names and values are quoted or escaped, so they cannot alter the document's structure.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from imputeflow.config.yaml_io import dump_yaml
from imputeflow.frames.sentinel_detection import SentinelCandidate
from imputeflow.jobs.config_inference.infer_settings import InferredSettings
from imputeflow.report.formatting import format_count

_MAX_SCHEMA_COLUMNS = 40


def render_config(
    inferred: InferredSettings, locations: Mapping[str, object], declared_kinds: Mapping[str, str]
) -> str:
    """Return the config text. `locations` holds its first keys, such as `input` and `output`."""
    heading = (
        f"Proposed from {format_count(inferred.rows, 'row')} and "
        f"{format_count(len(inferred.kinds), 'column')}, "
        f"with {format_count(sum(inferred.gaps.values()), 'gap')}."
    )
    location_lines = [format_setting(key, value) for key, value in locations.items()]
    sections = (
        [_format_comment(heading), *location_lines],
        list(_render_table_settings(inferred)),
        list(_render_column_settings(inferred, declared_kinds)),
        list(_render_schema(inferred)),
    )
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def format_setting(
    key: str,
    value: object,
    inline_comment: str = "",
    *,
    indent_level: int = 0,
    enabled: bool = True,
) -> str:
    """Return one YAML line that sets `key`, commented out unless `enabled`.

    >>> format_setting("age", {"missing": [-999, "n/a: none", "007"]})
    "age: {missing: [-999, 'n/a: none', '007']}"
    >>> format_setting("age", {"min": 0}, "never negative", indent_level=1, enabled=False)
    '#   age: {min: 0}  # never negative'
    """
    line = f"{'  ' * indent_level}{_format_flow_value(key)}: {_format_flow_value(value)}"
    if not enabled:
        line = f"# {line}"
    return f"{line}  {_format_comment(inline_comment)}" if inline_comment else line


def _format_flow_value(value: object) -> str:
    # Dumped inside a list, because a top-level scalar would get an end-of-document marker.
    return dump_yaml([value], single_line=True).rstrip("\n")[1:-1]


def _format_comment(text: str) -> str:
    """Return a YAML comment, with newlines and other unprintable characters escaped."""
    return "# " + "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _render_table_settings(inferred: InferredSettings) -> Iterator[str]:
    yield format_setting("strategy", "auto", "`imputeflow compare` ranks the methods")
    if inferred.missing:
        cell_count = sum(
            sentinel.cells
            for sentinel in inferred.markers
            if sentinel.sure and sentinel.value in inferred.missing
        )
        comment = f"in {format_count(cell_count, 'cell')}, far below the other values"
        yield format_setting("missing", inferred.missing, comment)
    if time_order := inferred.series:
        comment = f"each row resembles the one before it (correlation {time_order.likeness:.2f})"
        yield format_setting(
            "order_by", list(time_order.order_by), comment, enabled=time_order.sure
        )
        if time_order.group_by:
            yield format_setting(
                "group_by", list(time_order.group_by), "one series each", enabled=time_order.sure
            )
    if inferred.key:
        yield format_setting("key", [inferred.key], "names each row")
    if inferred.ignore:
        yield format_setting("ignore", inferred.ignore, "identifiers and free text")


@dataclass
class _ColumnSuggestion:
    """Low-confidence settings for one column, with the evidence for them."""

    settings: dict[str, object] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)


def _render_column_settings(
    inferred: InferredSettings, declared_kinds: Mapping[str, str]
) -> Iterator[str]:
    confident_settings: dict[str, dict[str, object]] = {
        name: {"kind": kind} for name, kind in declared_kinds.items() if name not in inferred.ignore
    }
    confident_sentinels: dict[str, list[SentinelCandidate]] = defaultdict(list)
    for sentinel in inferred.markers:
        if sentinel.sure and sentinel.value not in inferred.missing:
            confident_sentinels[sentinel.column].append(sentinel)
    for name, sentinels in confident_sentinels.items():
        # A column's `missing` list replaces the table's, so it repeats those values.
        values = [*inferred.missing, *(sentinel.value for sentinel in sentinels)]
        confident_settings.setdefault(name, {})["missing"] = values
    for name, constraints in inferred.constraints.items():
        confident_settings.setdefault(name, {}).update(constraints)
    excluded_counts = {condition.column: condition.gaps for condition in inferred.conditions}
    for condition in inferred.conditions:
        confident_settings.setdefault(condition.column, {})["where"] = condition.where
    suggestions = _collect_suggestions(inferred)
    if suggestions:
        yield _format_comment(
            "Only you can tell whether these are right. Uncomment those that are."
        )
    if confident_settings or suggestions:
        yield "columns:" if confident_settings else "# columns:"
    for name in inferred.kinds:
        suggestion = suggestions.get(name, _ColumnSuggestion())
        if settings := confident_settings.get(name):
            # A key may occur only once, so this column's suggestions go into the comment.
            comments = [_describe_sentinel(sentinel) for sentinel in confident_sentinels[name]]
            if name in excluded_counts:
                comments.append(f"empty in {excluded_counts[name]:,} other rows")
            comments += [f"check: {reason}" for reason in suggestion.reasons]
            yield format_setting(name, settings, "; ".join(comments), indent_level=1)
        elif suggestion.settings:
            comment = "; ".join(suggestion.reasons)
            yield format_setting(name, suggestion.settings, comment, indent_level=1, enabled=False)


def _collect_suggestions(inferred: InferredSettings) -> dict[str, _ColumnSuggestion]:
    suggestions: dict[str, _ColumnSuggestion] = defaultdict(_ColumnSuggestion)

    def add_suggestion(column_name: str, key: str, value: object, reason: str) -> None:
        suggestions[column_name].settings[key] = value
        suggestions[column_name].reasons.append(reason)

    sentinel_values: dict[str, list[object]] = defaultdict(lambda: [*inferred.missing])
    for sentinel in inferred.markers:
        if not sentinel.sure:
            values = sentinel_values[sentinel.column]
            values.append(sentinel.value)
            add_suggestion(sentinel.column, "missing", values, _describe_sentinel(sentinel))
    for name in inferred.codes:
        add_suggestion(name, "kind", "label", "its few whole numbers may be codes")
    for name, order in inferred.scales.items():
        add_suggestion(name, "order", order, "a rating scale; add any step that nobody chose")
    return dict(suggestions)


def _describe_sentinel(sentinel: SentinelCandidate) -> str:
    description = f"{sentinel.value!r} in {format_count(sentinel.cells, 'cell')}"
    if sentinel.others is None:
        return description
    minimum, maximum = sentinel.others
    return f"{description}, the rest {minimum} to {maximum}"


def _render_schema(inferred: InferredSettings) -> Iterator[str]:
    entries = [entry for entry in inferred.schema if "type" in entry.rules]
    if not entries:
        return
    yield _format_comment(
        "What the filled table must satisfy. Add the min, max and allowed that you know."
    )
    if len(entries) > _MAX_SCHEMA_COLUMNS:
        yield _format_comment(f"Of {len(entries):,} columns, these have the most gaps.")
        entries.sort(key=lambda entry: -inferred.gaps[entry.column])
    yield "schema:"
    yield "  columns:"
    for entry in entries[:_MAX_SCHEMA_COLUMNS]:
        yield format_setting(entry.column, entry.rules, entry.seen, indent_level=2)
    if inferred.checks:
        yield "  checks:" if any(check.sure for check in inferred.checks) else "#   checks:"
    for check in inferred.checks:
        comment = (
            f"  # {format_count(check.violations, 'row')} would fail" if check.violations else ""
        )
        yield f"{'' if check.sure else '# '}    - {_format_flow_value(check.sql)}{comment}"
