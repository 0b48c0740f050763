"""Explains imputed values: fits the job's model, and imputes only the selected rows.

The field names of the result dataclasses are the keys of `imputeflow explain --json`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np
import polars as pl

from imputeflow.arrays import Ints
from imputeflow.core.boundary_rows import select_boundary_rows
from imputeflow.core.fitted_imputer import FittedImputer
from imputeflow.core.model_bundle import ModelBundle
from imputeflow.jobs.commands.row_selection import RowSelector, find_selected_rows
from imputeflow.jobs.fit_stage import fit_or_reuse_model, read_training_sample
from imputeflow.jobs.job_input import JobInput, open_input_for_inspection
from imputeflow.jobs.job_run import JobRun
from imputeflow.jobs.time_ordering import ContextRows, compute_group_hashes
from imputeflow.jobs.validate_stage import scan_input
from imputeflow.preprocessing.auxiliary_columns import read_frame_times


@dataclass(frozen=True)
class ExplainedDonor:
    """A training row that contributed to an imputed value.

    `key` is empty and `value` is None for a saved model, whose training table is unavailable.
    """

    row: int
    distance: float
    key: dict[str, object] = field(default_factory=dict)
    value: object = None


@dataclass(frozen=True)
class ExplainedCell:
    """A missing cell. The fields are columns of the cell log, with the donors resolved."""

    column: str
    value: str | None
    method: str | None
    fallback: str | None
    clipped: bool
    reason: str | None
    constraint: str | None
    out_of_support: bool
    why: str | None
    lower: object
    upper: object
    probability: float | None
    donors: list[ExplainedDonor]


@dataclass(frozen=True)
class ExplainedRow:
    """One selected row, restricted to the requested columns."""

    row: int
    key: dict[str, object]
    dropped: bool
    """Whether the `drop` setting excludes the row from imputation."""
    gaps: list[ExplainedCell]
    """The missing cells."""
    observed: dict[str, object]
    """The non-missing values by column."""


@dataclass(frozen=True)
class JobExplanation:
    """The result of `explain_rows`."""

    interval: float | None
    """Coverage of the prediction intervals; None if there are none."""
    model: str | None
    """Path of the saved model, if the job loads one."""
    rows: list[ExplainedRow]


def explain_rows(run: JobRun, selector: RowSelector, interval: float | None) -> JobExplanation:
    """Impute the rows that `selector` matches, and return the provenance of each imputed value.

    `interval` is the coverage of the prediction intervals. It is ignored if scoring is disabled.
    """
    with open_input_for_inspection(run) as job_input:
        selector.validate_selection(job_input)
        scan = scan_input(job_input)
        model = fit_or_reuse_model(job_input, scan).model
        imputer = model.imputer
        if not imputer.settings.scoring.enabled:
            interval = None
        frame, row_numbers = find_selected_rows(job_input, selector, imputer.plan.targets)
        if job_input.loaded_model:
            donor_lookup = _DonorLookup(imputer.settings.key)
        else:
            training_frame, training_row_numbers, _ = read_training_sample(job_input, scan)
            donor_lookup = _DonorLookup(imputer.settings.key, training_frame, training_row_numbers)
        explainer = _RowExplainer(model, donor_lookup, selector.columns, interval)
        contexts = _collect_context_rows(job_input, imputer, frame, row_numbers)
        rows = [
            explainer.explain_row(frame[index], int(row_numbers[index]), context)
            for index, context in enumerate(contexts)
        ]
    model_path = run.model_load_file.display_name if run.model_load_file else None
    return JobExplanation(interval, model_path, rows)


@dataclass(frozen=True)
class _DonorLookup:
    """Resolves a donor's row number to its key and value in the training rows, if available."""

    key_columns: Sequence[str]
    training_frame: pl.DataFrame | None = None
    row_numbers: Ints | int = 0
    """The sorted row numbers of a sample, or 0 if `training_frame` is the whole input."""

    def get_donor(self, column_name: str, row_number: int, distance: float) -> ExplainedDonor:
        if self.training_frame is None:
            return ExplainedDonor(row_number, distance)
        index = row_number
        if isinstance(self.row_numbers, np.ndarray):
            index = int(np.searchsorted(self.row_numbers, row_number))
        values = self.training_frame.row(index, named=True)
        key = {name: values[name] for name in self.key_columns}
        return ExplainedDonor(row_number, distance, key, values[column_name])


