"""Plans and encodes a training frame, with the sentinels and conditions that `auto` infers.

Those two decide which cells are values and which are to be filled, so they belong to the plan. The
other constraints are inferred when the estimators are fitted.
"""

from typing import TYPE_CHECKING

from imputeflow.config.imputer_config import Column, FillSettings
from imputeflow.frames.adapter import FrameT
from imputeflow.frames.sentinel_detection import find_evident_sentinels
from imputeflow.meta_estimators.time_index import TimeIndex
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.preprocessing.input_frame import PreprocessedFrame
from imputeflow.preprocessing.plan import build_plan
from imputeflow.profiling.structural_missingness import infer_applicabilities
from imputeflow.profiling.table_sample import TableSample

if TYPE_CHECKING:
    from imputeflow.validation import SchemaValidator


def encode_training_frame(
    preprocessed: PreprocessedFrame[FrameT],
    settings: FillSettings,
    validator: "SchemaValidator | None" = None,
    *,
    requires_complete: bool = False,
) -> EncodedBatch[FrameT]:
    """Return the encoded frame, whose `plan` is the fit's. See `fit_imputer` for the parameters."""
    plan = build_plan(preprocessed, settings, validator, requires_complete=requires_complete)
    batch, spec = EncodedBatch(preprocessed, plan, settings), plan.constraint_spec
    if not spec.inferred_targets:
        return batch

    numeric_columns = {
        column: batch.values[:, column]
        for column in spec.input_columns
        if plan.codecs[column].kind in ("number", "integer")
        and settings.columns.get(plan.codecs[column].name, Column()).missing is None
        and column not in (*spec.time_keys, *spec.group_keys)
        and (column in spec.inferred_targets or column not in plan.specs_by_column)
    }
    if sentinels := find_evident_sentinels(numeric_columns):
        plan = plan.replace_fields(sentinels=sentinels)
        batch = EncodedBatch(preprocessed, plan, settings)

    sample = build_table_sample(batch, settings.seed)
    if conditions := list(infer_applicabilities(sample, batch.missing_mask)):
        plan = build_plan(
            preprocessed, settings, validator, conditions, requires_complete=requires_complete
        )
        batch = EncodedBatch(preprocessed, plan.replace_fields(sentinels=sentinels), settings)
    return batch


def build_table_sample(batch: EncodedBatch[FrameT], seed: int) -> TableSample:
    """Return the profiler's view of an encoded frame."""
    plan, auxiliary = batch.plan, batch.plan.auxiliary.columns
    time_order = None if auxiliary.time is None else TimeIndex(batch.values, auxiliary).order
    return TableSample(
        batch.values, plan.all_codecs, plan.constraint_spec, seed, auxiliary.group, time_order
    )
