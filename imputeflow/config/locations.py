"""Settings of the locations that a job reads and writes: files, object stores and databases."""

import os
import re
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    StrictStr,
    ValidationInfo,
    model_validator,
)

from imputeflow.config.base import (
    BASE_DIRECTORY_CONTEXT_KEY,
    ColumnName,
    FiniteNumber,
    ScalarValue,
    Settings,
    make_validation_error,
    wrap_union_error,
)
from imputeflow.config.file_options import FileFormat, ReadOptions, WriteOptions, infer_file_format
from imputeflow.config.secrets import ENV_VARIABLE_PATTERN, has_plaintext_secret, redact_secrets
from imputeflow.errors import ConfigError

STDIO_PATH = "-"
"""The path that means standard input or standard output."""
OBJECT_STORE_SCHEMES = ("s3", "s3a", "gs", "gcs", "az")

_SQLITE_URL_PREFIX = "sqlite:///"
# Matches the scheme and credentials, the query string, and the delimiters of ${NAME}.
_URL_NON_IDENTIFYING_PATTERN = re.compile(r"^.*://(.*@)?|\?.*|[${}]")

# The options that each file format supports. The key "sql" applies to databases.
_READ_OPTIONS_BY_FORMAT = {
    "csv": ReadOptions.model_fields.keys() - {"sheet"},
    "excel": ReadOptions.model_fields.keys() - {"separator", "encoding", "pad_rows"},
    "jsonl": {"missing", "not_missing", "date_format"},
    "parquet": {"missing"},
    "arrow": {"missing"},
    "sql": {"missing", "not_missing", "date_format"},
}
_WRITE_OPTIONS_BY_FORMAT = {
    "csv": {"partition_by", "separator", "encoding", "decimal", "header"},
    "excel": {"partition_by", "header", "sheet"},
    "jsonl": {"partition_by"},
    "parquet": {"partition_by"},
    "arrow": {"partition_by"},
    "sql": set(),
}


def is_remote_path(path: str) -> bool:
    """Return whether `path` is a URI instead of a local path."""
    return "://" in path


def _resolve_path(path: str, base_directory: str | os.PathLike[str]) -> str:
    """Resolve a local path against `base_directory`, or validate an object store URI."""
    path = path.removeprefix("file://")
    if path == STDIO_PATH:
        return path
    if is_remote_path(path):
        _validate_object_store_uri(path)
        return path
    try:
        resolved_path = Path(base_directory, Path(path).expanduser()).as_posix()
    except RuntimeError:
        raise make_validation_error(
            f"cannot expand the home directory in {path}. Use an absolute path."
        ) from None
    # pathlib drops a trailing slash, which marks the path as a directory.
    trailing_slash = "/" if path.endswith(("/", os.sep)) else ""
    return resolved_path.removesuffix(trailing_slash) + trailing_slash


def _validate_object_store_uri(uri: str) -> None:
    scheme, _, bucket_and_key = uri.partition("://")
    if scheme not in OBJECT_STORE_SCHEMES:
        raise make_validation_error(
            f"a path may start with s3://, gs:// or az://, not {scheme[:20]}://. For a database, "
            "set `url` and `table`. Download any other file first."
        )
    bucket = bucket_and_key.partition("/")[0]
    query_string = uri.partition("?")[2]
    if not bucket or "@" in bucket or ":" in bucket or has_plaintext_secret(query_string):
        raise make_validation_error(
            f"expected {scheme}://bucket/key without credentials. Provide credentials through the "
            "environment or `conn_id`."
        )


def _get_base_directory(info: ValidationInfo) -> str | os.PathLike[str]:
    context: Mapping[str, Path] = info.context or {}
    return context.get(BASE_DIRECTORY_CONTEXT_KEY, "")


def _validate_path(value: object, info: ValidationInfo) -> str:
    path = os.fspath(value) if isinstance(value, str | Path) else ""
    if not path.strip() or "\0" in path:
        raise make_validation_error(f"expected a path, got {redact_secrets(repr(value))}.")
    return _resolve_path(path, _get_base_directory(info))


