"""Reads, fills and publishes a table as a job does, with fixed values in place of a model."""

import polars as pl

from imputeflow.config.locations import InputConfig, OutputConfig
from imputeflow.storage.commit.transaction import OutputTransaction
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.source_batch import ColumnHints
from imputeflow.storage.sources.source import open_source


def open_table(location, hints=None, diagnostics=None, **options):
    def get_hints(names):
        return {name: (hints or {}).get(name, ColumnHints()) for name in names}

    diagnostics = ReaderDiagnostics() if diagnostics is None else diagnostics
    return open_source(InputConfig(**_to_settings(location)), get_hints, diagnostics, **options)


def read_table(location, **options):
    with open_table(location, **options) as source:
        return source.read_all().frame


def write_table(frame, location, connections=None):
    """Write `frame`, and return the `RowCounts` if `location` is a database table."""
    with OutputTransaction(connections=connections) as transaction:
        with transaction.stage_table(OutputConfig(**_to_settings(location))) as sink:
            sink.write_batch(frame)
        with transaction.load_tables([sink.staged_output]) as loaded_tables:
            transaction.commit([sink.staged_output], loaded_tables=loaded_tables)
    return next(iter(loaded_tables.row_counts.values()), None)


def copy_table(input_location, output_location, fills=None, batch_size=2, stage_partitions=False):
    """Copy a table in batches, with the nulls of each column in `fills` replaced."""
    output = OutputConfig(**_to_settings(output_location))
    staged_outputs = []
    with open_table(input_location) as source, OutputTransaction() as transaction:
        transaction.validate_target(output)
        partitions = source.plan_partitions(1) if stage_partitions else [None]
        for part_index, partition in enumerate(partitions):
            with transaction.stage_table(output, part_index) as sink:
                for batch in source.iter_batches(batch_size, partition):
                    sink.write_batch(_fill_nulls(batch.frame, fills or {}), batch)
            staged_outputs.append(sink.staged_output)
        transaction.commit(staged_outputs)


def _fill_nulls(frame, fills):
    return frame.with_columns(
        pl.col(name).fill_null(pl.lit(value, frame[name].dtype)) for name, value in fills.items()
    )


def _to_settings(location):
    return location if isinstance(location, dict) else {"path": location}
