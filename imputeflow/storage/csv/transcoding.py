"""Transcode a byte stream to UTF-8 in chunks, since polars parses no other encoding."""

import codecs
from typing import BinaryIO

from imputeflow.config.file_options import detect_encoding
from imputeflow.errors import DataError
from imputeflow.storage.source_batch import ByteSource

DecoderState = tuple[bytes, int] | None
"""The result of `codecs.IncrementalDecoder.getstate`, or None at the start of a stream."""

_CHUNK_EXTENSION_STEP_BYTES = 1024
_MAX_CHUNK_EXTENSION_BYTES = 256 << 10
_ENCODING_HINT = "Pass --encoding (input.encoding), or save the file as UTF-8 CSV."


class Utf8Transcoder:
    """Reads a stream in `encoding` as UTF-8. A saved `decoder_state` resumes after a seek."""

    def __init__(
        self, stream: BinaryIO, file_name: str, encoding: str, decoder_state: DecoderState = None
    ) -> None:
        self._stream = stream
        self._file_name = file_name
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)()
        if decoder_state:
            self._decoder.setstate(decoder_state)
        self.consumed_bytes = 0
        self.is_exhausted = False

    @property
    def decoder_state(self) -> DecoderState:
        return self._decoder.getstate()

    def read_chunk(self, size_bytes: int) -> bytes:
        """Read about `size_bytes` bytes of the stream and return them as UTF-8."""
        chunk, self.is_exhausted = _read_raw_chunk(self._stream, size_bytes)
        self.consumed_bytes += len(chunk)
        try:
            return self._decoder.decode(chunk, self.is_exhausted).encode()
        except UnicodeError as error:
            raise DataError(
                f"{self._file_name} is not {self._encoding}: {error}. {_ENCODING_HINT}"
            ) from None


def detect_file_encoding(byte_source: ByteSource, head_bytes: int, block_bytes: int) -> str:
    """Return the encoding of the first chunk that is not ASCII, or "utf-8" if there is none.

    The first chunk has about `head_bytes` bytes and the others `block_bytes`. Only one is held
    in memory at a time.
    """
    with byte_source.open_stream() as stream:
        chunk, is_exhausted = _read_raw_chunk(stream, head_bytes)
        while chunk.isascii():
            if is_exhausted:
                return "utf-8"
            chunk, is_exhausted = _read_raw_chunk(stream, block_bytes)
    encoding = detect_encoding(chunk)
    if encoding is None:
        raise DataError(f"{byte_source.name} is not UTF-8, UTF-16 or cp1252 text. {_ENCODING_HINT}")
    return encoding


def _read_raw_chunk(stream: BinaryIO, size_bytes: int) -> tuple[bytes, bool]:
    """Return about `size_bytes` bytes, and whether the stream has ended.

    The chunk is extended until it ends in ASCII, because a truncated multibyte character would
    rule out the correct encoding.
    """
    chunk = _read_exactly(stream, size_bytes)
    requested_bytes = size_bytes
    max_bytes = size_bytes + _MAX_CHUNK_EXTENSION_BYTES
    while len(chunk) == requested_bytes < max_bytes and not chunk[-2:].isascii():
        chunk += _read_exactly(stream, _CHUNK_EXTENSION_STEP_BYTES)
        requested_bytes += _CHUNK_EXTENSION_STEP_BYTES
    return chunk, len(chunk) < requested_bytes


def _read_exactly(stream: BinaryIO, size_bytes: int) -> bytes:
    """Read `size_bytes` bytes, or fewer at the end of the stream, retrying after short reads."""
    chunks = []
    while size_bytes and (chunk := stream.read(size_bytes)):
        chunks.append(chunk)
        size_bytes -= len(chunk)
    return b"".join(chunks)