def _validate_database_url(value: object, info: ValidationInfo) -> str:
    """Validate a SQLAlchemy URL, and resolve the path of a SQLite database."""
    url = value if isinstance(value, str) else ""
    if has_plaintext_secret(url):
        raise make_validation_error(
            "the URL contains a plaintext password. Reference an environment variable, as in "
            "postgresql://ann:${PGPASSWORD}@host/shop, or use `conn_id`."
        )
    if "\0" in url or not (re.match(r"[\w+]+://", url) or ENV_VARIABLE_PATTERN.match(url)):
        raise make_validation_error(
            "expected a URL such as postgresql://host/shop or sqlite:///shop.db."
        )
    if url.startswith(_SQLITE_URL_PREFIX):
        database_path = url.removeprefix(_SQLITE_URL_PREFIX)
        if database_path and not ENV_VARIABLE_PATTERN.match(database_path):
            return _SQLITE_URL_PREFIX + _resolve_path(database_path, _get_base_directory(info))
    return url


_PathOrUri = Annotated[StrictStr, BeforeValidator(_validate_path)]
_DatabaseUrl = Annotated[StrictStr, BeforeValidator(_validate_database_url)]
_NulFreeString = Annotated[StrictStr, Field(min_length=1, pattern=r"^[^\x00]*$")]


class Location(Settings):
    """Base class of locations. A string is shorthand for `path`."""

    path: _PathOrUri | None = None
    """A path relative to the config's directory, or an `s3://`, `gs://` or `az://` URI."""
    conn_id: _NulFreeString | None = None
    """The Airflow connection, or `AIRFLOW_CONN_<ID>` environment variable, with the credentials."""

    @model_validator(mode="before")
    @classmethod
    def _expand_path_shorthand(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str | Path) else value

    @property
    def display_name(self) -> str:
        """The name to use in messages and reports. It contains no credentials."""
        return self.path or ""

    @property
    def uri(self) -> str | None:
        """A canonical URI, equal in all jobs that use this location. None for a query or stream."""
        if self.path is None or self.path == STDIO_PATH:
            return None
        return self.path if is_remote_path(self.path) else f"file://{Path(self.path).absolute()}"

    def with_path(
        self, path: str | os.PathLike[str], base_directory: str | os.PathLike[str] = ""
    ) -> Self:
        """Return a copy with `path`: a local path resolved against `base_directory`, or a URI.

        Raises `ConfigError` for an invalid URI or `~user`. The model's validators do not run.
        """
        try:
            return self.model_copy(update={"path": _resolve_path(os.fspath(path), base_directory)})
        except ValueError as error:
            raise ConfigError(f"{redact_secrets(os.fspath(path))}: {error}") from None


class FileLocation(Location):
    """A file or directory, on the local file system or in an object store."""

    path: _PathOrUri
    """A path relative to the config's directory, or an `s3://`, `gs://` or `az://` URI."""

    def join_path(self, name: str) -> "FileLocation":
        """Return the location of `name` inside this directory."""
        return FileLocation(path=f"{self.path.rstrip('/')}/{name}", conn_id=self.conn_id)


