"""Additive statistics of imputed batches, so that a report does not depend on the batching."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from imputeflow.arrays import Ints
from imputeflow.core.constraint_report import ViolationCounts
from imputeflow.evaluation.batch_sample import BatchSample
from imputeflow.evaluation.missingness_sample import MissingnessSample
from imputeflow.methods.cell_status import CellStatus
from imputeflow.preprocessing.input_frame import DroppedCellCounts
from imputeflow.preprocessing.interval_counts import IntervalCounts
from imputeflow.report.reference_profile import HistogramCounts


@dataclass(frozen=True)
class ColumnCounts:
    """Status counts of the missing cells of one column."""

    status_counts: Ints
    """The number of cells, indexed by `CellStatus`."""
    clipped_count: int
    out_of_support_count: int
    dropped_cell_counts: DroppedCellCounts

    @classmethod
    def from_dropped_counts(cls, dropped_cell_counts: DroppedCellCounts) -> Self:
        """Build the counts of a column that has no missing cells in the retained rows."""
        return cls(np.zeros(len(CellStatus), np.intp), 0, 0, dropped_cell_counts)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.status_counts + other.status_counts,
            self.clipped_count + other.clipped_count,
            self.out_of_support_count + other.out_of_support_count,
            DroppedCellCounts(
                self.dropped_cell_counts.missing + other.dropped_cell_counts.missing,
                self.dropped_cell_counts.not_applicable + other.dropped_cell_counts.not_applicable,
            ),
        )


@dataclass(frozen=True)
class BatchStatistics:
    """Row counts, status counts, histograms and a missingness sample of one or more batches."""

    row_count: int
    dropped_row_count: int
    columns: dict[str, ColumnCounts]
    """In the order of the frame's columns."""
    histogram_counts: HistogramCounts
    missingness: MissingnessSample
    interval_counts: IntervalCounts | None
    """None if the rows are not those of regular series."""
    violation_counts: ViolationCounts
    sample: BatchSample | None
    """None if the model was fitted on these batches, or is not scored."""

    def __add__(self, other: Self) -> Self:
        columns = dict(self.columns)
        for name, counts in other.columns.items():
            columns[name] = columns[name] + counts if name in columns else counts
        return type(self)(
            self.row_count + other.row_count,
            self.dropped_row_count + other.dropped_row_count,
            columns,
            self.histogram_counts + other.histogram_counts,
            self.missingness + other.missingness,
            self.interval_counts
            and other.interval_counts
            and self.interval_counts.merge(other.interval_counts),
            self.violation_counts + other.violation_counts,
            self.sample and other.sample and self.sample + other.sample,
        )
