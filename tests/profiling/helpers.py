"""Runs the profiler without fitting a model."""

import polars as pl

from imputeflow.core.functional import build_settings
from imputeflow.preprocessing.input_frame import PreprocessedFrame
from imputeflow.preprocessing.training_frame import build_table_sample, encode_training_frame
from imputeflow.profiling.profiler import profile_table


def profile_columns(columns, **keywords):
    settings = build_settings(keywords)
    frame = pl.DataFrame(columns).fill_nan(None)
    batch = encode_training_frame(PreprocessedFrame.from_frame(frame, settings), settings)
    return profile_table(build_table_sample(batch, 0), batch.plan.specs_by_column)


def list_relations(columns, kind=None, **keywords):
    relations = profile_columns(columns, **keywords).constraints.relations
    return [relation.description for relation in relations if kind in (None, relation.kind)]
