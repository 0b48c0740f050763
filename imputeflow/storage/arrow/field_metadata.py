"""The source type and text format of a column, stored as Arrow field metadata.

Only a snapshot, the temporary Arrow copy of a JSON or SQL input, has this metadata.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import polars as pl
import pyarrow as pa

from imputeflow.storage.inference.date_formats import DateFormat

_METADATA_KEY = b"imputeflow"


@dataclass(frozen=True)
class QuotedNumberFormat:
    """The format of numbers that are stored as strings, such as `"1.50"` in JSON."""

    is_integer: bool

    def parse_text(self, text: pl.Series) -> pl.Series:
        return text.cast(pl.Int64 if self.is_integer else pl.Float64, strict=False)

    def format_values(self, values: pl.Series) -> pl.Series:
        return values.cast(pl.String)


StoredTextFormat = DateFormat | QuotedNumberFormat


@dataclass(frozen=True)
class FieldMetadata:
    """The metadata that a writer needs to restore a column's source representation."""

    sql_dialect: str | None = None
    sql_type: str | None = None
    """The column's type declaration in `sql_dialect`."""
    text_format: StoredTextFormat | None = None
    """Set if the column stores dates or numbers as text."""
    opaque: bool = False
    """Whether the text encodes values that cannot be imputed, such as JSON documents."""
    has_literals: bool = False
    """Whether the text stands for a mix of JSON strings, and of numbers and booleans."""
    na_values: Sequence[str] = ()
    """The texts in the source that the snapshot replaced with null."""

    @classmethod
    def from_field(cls, arrow_field: pa.Field) -> Self:
        values: dict[str, Any] = json.loads((arrow_field.metadata or {}).get(_METADATA_KEY, "{}"))
        if format_fields := values.get("text_format"):
            format_type = DateFormat if "pattern" in format_fields else QuotedNumberFormat
            values["text_format"] = format_type(**format_fields)
        return cls(**values)

    def attach_to_field(self, arrow_field: pa.Field) -> pa.Field:
        return arrow_field.with_metadata({_METADATA_KEY: json.dumps(asdict(self))})


def strip_field_metadata(schema: pa.Schema) -> pa.Schema:
    """Return `schema` without the `FieldMetadata` of its fields."""
    fields = (
        arrow_field.remove_metadata()
        if _METADATA_KEY in (arrow_field.metadata or {})
        else arrow_field
        for arrow_field in schema
    )
    return pa.schema(fields, schema.metadata)
