"""Selects the overlap rows that make fills under `order_by` independent of batch boundaries."""

from dataclasses import replace

import numpy as np

from imputeflow.core.fitted_imputer import FittedImputer
from imputeflow.frames.adapter import Frame, FrameT
from imputeflow.preprocessing.input_frame import RowNumbers


def select_boundary_rows(
    imputer: FittedImputer, frame: FrameT, row_numbers: RowNumbers = 0
) -> FrameT:
    """Return the rows of `frame` that can be time neighbors of earlier or later rows."""
    batch = imputer.encode_frame(frame, row_numbers, validate=False)
    return batch.preprocessed.take_source_rows(batch.find_boundary_rows(include_first=True))


def select_history_rows(
    imputer: FittedImputer, frame: FrameT, row_numbers: RowNumbers = 0
) -> FrameT:
    """Return the rows of `frame` that can be time neighbors of later rows.

    For a group unseen during fit, only the last observation of each series is returned, because
    such groups may make up most of the table.
    """
    batch = imputer.encode_frame(frame, row_numbers, validate=False)
    rows = batch.find_boundary_rows(include_first=False)
    auxiliary = imputer.plan.auxiliary
    if auxiliary.columns.group is not None:
        is_seen_group = batch.values[rows, auxiliary.columns.group] < len(auxiliary.groups)
        last_rows = batch.find_boundary_rows(include_first=False, count=1)
        rows = np.union1d(rows[is_seen_group], last_rows)
    return batch.preprocessed.take_source_rows(rows)


def replace_history(imputer: FittedImputer, frame: Frame) -> FittedImputer:
    """Return a copy of `imputer` whose `history` is the encoded rows of `frame`.

    An imputer that was fitted on a sample needs this, as the sample lacks the table's last rows.
    """
    batch = imputer.encode_frame(frame, validate=False)
    auxiliary = imputer.plan.auxiliary.with_history(batch.unseen)
    plan = imputer.plan.model_copy(update={"auxiliary": auxiliary})
    return replace(imputer, plan=plan, history=batch.values)
