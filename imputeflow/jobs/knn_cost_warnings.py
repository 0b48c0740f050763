"""Warnings about the estimated memory use and duration of an exact nearest-neighbor search."""

from time import perf_counter

import numpy as np

from imputeflow.core.fitted_imputer import FittedImputer
from imputeflow.jobs.job_input import InputTable
from imputeflow.jobs.job_run import RunMetadata, measure_exclusive_time
from imputeflow.jobs.priority_sampling import uses_knn
from imputeflow.report.formatting import format_duration

SEARCH_WARNING_SECONDS = 60
MIN_ROWS_FOR_TIME_ESTIMATE = 100_000
MEMORY_WARNING_CELL_COUNT = 30_000_000
_BENCHMARK_ROW_COUNT = 2000
_WARM_UP_ROW_COUNT = 200
_BYTES_PER_CELL = 8
_COST_REDUCTION_HINT = (
    "Instead, cap the donors with `sample: 100000` where the model is fitted, or use "
    "`adaptive_knn` or `auto`."
)


def warn_if_donor_pool_is_large(table: InputTable, metadata: RunMetadata) -> None:
    """Warn about the memory use of a `knn` fit. Call this before the donor rows are read."""
    cell_count = table.sample_row_count * len(table.column_names)
    if cell_count > MEMORY_WARNING_CELL_COUNT and uses_knn(table.settings):
        gigabytes = cell_count * _BYTES_PER_CELL / 1e9
        metadata.notes.add_warning(
            f"knn holds {table.sample_row_count:,} donor rows in memory, in several copies of "
            f"up to {gigabytes:.1f} GB each, and its search will be slow. {_COST_REDUCTION_HINT}"
        )


def warn_if_knn_search_is_slow(
    table: InputTable, imputer: FittedImputer, metadata: RunMetadata
) -> None:
    """Warn if filling `table` is estimated to take longer than `SEARCH_WARNING_SECONDS`.

    The cost depends far more on the distribution of the data than on its size, so the estimate
    extrapolates from the time to impute up to `_BENCHMARK_ROW_COUNT` rows.
    """
    if table.row_count < MIN_ROWS_FOR_TIME_ESTIMATE or not uses_knn(table.settings):
        return
    with measure_exclusive_time("fill", metadata.timings):
        frame = next(table.iter_batches("Timing the search")).frame
        row_indices = np.linspace(0, frame.height - 1, min(frame.height, _BENCHMARK_ROW_COUNT))
        benchmark_rows = frame[row_indices.astype(int)]
        imputer = imputer.with_settings(frequency=None)
        # The first call builds the search index.
        imputer.transform(benchmark_rows.head(_WARM_UP_ROW_COUNT), validate=False)
        start_time = perf_counter()
        imputer.transform(benchmark_rows, validate=False)
        estimated_seconds = (perf_counter() - start_time) * table.row_count / benchmark_rows.height
    if estimated_seconds > SEARCH_WARNING_SECONDS:
        metadata.notes.add_warning(
            f"knn compares each gap with every donor, which on this machine will take up to about "
            f"{format_duration(estimated_seconds)} for {table.row_count:,} rows. "
            f"{_COST_REDUCTION_HINT}"
        )