class TableLocation(Location):
    """A table in a file or directory (`path`), or in a database (`url` or `conn_id`)."""

    format: FileFormat | None = None
    """File format. By default, it is inferred from the file extension."""
    url: _DatabaseUrl | None = None
    """SQLAlchemy database URL. `${NAME}` is replaced by that environment variable."""
    table: _NulFreeString | None = None
    """Database table, as `name` or `schema.name`."""
    params: dict[StrictStr, ScalarValue | None] = Field(default_factory=dict)
    """Values of the `:name` bind parameters in the SQL."""

    @property
    def display_name(self) -> str:
        if self.path is not None:
            return self.path
        database = redact_secrets(self.url) if self.url else f"connection {self.conn_id}"
        return f"table {self.table} in {database}" if self.table else f"the query on {database}"

    @property
    def uri(self) -> str | None:
        if self.table is None:
            return super().uri
        # Omit credentials and options, which can differ between readers and writers of a table.
        database = self.conn_id or _URL_NON_IDENTIFYING_PATTERN.sub("", self.url or "")
        return f"sql://{database}/{self.table}"

    def with_path(
        self, path: str | os.PathLike[str], base_directory: str | os.PathLike[str] = ""
    ) -> Self:
        if self.path is None:
            # Discard the database settings, which do not apply to a file.
            return type(self)(path=".").with_path(path, base_directory)
        return super().with_path(path, base_directory)

    def _validate_options(
        self, database_keys: tuple[str, ...], options_by_format: Mapping[str, Set[str]]
    ) -> None:
        """Check that the location is either a file or a database, and that its options apply.

        `database_keys` are the subclass's database-only keys.
        """
        all_options = set[str]().union(*options_by_format.values())
        if self.path is not None:
            invalid_keys = self._format_non_default_keys(("url", "table", "params", *database_keys))
            if invalid_keys:
                raise make_validation_error(
                    f"{invalid_keys} applies only to a database. Remove it, or remove `path`."
                )
            if file_format := self.format or infer_file_format(self.path):
                unsupported_options = sorted(all_options - options_by_format[file_format])
                self._reject_ineffective_keys(unsupported_options, f"on {file_format} files")
            return
        if (self.url is None) == (self.conn_id is None):
            raise make_validation_error(
                "set `path` for a file, or one of `url` and `conn_id` for a database."
            )
        file_options = ("format", *sorted(all_options - options_by_format["sql"]))
        if invalid_keys := self._format_non_default_keys(file_options):
            raise make_validation_error(
                f"{invalid_keys} applies only to a file, not to a database. Remove it."
            )


class InputConfig(ReadOptions, TableLocation):
    """The table to impute: a file, glob pattern, directory, `-` (stdin), SQL table or query."""

    query: _NulFreeString | None = None
    """SQL query that returns the rows. An alternative to `table`."""

    @property
    def display_name(self) -> str:
        return "standard input" if self.path == STDIO_PATH else super().display_name

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        self._validate_options(("query",), _READ_OPTIONS_BY_FORMAT)
        if self.path is None and (self.table is None) == (self.query is None):
            raise make_validation_error("set either `table` or `query`.")
        return self


class OutputConfig(WriteOptions, TableLocation):
    """Where to write rows: a file, directory (path ending in `/`), `-` (stdout) or SQL table."""

    partition_by: tuple[ColumnName, ...] = ()
    """Write a Hive-partitioned directory, with a `column=value` subdirectory for each value."""
    replace: Annotated[
        StrictBool | Annotated[tuple[ColumnName, ...], Field(min_length=1)],
        wrap_union_error("true, or a list of columns"),
    ] = False
    """Table rows to replace: all (true), or those that match a new row in these columns."""
    replace_where: _NulFreeString | None = None
    """Replace the table rows that satisfy this SQL condition. All new rows must satisfy it."""
    merge: tuple[ColumnName, ...] = ()
    """Update the table rows that match a new row in these key columns, and insert the others."""
    max_row_loss: Annotated[FiniteNumber, Field(ge=0, le=1)] | None = None
    """Largest fraction of the replaced rows that may have no successor. Defaults to 0.5 for
    `output`, and to 1 for `cells` and `dropped`."""
    reset_columns: tuple[ColumnName, ...] = ()
    """Table columns that the input lacks, and that a replacement may reset to their defaults."""
    overwrite_input: StrictBool = False
    """Allow the output to overwrite the input. In a database, only the fills are written."""

    @property
    def display_name(self) -> str:
        return "standard output" if self.path == STDIO_PATH else super().display_name

    @property
    def is_directory(self) -> bool:
        """Whether the output is a directory of files."""
        return self.path is not None and (self.path.endswith("/") or bool(self.partition_by))

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        database_keys = ("replace", "replace_where", "merge", "max_row_loss", "reset_columns")
        self._validate_options(database_keys, _WRITE_OPTIONS_BY_FORMAT)
        if self.path is None and self.table is None:
            raise make_validation_error("set the `table` to write.")
        if sum(map(bool, (self.replace, self.replace_where, self.merge))) > 1:
            raise make_validation_error("set only one of `replace`, `replace_where` and `merge`.")
        if not (self.replace or self.replace_where):
            keys = ("max_row_loss", "reset_columns")
            self._reject_ineffective_keys(keys, "without `replace` or `replace_where`")
        if self.partition_by and self.path == STDIO_PATH:
            raise make_validation_error(
                "`partition_by` writes a directory. Set `path` to a directory instead of `-`."
            )
        return self
