"""Write a table as CSV. If it was read from CSV, unchanged cells keep their original text."""

import codecs
from dataclasses import replace
from io import BytesIO
from typing import BinaryIO

import polars as pl

from imputeflow.config.file_options import WriteOptions
from imputeflow.errors import DataError, mark_data
from imputeflow.storage.csv.block_reader import CsvFile
from imputeflow.storage.csv.dialect import CsvDialect, has_extension
from imputeflow.storage.csv.reader import CsvBatch
from imputeflow.storage.csv.threads import map_columns
from imputeflow.storage.csv.tokenizer import CsvRecord, is_quoted
from imputeflow.storage.inference.number_formats import NumberFormat
from imputeflow.storage.source_batch import (
    RowIndices,
    SourceBatch,
    find_changed_row_indices,
    take_rows,
)

_CELLS_PER_CHUNK = 2_000_000


class CsvWriter:
    """Writes batches to `stream`. The extension in `name` can imply a separator.

    If `is_first_part` is False, the byte order mark and the header are omitted, so that the output
    can be appended to that of another writer.
    """

    def __init__(
        self, stream: BinaryIO, name: str, options: WriteOptions, is_first_part: bool = True
    ) -> None:
        self._stream = stream
        self._file_name = name
        self._options = options
        self._is_at_file_start = is_first_part

    def write(
        self,
        filled_frame: pl.DataFrame,
        source_batch: SourceBatch | None,
        row_indices: RowIndices = None,
    ) -> None:
        source = source_batch if isinstance(source_batch, CsvBatch) else None
        dialect = self._resolve_dialect(source)
        encoder = codecs.getincrementalencoder(dialect.encoding)()
        # An encoder emits the byte order mark on its first call, so this call is always needed.
        byte_order_mark = encoder.encode("")
        if self._is_at_file_start:
            self._is_at_file_start = False
            self._stream.write(byte_order_mark)
            header = self._format_header(filled_frame.columns, source, dialect)
            self._write_transcoded(header.encode(), encoder, dialect.encoding)

        text_frame = self._format_frame(filled_frame, source, row_indices)
        needs_quoting = True
        if source and (source.first_file.layout.quoted_column_indices or dialect.has_bare_quotes):
            text_frame = _apply_source_quoting(text_frame, filled_frame, source.first_file, dialect)
            needs_quoting = False
        for chunk in text_frame.iter_slices(max(1, _CELLS_PER_CHUNK // max(1, text_frame.width))):
            buffer = BytesIO()
            chunk.write_csv(
                buffer,
                include_header=False,
                separator=dialect.separator,
                line_terminator=dialect.line_terminator,
                quote_style="necessary" if needs_quoting else "never",
            )
            self._write_transcoded(buffer.getvalue(), encoder, dialect.encoding)

    def _write_transcoded(
        self, utf8_content: bytes, encoder: codecs.IncrementalEncoder, encoding: str
    ) -> None:
        if codecs.lookup(encoding).name.startswith("utf-8"):
            self._stream.write(utf8_content)
            return
        try:
            self._stream.write(encoder.encode(utf8_content.decode(), True))
        except UnicodeEncodeError as error:
            raise DataError(
                f"{mark_data(repr(error.object[error.start : error.end]))} cannot be written to "
                f"{self._file_name} in {encoding}. Set output.encoding to utf-8."
            ) from None

    def _resolve_dialect(self, source: CsvBatch | None) -> CsvDialect:
        """Return the output dialect. Options override the extension, which overrides `source`."""
        source_dialect = source.first_file.dialect if source else CsvDialect()
        is_tsv_source = source and has_extension(source.first_file.byte_source.name, "tsv")
        if self._options.separator:
            separator = self._options.separator
        elif has_extension(self._file_name, "tsv"):
            separator = "\t"
        elif (is_tsv_source or source_dialect.is_aligned) and has_extension(self._file_name, "csv"):
            separator = ","
        else:
            separator = source_dialect.separator
        return CsvDialect(
            encoding=self._options.encoding or source_dialect.encoding,
            separator=separator,
            line_terminator=source_dialect.line_terminator.replace("\r\r", "\r"),
            has_bare_quotes=source_dialect.has_bare_quotes
            and separator == source_dialect.separator,
        )

    def _format_header(self, names: list[str], source: CsvBatch | None, dialect: CsvDialect) -> str:
        """Return the header and subheader lines, with the text and quoting of the source."""
        header = source.first_file.layout.header if source else None
        include_header = self._options.header
        if include_header is None:
            include_header = source is None or header is not None
        if not include_header:
            return ""
        if source is None or header is None:
            return _format_line(names, [False] * len(names), dialect)

        file = source.first_file
        index_by_name = {name: index for index, name in enumerate(file.column_names)}
        is_header_quoted = all(map(is_quoted, header.raw_fields))

        def format_record(record: CsvRecord, default_fields: list[str]) -> str:
            fields = list(default_fields)
            quote_flags = [is_header_quoted] * len(names)
            for output_index, name in enumerate(names):
                source_index = index_by_name.get(name)
                if source_index is not None and source_index < len(record.raw_fields):
                    fields[output_index] = record.unquoted_fields[source_index]
                    quote_flags[output_index] = is_quoted(record.raw_fields[source_index])
            return _format_line(fields, quote_flags, dialect)

        if file.has_configured_names:
            header_line = _format_line(names, [is_header_quoted] * len(names), dialect)
        else:
            header_line = format_record(header, names)
        return header_line + "".join(
            format_record(subheader, [""] * len(names)) for subheader in file.layout.subheaders
        )

    def _format_frame(
        self, filled_frame: pl.DataFrame, source: CsvBatch | None, row_indices: RowIndices
    ) -> pl.DataFrame:
        """Return the unquoted text of every cell."""
        if source is None:
            return pl.DataFrame(map_columns(self._format_with_defaults, filled_frame))
        source_frame = take_rows(source.frame, row_indices)
        source_text_frame = take_rows(source.text_frame, row_indices)
        source_names = set(source_frame.columns)

        def format_column(column: pl.Series) -> pl.Series:
            if column.name not in source_names:
                return self._format_with_defaults(column, source)
            return self._format_changed_cells(
                column, source_frame[column.name], source_text_frame[column.name], source
            )

        return pl.DataFrame(map_columns(format_column, filled_frame))

    def _format_changed_cells(
        self, values: pl.Series, source_values: pl.Series, source_text: pl.Series, source: CsvBatch
    ) -> pl.Series:
        """Return `source_text` with the cells rewritten where `values` differ from the source."""
        value_format = source.column_parsers[values.name].value_format
        decimal_separator = self._options.decimal
        if (
            isinstance(value_format, NumberFormat)
            and decimal_separator
            and decimal_separator != value_format.decimal_separator
        ):
            converted_text = source_text.str.replace_many({".": ",", ",": "."})
            source_text = source_text.zip_with(source_values.is_null(), converted_text)
            value_format = replace(value_format, decimal_separator=decimal_separator)
        changed_indices = find_changed_row_indices(source_values, values)
        if changed_indices.is_empty():
            return source_text
        changed_values = values.gather(changed_indices)
        # An all-null column gets the dtype of the imputed values, which `value_format` may reject.
        is_format_compatible = values.dtype == source_values.dtype or (
            values.dtype.is_numeric() and source_values.dtype.is_numeric()
        )
        if value_format and is_format_compatible:
            changed_text = value_format.format_values(changed_values)
        else:
            changed_text = self._format_with_defaults(changed_values, source)
        return source_text.clone().scatter(changed_indices, changed_text)

    def _format_with_defaults(self, column: pl.Series, source: CsvBatch | None = None) -> pl.Series:
        """Format values that have no source format: full precision, and ISO 8601 dates."""
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
            raise DataError(
                f"CSV cannot store column {column.name!r} of dtype {column.dtype}. Write Parquet."
            )
        if isinstance(column.dtype, pl.Datetime):
            # %.f writes fractional seconds only where they are not zero.
            zone_pattern = "%:z" if column.dtype.time_zone else ""
            return column.dt.to_string(f"%Y-%m-%d %H:%M:%S%.f{zone_pattern}")
        if column.dtype.is_temporal():
            return column.dt.to_string()
        text = column.cast(pl.String)
        if column.dtype.is_numeric() and self._resolve_decimal_separator(source) == ",":
            return text.str.replace(".", ",", literal=True)
        return text

    def _resolve_decimal_separator(self, source: CsvBatch | None) -> str:
        """Return the configured separator, or that of the source's first decimal column."""
        if self._options.decimal:
            return self._options.decimal
        for parser in source.column_parsers.values() if source else ():
            value_format = parser.value_format
            if isinstance(value_format, NumberFormat) and not value_format.has_integer_notation:
                return value_format.decimal_separator
        return "."


def _apply_source_quoting(
    text_frame: pl.DataFrame, filled_frame: pl.DataFrame, source_file: CsvFile, dialect: CsvDialect
) -> pl.DataFrame:
    """Quote the cells that require it, and the columns that `source_file` quotes."""
    layout = source_file.layout
    quoted_names = {
        name
        for index, name in enumerate(source_file.column_names)
        if index in layout.quoted_column_indices
    }
    fields = []
    for index, name in enumerate(text_frame.columns):
        force_quotes = pl.lit(name in quoted_names)
        if name in quoted_names and not layout.quotes_na_values:
            # R distinguishes the string "NA" from the missing value NA by the quotes.
            force_quotes = pl.lit(filled_frame[name].is_not_null())
        fields.append(_quote_field(pl.nth(index), force_quotes, dialect).alias(name))
    return text_frame.select(fields)


def _quote_field(field: pl.Expr, force_quotes: pl.Expr, dialect: CsvDialect) -> pl.Expr:
    needs_quotes = field.str.contains_any([dialect.separator, "\n", "\r"]) | (field == "")
    if dialect.has_bare_quotes:
        # Bare quotes are preserved, unless a reader would parse them as a quoted field.
        needs_escaping = field.str.contains('^ *"') & ~field.str.contains('^"[^"]+" *[^" ]')
    else:
        needs_escaping = field.str.contains('"', literal=True)
    quoted_field = pl.lit('"') + field.str.replace_all('"', '""', literal=True) + '"'
    return pl.when(force_quotes | needs_quotes | needs_escaping).then(quoted_field).otherwise(field)


def _format_line(fields: list[str], quote_flags: list[bool], dialect: CsvDialect) -> str:
    frame = pl.DataFrame(
        {"field": fields, "force_quotes": quote_flags},
        {"field": pl.String, "force_quotes": pl.Boolean},
    )
    force_quotes = pl.col("force_quotes")
    # An empty field becomes null, so that it is quoted only if forced.
    field = pl.when(force_quotes | pl.col("field").ne("")).then("field")
    quoted_fields = frame.select(_quote_field(field, force_quotes, dialect).fill_null(""))
    return dialect.separator.join(quoted_fields.to_series()) + dialect.line_terminator
