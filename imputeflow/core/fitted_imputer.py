"""`fit_imputer` fits on a frame, and `FittedImputer` transforms frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Generic, Self, cast

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.config.imputer_config import FillSettings
from imputeflow.core.batch_result import BatchResult, PredictionIntervals
from imputeflow.core.fitted_support import FittedSupport
from imputeflow.core.output_validation import validate_filled_frame
from imputeflow.core.postprocessing import postprocess_predictions, write_fills
from imputeflow.errors import DataError
from imputeflow.evaluation.training_data import TrainingData
from imputeflow.frames.adapter import Frame, FrameT, is_lazy_frame
from imputeflow.meta_estimators.expanding_window import Estimator, ExpandingWindowEstimator
from imputeflow.meta_estimators.prediction import PredictionRequest, merge_predictions
from imputeflow.meta_estimators.table_estimator import TableEstimator
from imputeflow.preprocessing.absent_rows import insert_absent_rows
from imputeflow.preprocessing.auxiliary_columns import UnseenCategories
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.preprocessing.input_frame import PreprocessedFrame, RowNumbers
from imputeflow.preprocessing.plan import ImputationPlan, get_indicator_names
from imputeflow.preprocessing.time_zones import FittedSettings, find_time_zones
from imputeflow.preprocessing.training_frame import encode_training_frame

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

    from imputeflow.validation import SchemaValidator


@dataclass(frozen=True)
class FittedImputer:
    """The immutable state required to impute a frame. It excludes the training table."""

    settings: FittedSettings
    validator: "SchemaValidator | None"
    plan: ImputationPlan
    estimator: Estimator
    history: Floats
    """Under `order_by`, the last encoded training rows, which precede those of a later batch."""
    date_formats: dict[str, str] = field(default_factory=dict)
    """The date formats of the training file, which may be ambiguous in a small batch."""

    @cached_property
    def indicator_names(self) -> dict[str, str]:
        """The name of each indicator column, by the name of the column that it flags."""
        return get_indicator_names([column.name for column in self.plan.columns], self.settings)

    def transform(
        self, frame: FrameT, row_numbers: RowNumbers = 0, *, validate: bool = True
    ) -> FrameT:
        """Return an imputed copy of `frame`. A LazyFrame is imputed when it is collected."""
        if not is_lazy_frame(frame):
            expanded = insert_absent_rows(frame, self.settings)
            row_numbers = 0 if expanded.source else row_numbers
            batch = self.encode_frame(expanded.frame, row_numbers, validate=validate)
            result = self.transform_batch(batch, validate=validate)
            return expanded.restore_dtypes(
                (result.warn_about_unfilled() if validate else result).frame
            )
        from imputeflow.frames.lazy_transform import transform_lazy_frame

        # The output schema is inferred from one all-null row, so skip `drop` and validation.
        transform_unchecked = partial(self.with_settings(drop=None).transform, validate=False)
        transform = partial(self.transform, validate=validate)
        query = cast("pl.LazyFrame", frame)
        return cast(
            FrameT,
            transform_lazy_frame(
                query, transform, transform_unchecked, needs_all_rows=self._needs_all_rows
            ),
        )

    def transform_record_batches(
        self, batches: Iterable["pa.RecordBatch"]
    ) -> Iterator["pa.RecordBatch"]:
        """Impute Arrow record batches lazily."""
        from imputeflow.frames.lazy_transform import transform_record_batches

        return transform_record_batches(
            batches, self.transform, needs_all_rows=self._needs_all_rows
        )

    def encode_frame(
        self,
        frame: FrameT,
        row_numbers: RowNumbers = 0,
        *,
        validate: bool = True,
        unseen: UnseenCategories | None = None,
    ) -> EncodedBatch[FrameT]:
        """Preprocess `frame`, validate it against the schema if `validate`, and encode it."""
        preprocessed = PreprocessedFrame.from_frame(frame, self.settings, row_numbers)
        if validate and self.validator:
            self.validator.validate_input(
                preprocessed.adapter.native_frame,
                list(self.indicator_names.values()),
                preprocessed.row_numbers,
            )
        return EncodedBatch(preprocessed, self.plan, self.settings, unseen)

    def transform_batch(
        self,
        batch: EncodedBatch[FrameT],
        rows_before: FrameT | None = None,
        rows_after: FrameT | None = None,
        *,
        intervals: PredictionIntervals | None = None,
        support: FittedSupport | None = None,
        explain: bool = False,
        validate: bool = True,
    ) -> BatchResult[FrameT]:
        """Predict the missing cells of a batch, apply the constraints, and write the fills.

        Parameters
        ----------
        batch : EncodedBatch
            From `encode_frame` or `fit_imputer`.
        rows_before, rows_after : frame, optional
            Under `order_by`, rows of adjacent batches. They are read, but not imputed.
        intervals : PredictionIntervals, optional
            Adds intervals and probabilities to the cell log.
        support : FittedSupport, optional
            Marks the fills that are out of support, in the cell log and the statistics.
        explain : bool
            Adds donors and rules to the cell log.
        validate : bool
            Whether to validate the imputed frame against the schema.
        """
        before, after = (
            []
            if rows is None
            else [self.encode_frame(rows, validate=False, unseen=batch.unseen).values]
            for rows in (rows_before, rows_after)
        )
        request = PredictionRequest(
            batch.values,
            self.plan.all_codecs,
            {t: np.flatnonzero(batch.impute_mask[:, t]) for t in batch.incomplete_targets},
            self.settings.threads,
            batch.build_time_context(self.history, before, after),
            with_confidence=intervals is not None,
            with_explanations=explain,
        )
        predictions = merge_predictions(request, self.estimator.predict(request))
        results = postprocess_predictions(batch, predictions, self.settings)
        filled = write_fills(batch.preprocessed, results, self.indicator_names)
        if validate and self.validator:
            indicator_names = list(self.indicator_names.values())
            validate_filled_frame(self.validator, filled, indicator_names, batch, results)
        frame = batch.preprocessed.restore_input_types(filled)
        return BatchResult(
            frame,
            batch,
            self.settings,
            self.estimator.constraints,
            request,
            predictions,
            results,
            intervals,
            support.estimate_errors(batch, results, self.settings.threads) if support else {},
        )

    def extend_lookups(self, values: Floats) -> Self:
        """Return a copy whose lookups also cover `values`, encoded rows that were not fitted on."""
        if not isinstance(self.estimator, TableEstimator) or not self.estimator.constraints.lookups:
            return self  # under `past_only`, each window must know its own rows only
        return replace(self, estimator=self.estimator.extend_lookups(values, self.plan.all_codecs))

    def with_settings(self, **changes: object) -> Self:
        """Return a copy with `changes` applied to `settings`. They must not affect the fit."""
        return replace(self, settings=self.settings.model_copy(update=changes))

    @property
    def _needs_all_rows(self) -> bool:
        return bool(
            self.settings.order_by or (self.validator and self.validator.has_cross_row_checks)
        )


@dataclass(frozen=True)
class FitOutput(Generic[FrameT]):
    """A fitted imputer, with its encoded training frame."""

    imputer: FittedImputer
    batch: EncodedBatch[FrameT]
    """The training frame, which `transform_batch` can impute without encoding it again."""
    training_data: TrainingData
    scored_estimator: Estimator
    """The estimator of `imputer`, without anything that it has from the withheld rows."""


def fit_imputer(
    frame: FrameT,
    settings: FillSettings,
    validator: "SchemaValidator | None" = None,
    *,
    transductive: bool = False,
    row_numbers: RowNumbers = 0,
    sample_weights: Floats | None = None,
    requires_complete: bool = False,
) -> FitOutput[FrameT]:
    """Validate, plan and encode a training frame, and fit its estimators.

    Parameters
    ----------
    frame : frame
    settings : FillSettings
    validator : SchemaValidator, optional
    transductive : bool
        Whether only `frame` itself will be imputed. Complete columns are then not fitted.
    row_numbers : ndarray of shape (row_count,) or int
        If `frame` is a sample, the numbers of its rows in the whole table.
    sample_weights : ndarray of shape (row_count,), optional
        If `frame` is a sample, the number of table rows that each of its rows represents.
    requires_complete : bool
        Whether no inference may leave a cell missing. That is implied for a NumPy array.
    """
    # A job's config is a subclass whose other fields, such as credentials, must not be saved.
    settings = FittedSettings.model_construct(
        **{name: getattr(settings, name) for name in FillSettings.model_fields}
    )
    preprocessed = PreprocessedFrame.from_frame(frame, settings, row_numbers)
    if not preprocessed.adapter.row_count and not transductive:
        cause = "`drop` leaves" if preprocessed.source.row_count else "The table has"
        raise DataError(f"{cause} no rows to fit on. Pass a table with at least one usable row.")
    if validator:
        indicator_names = get_indicator_names(preprocessed.adapter.column_names, settings)
        validator.validate_input(
            preprocessed.adapter.native_frame,
            list(indicator_names.values()),
            preprocessed.row_numbers,
        )
    batch = encode_training_frame(
        preprocessed,
        settings,
        validator,
        requires_complete=requires_complete or isinstance(frame, np.ndarray),
    )
    plan = batch.plan
    time_columns = preprocessed.get_columns("order_by", settings.order_by, include_index=True)
    time_zones = find_time_zones(preprocessed.columns | time_columns)
    settings = settings.model_copy(update={"time_zones": time_zones})

    if sample_weights is not None:
        sample_weights = sample_weights[preprocessed.source_indices]
    data = TrainingData(
        plan, settings, batch.values, sample_weights, transductive, preprocessed.row_numbers
    )
    targets = batch.incomplete_targets if transductive else list(plan.specs_by_column)
    task = data.build_task(targets, data.withheld_rows)
    estimator_type = ExpandingWindowEstimator if settings.past_only else TableEstimator
    estimator = estimator_type.fit(
        plan.target_specs, plan.auxiliary.columns, plan.constraint_spec, task
    )

    history_rows = np.arange(0) if transductive else batch.find_boundary_rows(include_first=False)
    imputer = FittedImputer(settings, validator, plan, estimator, batch.values[history_rows])
    if data.withheld_rows is not None:
        imputer = imputer.extend_lookups(batch.values[data.withheld_rows])
    return FitOutput(imputer, batch, data, estimator)


def complete_lookups(imputer: FittedImputer, frames: Iterable[Frame]) -> FittedImputer:
    """Extend the lookups of `imputer`, which was fitted on a sample, to all of `frames`."""
    auxiliary, pending = imputer.plan.auxiliary, list[Floats]()
    unseen = auxiliary.create_unseen_categories()
    has_group_key = any(
        auxiliary.columns.group in lookup.columns
        for lookup in imputer.estimator.constraints.lookups
    )
    for frame in frames:
        pending.append(
            imputer.encode_frame(
                frame, validate=False, unseen=unseen if has_group_key else None
            ).values
        )
        # An extension copies the tables, so it waits for a proportional number of rows.
        if 4 * sum(map(len, pending)) > max(
            len(lookup.table) for lookup in imputer.estimator.constraints.lookups
        ):
            imputer, pending = imputer.extend_lookups(np.vstack(pending)), []
    if pending:
        imputer = imputer.extend_lookups(np.vstack(pending))
    return replace(
        imputer, plan=imputer.plan.replace_fields(auxiliary=auxiliary.with_history(unseen))
    )
