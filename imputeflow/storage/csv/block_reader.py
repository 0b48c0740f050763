"""Open one CSV file and read it as blocks of complete records, in bounded memory."""

import codecs
import re
import zlib
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np
import polars as pl

from imputeflow.arrays import Ints
from imputeflow.config.file_options import ReadOptions
from imputeflow.errors import DataError, mark_data
from imputeflow.storage.csv.column_names import resolve_column_names
from imputeflow.storage.csv.dialect import (
    CsvDialect,
    detect_line_terminator,
    detect_separator,
    reject_unsplit_records,
)
from imputeflow.storage.csv.layout_detection import (
    TableLayout,
    detect_layout,
    sample_leading_records,
)
from imputeflow.storage.csv.tokenizer import CsvRecord, find_complete_records_end, normalize_quotes
from imputeflow.storage.csv.transcoding import DecoderState, Utf8Transcoder, detect_file_encoding
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.source_batch import ByteSource

BLOCK_BYTES = 8 << 20
HEAD_BYTES = 64 << 10
_MAX_RECORD_BYTES = 32 << 20
# Each column has a fixed overhead per block, so blocks grow with the table's width.
_COLUMNS_PER_BLOCK_MULTIPLE = 256
_MAX_BLOCK_MULTIPLE = 8
_MAX_BYTES_PER_CHARACTER = 4
_BINARY_CHECK_CHARACTERS = 1000
_ERROR_EXCERPT_BYTES = 60
# A tag alone is no evidence: price exports have headers such as <DATE>,<OPEN>.
_MARKUP_PATTERN = re.compile(r'(?is)\s*(<([!?]|html)|<\w.*</\w|[{\[\s]*\{\s*"[^"]*"\s*:)')
# Includes Ctrl-Z (0x1A), the end-of-file character of DOS programs.
_BLANK_CHARACTERS = " \t\r\x1a\N{NO-BREAK SPACE}"


class UnclosedQuoteError(DataError):
    """The text after the last block is not a complete record. The message is its first line."""


@dataclass(frozen=True)
class ReadCheckpoint:
    """The state needed to resume reading in the middle of a file."""

    byte_offset: int = 0
    decoder_state: DecoderState = None
    partial_record: bytes = b""


@dataclass(frozen=True)
class RawBlock:
    """Complete records in UTF-8 with standard quoting, and the checkpoint at their start."""

    checkpoint: ReadCheckpoint
    content: bytes

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.content)


@dataclass
class CsvFile:
    """A file whose dialect and layout have been detected. It holds no open stream."""

    byte_source: ByteSource
    layout: TableLayout
    column_names: list[str]
    dialect: CsvDialect
    """`dialect.has_bare_quotes` is final only after the whole file has been read."""
    encoding: str
    """The codec for reading. It may be utf-8 where `dialect.encoding` is utf-8-sig."""
    preamble_bytes: int
    """The UTF-8 length of everything before the first data record."""
    is_seekable: bool
    has_configured_names: bool
    """Whether `column_names` come from the `names` option rather than the header."""

    def iter_blocks(self, checkpoint: ReadCheckpoint) -> Generator[RawBlock, None, None]:
        """Yield the blocks of data records from `checkpoint` to the end of the file."""
        block_multiple = 1 + self.layout.column_count // _COLUMNS_PER_BLOCK_MULTIPLE
        block_bytes = BLOCK_BYTES * min(block_multiple, _MAX_BLOCK_MULTIPLE)
        start_offset = checkpoint.byte_offset
        with self.byte_source.open_stream() as stream:
            if start_offset:
                stream.seek(start_offset)
            transcoder = Utf8Transcoder(
                stream, self.byte_source.name, self.encoding, checkpoint.decoder_state
            )
            while not transcoder.is_exhausted:
                skip_bytes = 0 if checkpoint.byte_offset else self.preamble_bytes
                content = checkpoint.partial_record + transcoder.read_chunk(
                    block_bytes + _MAX_BYTES_PER_CHARACTER * skip_bytes
                )
                content = self.dialect.normalize_content(content)[skip_bytes:]
                if transcoder.is_exhausted and content and not content.endswith(b"\n"):
                    content += b"\n"
                content, remainder = self._split_complete_records(content)
                yield RawBlock(checkpoint, content)
                if len(remainder) > (0 if transcoder.is_exhausted else _MAX_RECORD_BYTES):
                    excerpt = remainder[:_ERROR_EXCERPT_BYTES].decode(errors="ignore")
                    raise UnclosedQuoteError(excerpt.splitlines()[0])
                checkpoint = ReadCheckpoint(
                    start_offset + transcoder.consumed_bytes, transcoder.decoder_state, remainder
                )

    def parse_block(self, block: RawBlock) -> tuple[pl.DataFrame, Ints]:
        """Return the non-blank records as string columns, and their indices in `block`.

        Empty cells are null. With `layout.keeps_blank_rows`, every record is returned.
        """
        column_count = len(self.column_names)
        # A dummy first line prevents polars from detecting a compression signature in the data.
        dummy_line = (self.dialect.separator * (column_count - 1) + "\n").encode()
        text_frame = pl.read_csv(
            dummy_line + block.content,
            has_header=False,
            separator=self.dialect.separator,
            schema={str(index): pl.String for index in range(column_count)},
            missing_columns="insert",
            truncate_ragged_lines=True,
        )[1:]
        text_frame.columns = self.column_names
        blank_indices = _match_blank_cells(text_frame.to_series()).arg_true()
        for column in text_frame.iter_columns():
            if blank_indices.is_empty() or self.layout.keeps_blank_rows:
                return text_frame, np.arange(len(text_frame))
            blank_indices = blank_indices.filter(_match_blank_cells(column.gather(blank_indices)))
        record_indices = np.delete(np.arange(len(text_frame)), blank_indices.to_numpy())
        return text_frame[record_indices], record_indices

    def _split_complete_records(self, content: bytes) -> tuple[bytes, bytes]:
        """Return the complete records with standard quoting, and the remainder."""
        separator = self.dialect.separator
        end = find_complete_records_end(content, separator)
        # A line feed in the remainder means nonstandard quoting or an unfinished quoted field.
        if b"\n" in content[end:]:
            normalized, has_bare_quotes = normalize_quotes(content[end:], separator)
            if has_bare_quotes:
                self.dialect = replace(self.dialect, has_bare_quotes=True)
            content = content[:end] + normalized
            end += find_complete_records_end(normalized, separator)
        return content[:end], content[end:]


