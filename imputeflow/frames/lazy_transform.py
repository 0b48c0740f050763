"""Streaming imputation of a polars LazyFrame or of Arrow record batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import polars as pl

from imputeflow.arrays import Ints
from imputeflow.errors import DataError
from imputeflow.frames.polars_adapter import PLACEHOLDER_SERIES_NAME, translate_query_errors

if TYPE_CHECKING:
    import pyarrow as pa

BatchTransform = Callable[[pl.DataFrame, Ints | int], pl.DataFrame]
"""Imputes a batch. The second argument is its row numbers, or the number of its first row."""

_ROW_NUMBER_COLUMN = "__imputeflow_row"


def transform_lazy_frame(
    query: pl.LazyFrame,
    transform: BatchTransform,
    unvalidated_transform: Callable[[pl.DataFrame], pl.DataFrame],
    *,
    needs_all_rows: bool,
) -> pl.LazyFrame:
    """Append `transform` to `query` without executing it.

    Parameters
    ----------
    unvalidated_transform : callable
        Applied to one all-null row to infer the output schema.
    needs_all_rows : bool
        Pass all rows to `transform` at once instead of streaming batches.
    """
    output_schema = _infer_output_schema(query, unvalidated_transform)

    def transform_batch(batch: pl.DataFrame) -> pl.DataFrame:
        columns = batch.to_dict()
        row_numbers = columns.pop(_ROW_NUMBER_COLUMN).to_numpy()
        imputed = transform(pl.DataFrame(columns), row_numbers).to_dict()
        return pl.DataFrame(
            {
                name: imputed[name].alias(PLACEHOLDER_SERIES_NAME).cast(dtype)
                for name, dtype in output_schema.items()
            }
        )

    # A pushed-down filter would run before imputation, and a projection would drop predictors.
    return query.with_row_index(_ROW_NUMBER_COLUMN).map_batches(
        transform_batch,
        schema=output_schema,
        streamable=not needs_all_rows,
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
    )


def transform_record_batches(
    batches: Iterable["pa.RecordBatch"], transform: BatchTransform, *, needs_all_rows: bool
) -> Iterator["pa.RecordBatch"]:
    """Yield the imputed batches with their Arrow types preserved.

    If `needs_all_rows` is true, the batches are concatenated and imputed at once.
    """
    import pyarrow as pa

    tables: Iterable[pa.Table] = map(_to_arrow_table, batches)
    if needs_all_rows:
        all_tables = list(tables)
        tables = [pa.concat_tables(all_tables, promote_options="permissive")] if all_tables else []
    first_row_number = 0
    for table in tables:
        columns = map(pl.Series, table.columns)
        frame = pl.DataFrame(dict(zip(table.column_names, columns, strict=True)))
        imputed = transform(frame, first_row_number).to_arrow()
        input_fields = {field.name: field for field in table.schema if field.type != pa.null()}
        fields = [input_fields.get(field.name, field) for field in imputed.schema]
        # A row that `frequency` inserts may have a null in a non-nullable field.
        fields = [
            field.with_nullable(True) if column.null_count else field
            for field, column in zip(fields, imputed.columns, strict=True)
        ]
        yield from imputed.cast(pa.schema(fields, table.schema.metadata)).to_batches()
        first_row_number += len(table)


def _infer_output_schema(
    query: pl.LazyFrame, unvalidated_transform: Callable[[pl.DataFrame], pl.DataFrame]
) -> dict[str, pl.DataType]:
    with translate_query_errors():
        input_schema = query.collect_schema()
    null_row = {name: pl.Series([None], dtype=dtype) for name, dtype in input_schema.items()}
    # Input columns keep their dtype. Added and Null-typed columns get the imputed dtype.
    return {
        name: imputed_dtype if input_schema.get(name, pl.Null) == pl.Null else input_schema[name]
        for name, imputed_dtype in unvalidated_transform(pl.DataFrame(null_row)).schema.items()
    }


def _to_arrow_table(batch: object) -> "pa.Table":
    import pyarrow as pa

    if not isinstance(batch, pa.RecordBatch):
        raise DataError(
            f"Expected Arrow record batches, got {type(batch).__name__}. "
            "For a Table, pass table.to_batches()."
        )
    return pa.Table.from_batches([batch])
