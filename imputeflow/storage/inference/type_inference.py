"""Choose each column's type, format and NA values from its `ColumnStatistics`."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from imputeflow.errors import DataError, Failure, SchemaError, mark_data
from imputeflow.frames.scalar_conversion import MAX_EXACT_INTEGER
from imputeflow.storage.diagnostics import ReaderDiagnostics, format_truncated_list
from imputeflow.storage.inference.column_statistics import ColumnStatistics, FormatCandidate
from imputeflow.storage.inference.date_formats import (
    DateFormat,
    describe_ambiguous_date,
    disambiguate_date_formats,
)
from imputeflow.storage.inference.na_values import mask_configured_na_values
from imputeflow.storage.inference.number_formats import NumberFormat, NumericSummary
from imputeflow.storage.inference.text_columns import (
    build_category_replacements,
    infer_text_na_values,
    is_text_na_value,
)
from imputeflow.storage.inference.value_formats import BooleanFormat, ValueFormat
from imputeflow.storage.source_batch import LogicalType

_SERIAL_NUMBER_PATTERN = re.compile(r"[A-Z]+[-/ ]?[0-9][-0-9A-Z]*|[0-9]+[-/]?[A-Z][0-9A-Z]*")
_MIN_VALUES_TO_INFER_INTEGERS = 20
_MAX_CATEGORY_CODE_RANGE = 20
_MAX_TYPO_COUNT = 2
_MAX_FAILURE_SAMPLES = 5
_EMPTY_COLUMN_FORMATS: dict[LogicalType | None, ValueFormat] = {
    None: NumberFormat(),
    "number": NumberFormat(),
    "integer": NumberFormat(has_integer_notation=True),
    "boolean": BooleanFormat(),
    "date": DateFormat("%Y-%m-%d"),
}


@dataclass(frozen=True)
class ColumnParser:
    """Converts any block of one column from text to typed values."""

    value_format: ValueFormat | None
    """None for a text column."""
    na_values: list[str]
    """Replaced with null, in addition to the cells that `value_format` cannot parse."""
    category_replacements: Mapping[str, str] = field(default_factory=dict)
    """The canonical spelling of each variant. Empty unless `merge_labels` is set."""
    is_passthrough: bool = False
    """Whether the text holds numbers or dates that are ambiguous or do not all parse."""

    def parse_text(self, text: pl.Series) -> pl.Series:
        """Return the typed values of `text`, with null for missing values."""
        if self.value_format:
            values = self.value_format.parse_text(text)
            return mask_configured_na_values(values, text, self.na_values)
        categories = text.str.strip_chars()
        return categories.scatter(categories.is_in(self.na_values).arg_true(), None)

    def normalize_categories(self, text: pl.Series) -> pl.Series:
        """Apply `category_replacements`. Other cells keep their surrounding whitespace."""
        if not self.category_replacements:
            return text
        replaced = text.str.strip_chars().replace_strict(self.category_replacements, default=None)
        return replaced.fill_null(text)


class TypeInferrer:
    """Infers the parsers of all columns of a table together.

    One program wrote the whole file, so the decimal separators, date formats and NA values of its
    unambiguous columns resolve the ambiguous ones. So does `TableLayout.has_unquoted_na`.
    """

    def __init__(
        self,
        columns: list[ColumnStatistics],
        separator: str,
        has_unquoted_na: bool,
        diagnostics: ReaderDiagnostics,
    ) -> None:
        self._columns = columns
        self._field_separator = separator
        self._diagnostics = diagnostics
        typed_columns = [
            column
            for column in columns
            if column.format_candidates and not column.format_candidates[0].unparsed_count
        ]
        self._file_na_values = {"NA"} if has_unquoted_na else set()
        self._file_na_values.update(*(column.na_candidate_counts for column in typed_columns))
        unambiguous_formats = [
            column.format_candidates[0].value_format
            for column in typed_columns
            if len(column.format_candidates) == 1
        ]
        counts = Counter(
            value_format.decimal_separator
            for value_format in unambiguous_formats
            if isinstance(value_format, NumberFormat)
        )
        self._majority_decimal_separator = None
        if counts["."] != counts[","]:
            self._majority_decimal_separator = "." if counts["."] > counts[","] else ","
        self._has_decimal_points = counts["."] > 0
        self._unambiguous_date_formats = [
            value_format
            for value_format in unambiguous_formats
            if isinstance(value_format, DateFormat)
        ]

    def infer_parsers(self) -> dict[str, ColumnParser]:
        """Return a parser for each column name, and record every assumption in the diagnostics.

        Raises
        ------
        DataError
            If a column is ambiguous, or has values of another type, and cannot be read as text.
        SchemaError
            If a value cannot be parsed as the dtype that the schema declares.
        """
        parsers = {column.name: self._infer_parser(column) for column in self._columns}
        self._record_na_value_counts(parsers)
        names = [column.name for column in self._columns if column.has_flags]
        if flagged_names := [name for name in names if parsers[name].value_format]:
            self._diagnostics.add_warning(
                f"In {format_truncated_list(flagged_names, 3)}, a number with a flag, as in '12 p' "
                "or '12*', was read as the number. Only output in the same format keeps the flag."
            )
        return parsers

    def _infer_parser(self, column: ColumnStatistics) -> ColumnParser:
        value_format: ValueFormat | None = None
        if column.first_value is None:
            value_format = self._infer_empty_column_format(column)
        elif column.format_candidates:
            candidate = column.format_candidates[0]
            if isinstance(candidate.value_format, DateFormat):
                return self._infer_date_parser(column)
            if not isinstance(candidate.value_format, NumberFormat):
                value_format = None if candidate.unparsed_count else candidate.value_format
            elif column.hints.logical_type or not _has_numeric_categories(column):
                if candidate.unparsed_count:
                    return self._infer_mixed_parser(column)
                value_format = self._infer_number_format(column)
        if value_format is None:
            return self._infer_text_parser(column)
        return ColumnParser(value_format, column.configured_na_values)

    def _infer_empty_column_format(self, column: ColumnStatistics) -> ValueFormat | None:
        """Return the format of a column that has only NA candidates, or None for text."""
        hints = column.hints
        if hints.logical_type is None and not all(
            is_text_na_value(token, column, self._file_na_values)
            for token in column.na_candidate_counts
        ):
            return None
        if hints.logical_type == "date" and hints.date_format:
            return DateFormat(hints.date_format)
        value_format = _EMPTY_COLUMN_FORMATS.get(hints.logical_type)
        if isinstance(value_format, NumberFormat):
            return replace(value_format, decimal_separator=self._majority_decimal_separator or ".")
        return value_format

    def _infer_text_parser(self, column: ColumnStatistics) -> ColumnParser:
        return ColumnParser(
            value_format=None,
            na_values=infer_text_na_values(column, self._file_na_values, self._diagnostics),
            category_replacements=build_category_replacements(column, self._diagnostics),
        )

    def _infer_date_parser(self, column: ColumnStatistics) -> ColumnParser:
        best = column.format_candidates[0]
        formats = [
            candidate.value_format
            for candidate in column.format_candidates
            if isinstance(candidate.value_format, DateFormat)
        ]
        if best.unparsed_count:
            # Durations such as 25:10 resemble times of day, but do not all parse.
            is_text = best.parsed_count <= best.unparsed_count or formats[0].is_time_of_day
            if column.hints.logical_type is None and is_text:
                return self._infer_text_parser(column)
            message = _describe_unparsed_cells(column, f"dates written as {formats[0].pattern}")
            return self._pass_through(column, message)

        formats = disambiguate_date_formats(
            formats, column.hints.date_format, self._unambiguous_date_formats
        )
        if len(formats) > 1:
            assert column.first_value is not None
            return self._pass_through(
                column,
                f"{column.first_value.location}: in {column.name!r}, "
                f"{describe_ambiguous_date(column.first_value.text, formats)}",
            )
        date_format = formats[0]
        if not date_format.pattern.startswith("%Y"):
            type_name = "times" if date_format.is_time_of_day else "dates"
            self._diagnostics.append(
                f"{column.name!r} holds {type_name} written as {date_format.pattern}."
            )
        return ColumnParser(date_format, column.configured_na_values)

    def _infer_mixed_parser(self, column: ColumnStatistics) -> ColumnParser:
        """Read a mix of numbers and text as categories, or pass it through if it is a quantity."""
        candidate = column.format_candidates[0]
        message = _describe_unparsed_cells(column, "numbers")
        if column.hints.logical_type or not _has_category_codes(candidate):
            return self._pass_through(column, message)
        is_mostly_text = candidate.unparsed_count >= 2 * candidate.parsed_count
        if not is_mostly_text and not column.hints.is_passthrough:
            self._diagnostics.add_warning(f"{message} The column was read as labels.")
        return self._infer_text_parser(column)

    def _pass_through(self, column: ColumnStatistics, message: str) -> ColumnParser:
        """Raise if the job requires typed values. Otherwise warn, and keep the column as text."""
        hints = column.hints
        if column.format_candidates[0].unparsed_count:
            message += " Correct such cells, or set the column's kind to label (--kind, or `kind`)."
        if hints.requires_dates or (hints.logical_type and not hints.is_passthrough):
            raise _build_parse_error(message, column)
        if not column.hints.is_passthrough:
            self._diagnostics.add_warning(
                f"{message} Until then the column is passed through: it is neither filled nor used."
            )
        return replace(self._infer_text_parser(column), is_passthrough=True)

    def _infer_number_format(self, column: ColumnStatistics) -> NumberFormat | None:
        """Return the format of a column whose best candidate is numeric, or None for text."""
        candidate = self._resolve_decimal_separator(column)
        if candidate is None:
            return None
        assert isinstance(candidate.value_format, NumberFormat)
        summary = candidate.numeric_summary
        number_format = replace(candidate.value_format, observed_summary=summary)
        if number_format.decimal_separator == "," and not number_format.has_integer_notation:
            self._record_decimal_comma(column)

        logical_type = column.hints.logical_type
        if logical_type == "number":
            # An integer dtype would round the imputed values.
            return replace(number_format, use_integer_dtype=False)
        is_integral = not summary.decimal_places and summary.max_magnitude < MAX_EXACT_INTEGER
        if number_format.has_integer_notation or not is_integral:
            return number_format
        if logical_type == "integer":
            return replace(number_format, use_integer_dtype=True)
        if (
            logical_type is None
            and not number_format.is_currency
            and _has_upcast_integers(column, candidate)
        ):
            self._diagnostics.append(
                f"{column.name!r} holds only whole numbers, written with decimals, and was read as "
                "integers. For fills with fractions, set its kind to number (--kind, or `kind`)."
            )
            return replace(number_format, use_integer_dtype=True)
        return number_format

    def _resolve_decimal_separator(self, column: ColumnStatistics) -> FormatCandidate | None:
        """Choose between a decimal point and a decimal comma if both parse the whole column.

        An ambiguous column raises `DataError`, or returns None if it is a passthrough column.
        """
        if len(column.format_candidates) == 1:
            return column.format_candidates[0]
        point, comma = column.format_candidates[-2:]
        point_summary, comma_summary = point.numeric_summary, comma.numeric_summary
        majority_separator = self._majority_decimal_separator
        if point_summary == comma_summary:
            # The choice affects only how imputed values are written.
            prefers_comma = majority_separator == "," or (
                majority_separator is None and self._field_separator == ";"
            )
            return comma if prefers_comma else point

        # Three digits follow every separator, so it may be a decimal or a thousands separator.
        has_commas = (
            point_summary.decimal_places < comma_summary.decimal_places
            or point_summary.max_magnitude > comma_summary.max_magnitude
        )
        as_thousands, as_decimals = (point, comma) if has_commas else (comma, point)
        example = "1,234" if has_commas else "1.234"
        selected = None
        if majority_separator is not None:
            selected = point if majority_separator == "." else comma
        elif self._field_separator == "," or (self._field_separator != ";" and not has_commas):
            selected = point
        if selected is as_decimals and _suggests_thousands_separator(
            as_decimals.numeric_summary, as_thousands.numeric_summary
        ):
            selected = None
        if selected is as_thousands and majority_separator is None:
            self._diagnostics.add_warning(
                f"In {column.name!r}, numbers such as {example} were read as 1234. If that is "
                "wrong, pass --decimal , (input.decimal)."
            )
        if selected or column.hints.is_passthrough:
            return selected
        assert column.first_value is not None
        raise DataError(
            f"{column.first_value.location}: {column.name!r} has numbers written like {example}, "
            "which may have a decimal or a thousands separator. Set the decimal separator with "
            "--decimal (input.decimal)."
        )

    def _record_decimal_comma(self, column: ColumnStatistics) -> None:
        if self._majority_decimal_separator == "," or not self._has_decimal_points:
            self._diagnostics.append("Numbers have a decimal comma.")
        else:
            self._diagnostics.add_warning(
                f"{column.name!r} was read as numbers with a decimal comma, though others have a "
                "point. If it holds lists, set its kind to label (--kind, or `kind`)."
            )

    def _record_na_value_counts(self, parsers: Mapping[str, ColumnParser]) -> None:
        counts_by_na_value: dict[str, dict[str, int]] = defaultdict(dict)
        for column in self._columns:
            parser = parsers[column.name]
            for token, count in column.na_candidate_counts.items():
                if parser.value_format or token in parser.na_values:
                    counts_by_na_value[token][column.name] = count
        self._diagnostics.add_na_value_counts(dict(sorted(counts_by_na_value.items())))


def _has_numeric_categories(column: ColumnStatistics) -> bool:
    """Return whether the numbers are identifiers, or categories such as 36 months, 60 months."""
    candidate = column.format_candidates[0]
    assert isinstance(candidate.value_format, NumberFormat)
    summary = candidate.numeric_summary
    has_few_amounts = candidate.value_format.suffix[-1:].isalpha() and summary.has_low_cardinality
    return (has_few_amounts or column.has_numeric_identifiers) and not summary.decimal_places


def _has_category_codes(candidate: FormatCandidate) -> bool:
    """Return whether a mix is mostly text, or codes such as 1, 2, 3+ or 17, A5, B7, C2."""
    summary = candidate.numeric_summary
    texts = {sample.text for sample in candidate.unparsed_samples}
    serial_number_count = len(list(filter(_SERIAL_NUMBER_PATTERN.fullmatch, texts)))
    if candidate.parsed_count < candidate.unparsed_count or serial_number_count > _MAX_TYPO_COUNT:
        return True
    is_narrow = summary.maximum - summary.minimum <= _MAX_CATEGORY_CODE_RANGE
    repeats_values = candidate.parsed_count >= 2 * len(summary.distinct_values)
    return (
        not summary.decimal_places and repeats_values and (is_narrow or summary.has_low_cardinality)
    )


def _describe_unparsed_cells(column: ColumnStatistics, type_name: str) -> str:
    samples = column.format_candidates[0].unparsed_samples
    texts = list(dict.fromkeys(sample.text for sample in samples))
    # Varied text, or text with a digit such as <5, is data that `missing` would discard.
    may_be_na_value = len(texts) <= _MAX_TYPO_COUNT and not re.search("[0-9]", "".join(texts))
    hint = " If that means an unknown value, name it with --missing (input.missing)."
    return (
        f"{samples[0].location}: {column.name!r} holds {type_name}, but also "
        f"{mark_data(format_truncated_list(texts[:3]))}.{hint if may_be_na_value else ''}"
    )


def _has_upcast_integers(column: ColumnStatistics, candidate: FormatCandidate) -> bool:
    """Return whether values such as 12.0 are likely integers that pandas upcast to hold NaN."""
    return (
        len(candidate.numeric_summary.distinct_values) > 1
        and _MIN_VALUES_TO_INFER_INTEGERS <= candidate.parsed_count < column.row_count
    )


def _suggests_thousands_separator(
    as_decimals: NumericSummary, as_thousands: NumericSummary
) -> bool:
    """Return whether the maximum of `as_decimals` has no separator, like 955 next to 1.046."""
    magnitude = as_decimals.max_magnitude
    is_plausible = 100 <= magnitude < as_thousands.max_magnitude < 100 * magnitude
    return is_plausible and not as_decimals.has_low_cardinality


def _build_parse_error(message: str, column: ColumnStatistics) -> DataError | SchemaError:
    """Return a `SchemaError` if values violate a declared dtype, and otherwise a `DataError`."""
    candidate = column.format_candidates[0]
    if column.hints.dtype is None or not candidate.unparsed_count:
        return DataError(message)
    samples = candidate.unparsed_samples[:_MAX_FAILURE_SAMPLES]
    _, row_numbers, texts = zip(*samples, strict=True)
    failure = Failure(column.name, "dtype", candidate.unparsed_count, row_numbers, texts)
    redacted_message = (
        f"{samples[0].location}: a value of {column.name!r} is not of the schema's type."
    )
    return SchemaError(message, [failure], redacted_message)
