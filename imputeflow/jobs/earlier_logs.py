"""Carries the `cells` and `dropped` files of a job that fills in place over to its next run.

The input no longer shows what earlier runs filled or dropped, so these logs are the only record.
Logs in database tables are appended to instead.
"""

from contextlib import suppress

import polars as pl

from imputeflow.config.file_options import WriteOptions
from imputeflow.config.locations import STDIO_PATH, InputConfig
from imputeflow.errors import DataError, NoInputError
from imputeflow.jobs.job_run import JobRun
from imputeflow.storage.commit.transaction import Sink
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.file_writers import resolve_output_format
from imputeflow.storage.source_batch import ColumnHints
from imputeflow.storage.sources.source import open_source

_BATCH_SIZE = 200_000


def copy_earlier_log(run: JobRun, key: str, schema: pl.Schema, sink: Sink) -> None:
    """Copy the published log with the config key `key` to `sink`, whose new rows have `schema`."""
    log = run.output_tables[key]
    if not run.get_write_context(key).is_in_place or log.path in (None, STDIO_PATH):
        return
    options = log.model_dump(include={"path", "conn_id", "format", *WriteOptions.model_fields})
    location = InputConfig(**options, names=schema.names() if log.header is False else None)
    text_hints = ColumnHints(logical_type="text", is_passthrough=True)
    hints = {name: text_hints for name, dtype in schema.items() if dtype == pl.String}
    is_typed = resolve_output_format(log) not in ("csv", "excel")
    with (
        suppress(NoInputError),
        open_source(location, lambda _: hints, ReaderDiagnostics(), run.connections) as source,
    ):
        if unknown_names := [name for name in source.schema if name not in schema]:
            raise DataError(
                f"{log.display_name} has the column {unknown_names[0]!r}, which this run does not "
                f"write to `{key}`, so its rows cannot be kept. Move it, or choose another path."
            )
        for batch in source.iter_batches(_BATCH_SIZE):
            # An earlier run may have logged fewer columns.
            frame = batch.frame.select(
                name
                if name in source.schema
                else pl.lit(None, dtype if is_typed else pl.String).alias(name)
                for name, dtype in schema.items()
            )
            indices = None
            if key == "cells":
                # The cells that are still missing get a new entry from this run.
                indices = frame["method"].is_not_null().arg_true()
                frame = frame[indices]
            sink.write_batch(frame, batch, indices)
