"""Keep the copies of a schema that other tools store in its metadata consistent with it.

Those tools prefer their copy to the file's own schema, so a stale one hides added columns.
"""

import json
from contextlib import suppress

import pyarrow as pa

_SPARK_KEY = b"org.apache.spark.sql.parquet.row.metadata"
_SCHEMA_COPY_KEYS = (_SPARK_KEY, b"parquet.avro.schema", b"avro.schema", b"iceberg.schema")
_SPARK_TYPES = {
    pa.bool_(): "boolean",
    pa.int64(): "long",
    pa.float64(): "double",
    pa.string(): "string",
    pa.large_string(): "string",
    pa.date32(): "date",
}


def inherit_schema_metadata(schema: pa.Schema, source_schema: pa.Schema) -> pa.Schema:
    """Return `schema` with the metadata of `source_schema`, without stale copies of the schema."""
    metadata = dict(source_schema.metadata or {})
    if not set(source_schema.names) <= set(schema.names):
        metadata.pop(b"pandas", None)
    if not schema.equals(source_schema):
        copies = {key: metadata.pop(key) for key in _SCHEMA_COPY_KEYS if key in metadata}
        # Only Spark's copy tells an instant from a local time, so it is updated where possible.
        with suppress(KeyError, TypeError, ValueError):
            metadata[_SPARK_KEY] = _update_spark_schema(copies[_SPARK_KEY], schema, source_schema)
    return schema.with_metadata(metadata) if metadata else schema


def _update_spark_schema(text: bytes, schema: pa.Schema, source_schema: pa.Schema) -> bytes:
    """Return Spark's JSON for `schema`. Raise `KeyError` for a new type without a translation."""
    source_entries = {entry["name"]: entry for entry in json.loads(text)["fields"]}
    source_types = dict(zip(source_schema.names, source_schema.types, strict=True))
    entries = []
    for column in schema:
        if source_types.get(column.name) == column.type:
            entry = source_entries[column.name]
        else:
            entry = {"name": column.name, "type": _SPARK_TYPES[column.type], "metadata": {}}
        entries.append(entry | {"nullable": column.nullable})
    return json.dumps({"type": "struct", "fields": entries}).encode()