def open_csv_file(
    byte_source: ByteSource, options: ReadOptions, diagnostics: ReaderDiagnostics
) -> CsvFile | None:
    """Detect a file's encoding, dialect and layout. Return None if the file is blank."""
    encoding = options.encoding or detect_file_encoding(byte_source, HEAD_BYTES, BLOCK_BYTES)
    with byte_source.open_stream() as stream:
        text, dialect, records = _read_head(stream, byte_source, encoding, options)
        is_seekable = stream.seekable()
    if not records:
        return None
    if not options.separator and len(records) > 1:
        reject_unsplit_records(records, dialect.separator, byte_source.name)
    byte_order_mark = "\ufeff" if text.startswith("\ufeff") else ""
    text = text.removeprefix(byte_order_mark)
    layout = detect_layout(records, text, dialect.separator, options, diagnostics)
    dialect_encoding = codecs.lookup(encoding).name
    if byte_order_mark and dialect_encoding == "utf-8":
        dialect_encoding = "utf-8-sig"
    return CsvFile(
        byte_source=byte_source,
        layout=layout,
        column_names=resolve_column_names(layout, options, byte_source.name, diagnostics),
        dialect=replace(dialect, encoding=dialect_encoding),
        encoding=encoding,
        preamble_bytes=len((byte_order_mark + text[: layout.data_offset]).encode()),
        is_seekable=is_seekable,
        has_configured_names=options.names is not None,
    )


def _read_head(
    stream: BinaryIO, byte_source: ByteSource, encoding: str, options: ReadOptions
) -> tuple[str, CsvDialect, list[CsvRecord]]:
    """Return the normalized text, dialect and records of a head that is long enough to sample."""
    transcoder = Utf8Transcoder(stream, byte_source.name, encoding)
    content = b""
    while True:
        content += transcoder.read_chunk(HEAD_BYTES + 3 * len(content))
        dialect = CsvDialect(line_terminator=detect_line_terminator(content))
        text = dialect.normalize_content(content).decode("utf-8-sig")
        _reject_other_formats(text, byte_source.name)
        lines = text.replace("\r", "").split("\n")[options.skip_lines or 0 :]
        complete_lines = lines if transcoder.is_exhausted else lines[:-1]
        separator, is_aligned = detect_separator(
            complete_lines or lines, byte_source.name, options.separator
        )
        dialect = replace(dialect, separator=separator, is_aligned=is_aligned)
        text = dialect.normalize_content(content).decode()
        records, is_sample_full = sample_leading_records(
            text.removeprefix("\ufeff"), separator, options, byte_source
        )
        if is_sample_full or transcoder.is_exhausted or len(content) > _MAX_RECORD_BYTES:
            return text, dialect, records


def _reject_other_formats(text: str, file_name: str) -> None:
    sample = text[:_BINARY_CHECK_CHARACTERS]
    if sample.count("\0") > len(sample) / 4:
        raise DataError(
            f"{file_name} is not plain text. If it is UTF-16 without a byte order mark, pass "
            "--encoding utf-16-le (input.encoding). If it is not CSV, correct its extension."
        )
    if _MARKUP_PATTERN.match(sample):
        raise DataError(
            f"{file_name} holds HTML, XML or JSON, and not CSV: it starts with "
            f"{mark_data(repr(sample.strip()[:_ERROR_EXCERPT_BYTES]))}. Check the step that wrote "
            "it."
        )


def _match_blank_cells(column: pl.Series) -> pl.Series:
    return column.str.strip_chars(_BLANK_CHARACTERS).eq("").fill_null(True)