@dataclass(frozen=True)
class _RowExplainer:
    """Imputes one row at a time and converts its cell log to an `ExplainedRow`."""

    model: ModelBundle
    donor_lookup: _DonorLookup
    column_names: Sequence[str]
    """The columns to explain; empty means all."""
    interval: float | None

    def explain_row(self, row: pl.DataFrame, row_number: int, context: ContextRows) -> ExplainedRow:
        imputer = self.model.imputer
        # The schema still constrains the imputed values. Validation is disabled so that a value
        # that violates the schema can be explained.
        batch = imputer.encode_frame(row, row_number, validate=False)
        intervals = self.model.prepare_intervals(self.interval, batch.incomplete_targets)
        result = imputer.transform_batch(
            batch,
            *context,
            intervals=intervals,
            support=self.model.support,
            explain=True,
            validate=False,
        )
        cell_log = cast(pl.DataFrame, result.build_cell_log())
        log_entries = {entry["column"]: entry for entry in cell_log.iter_rows(named=True)}

        values = row.row(0, named=True)
        missing_cells = []
        observed_values = {}
        for name in self.column_names or row.columns:
            if name in log_entries:
                missing_cells.append(self._convert_log_entry(log_entries[name]))
            elif values[name] is not None:
                observed_values[name] = values[name]
        return ExplainedRow(
            row=row_number,
            key={name: values[name] for name in imputer.settings.key},
            dropped=result.frame.is_empty(),
            gaps=missing_cells,
            observed=observed_values,
        )

    def _convert_log_entry(self, entry: Mapping[str, Any]) -> ExplainedCell:
        """Convert a row of the cell log, whose optional columns depend on method and settings."""
        neighbors = zip(entry.get("donors") or (), entry.get("distances") or (), strict=True)
        return ExplainedCell(
            column=entry["column"],
            value=entry["value"],
            method=entry["method"],
            fallback=entry["fallback"],
            clipped=entry["clipped"],
            reason=entry["reason"],
            constraint=entry["constraint"],
            out_of_support=entry["out_of_support"],
            why=entry.get("why"),
            lower=entry.get("lower"),
            upper=entry.get("upper"),
            probability=entry.get("probability"),
            donors=[
                self.donor_lookup.get_donor(entry["column"], row_number, distance)
                for row_number, distance in neighbors
            ],
        )


def _collect_context_rows(
    job_input: JobInput, imputer: FittedImputer, frame: pl.DataFrame, row_numbers: Ints
) -> list[ContextRows]:
    """For each row of `frame`, collect the earlier and later rows that its time features need."""
    contexts = [ContextRows()] * frame.height
    if not imputer.settings.order_by or frame.is_empty():
        return contexts
    group_by = imputer.settings.group_by
    read_times = partial(
        read_frame_times,
        settings=imputer.settings,
        time_categories=imputer.plan.auxiliary.time_categories,
    )
    sort_keys = list(
        zip(compute_group_hashes(frame, group_by), read_times(frame), row_numbers, strict=True)
    )
    for batch in job_input.iter_batches("Finding neighboring rows"):
        group_hashes = compute_group_hashes(batch.frame, group_by)
        times = read_times(batch.frame)
        for index, (group_hash, timestamp, row_number) in enumerate(sort_keys):
            is_same_group = group_hashes == group_hash
            # Equal timestamps are ordered by row number.
            is_tied = times == timestamp
            is_earlier = (times < timestamp) | (is_tied & (batch.row_numbers < row_number))
            is_later = (times > timestamp) | (is_tied & (batch.row_numbers > row_number))
            before, after = contexts[index]
            contexts[index] = ContextRows(
                _extend_context(imputer, before, batch.frame.filter(is_earlier & is_same_group)),
                _extend_context(imputer, after, batch.frame.filter(is_later & is_same_group)),
            )
    return contexts


def _extend_context(
    imputer: FittedImputer, context: pl.DataFrame | None, new_rows: pl.DataFrame
) -> pl.DataFrame | None:
    """Add `new_rows` to `context`, keeping only the boundary rows so that memory stays bounded."""
    if new_rows.is_empty():
        return context
    combined = new_rows if context is None else pl.concat([context, new_rows])
    return select_boundary_rows(imputer, combined)
