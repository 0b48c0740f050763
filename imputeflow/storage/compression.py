"""Streaming compression (gzip, bz2, xz, zstd) and decompression (the same, and zip)."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, BinaryIO, cast

from imputeflow.config.file_options import Compression
from imputeflow.errors import DataError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

DECOMPRESSION_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_READ_BUFFER_BYTES = 2**20


def open_decompressed(file: BinaryIO, compression: Compression | None, name: str) -> BinaryIO:
    """Return a buffered stream of the decompressed content of `file`.

    Closing the stream closes `file`. `name` identifies the file in error messages.
    """
    if compression is None and isinstance(file, io.BufferedReader):
        return file
    try:
        decompressor = cast(io.BufferedIOBase, _open_decompressor(file, compression, name))
        return io.BufferedReader(_DecompressedStream(decompressor, file), _READ_BUFFER_BYTES)
    except BaseException:
        file.close()
        raise


@contextmanager
def open_compressed(file: BinaryIO, compression: Compression | None) -> Iterator[BinaryIO]:
    """Yield a stream that compresses into `file`.

    Concatenating the output of several such streams gives a valid compressed file.
    """
    with cast(BinaryIO, _open_compressor(file, compression)) as stream:
        yield stream


def get_single_zip_member(archive: zipfile.ZipFile, name: str) -> str:
    """Return the name of the only file in `archive`, ignoring directories and hidden files."""
    members = [
        member
        for member in archive.namelist()
        if not member.endswith("/") and not PurePosixPath(member).name.startswith(".")
    ]
    if len(members) != 1:
        raise DataError(
            f"{name} contains {len(members)} files, expected 1. Extract the archive, and set the "
            "input path to one file."
        )
    return members[0]


class _DecompressedStream(io.RawIOBase):
    """Adapts a decompressor or an Arrow stream to `io`, and closes the underlying file with it."""

    def __init__(self, decompressor: io.BufferedIOBase, file: BinaryIO) -> None:
        self._decompressor = decompressor
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        return self._decompressor.readinto(buffer)

    def seekable(self) -> bool:
        """Return whether the file is uncompressed, and thus read directly."""
        return self._decompressor is cast(object, self._file)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if not self.seekable():
            raise io.UnsupportedOperation("seek")
        return self._file.seek(offset, whence)

    def close(self) -> None:
        self._file.close()
        super().close()


def _open_decompressor(file: BinaryIO, compression: Compression | None, name: str) -> object:
    """Return a readable file object. The libraries' stream classes have no common base type."""
    match compression:
        case "gzip":
            return gzip.GzipFile(fileobj=file, mode="rb")
        case "bz2":
            return bz2.BZ2File(file)
        case "xz":
            return lzma.LZMAFile(file)
        case "zstd":
            import pyarrow as pa

            return pa.CompressedInputStream(file, "zstd")
        case "zip":
            archive = zipfile.ZipFile(file)
            try:
                return archive.open(get_single_zip_member(archive, name))
            except RuntimeError as error:
                raise DataError(
                    f"{name} is encrypted or uses an unsupported compression method. Extract it."
                ) from error
    return file


def _open_compressor(file: BinaryIO, compression: Compression | None) -> object:
    """Return a writable file object."""
    match compression:
        case "gzip":
            # Omit the file name and timestamp from the header, so that output is reproducible.
            return gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0)
        case "bz2":
            return bz2.BZ2File(file, "wb")
        case "xz":
            return lzma.LZMAFile(file, "wb", preset=1)
        case "zstd":
            import pyarrow as pa

            return pa.CompressedOutputStream(file, "zstd")
    return file
