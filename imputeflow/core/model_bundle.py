"""Combines a fitted imputer with the scorer and the reference profile that reports use."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic, Self

from imputeflow.core.batch_result import PredictionIntervals
from imputeflow.core.batch_statistics import BatchStatistics
from imputeflow.core.fitted_imputer import FitOutput, FittedImputer
from imputeflow.core.fitted_support import FittedSupport
from imputeflow.core.report_builder import build_report
from imputeflow.errors import ConfigError
from imputeflow.evaluation.batch_scorer import BatchScorer
from imputeflow.evaluation.scorer import (
    DISABLED_SCORER,
    HoldoutScorer,
    Scorer,
    ScoresOrReason,
    mark_as_stored,
)
from imputeflow.frames.adapter import DataFrame, FrameT
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.report.disclosure import redact_codec
from imputeflow.report.distributions import add_distributions
from imputeflow.report.models import Report
from imputeflow.report.reference_profile import ReferenceProfile


@dataclass(frozen=True)
class Result(Generic[FrameT]):
    """The return value of `Imputer.run`.

    Attributes
    ----------
    frame : frame
        The imputed table, of the input's type.
    cells : pandas.DataFrame or polars.DataFrame
        The cell log, with one row per missing cell: its `row` and `column`, and either its `value`
        and `method` or the `reason` why it stays missing.
    report : Report
        Counts, holdout scores and distributions for each column.
    dropped : frame or None
        The unchanged rows that `drop` removed; None if `drop` is not set.

    Examples
    --------
    >>> import polars as pl
    >>> import imputeflow as imf
    >>> result = imf.Imputer("mean").run(pl.DataFrame({"x": [1.0, None, 3.0]}))
    >>> result.cells.select("row", "column", "value").rows()
    [(1, 'x', '2.0')]
    """

    frame: FrameT
    cells: DataFrame
    report: Report
    dropped: FrameT | None = None

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


class LazyProfile:
    """A reference profile that is computed on first use, as `transform` does not need it."""

    def __init__(self, source: ReferenceProfile | Callable[[], ReferenceProfile]) -> None:
        self._source = source

    def get(self) -> ReferenceProfile:
        if not isinstance(self._source, ReferenceProfile):
            self._source = self._source()
        return self._source

    def __reduce__(self) -> tuple[type[Self], tuple[ReferenceProfile]]:
        """Pickle the profile, not the training table that it is computed from."""
        return type(self), (self.get(),)


@dataclass(frozen=True)
class ModelBundle:
    """A fitted imputer, its scorer and its reference profile: the contents of a model file."""

    imputer: FittedImputer
    scorer: Scorer
    profile: LazyProfile
    """The distribution of the training table, against which drift is measured."""

    @classmethod
    def from_fit(cls, fit: FitOutput[FrameT]) -> Self:
        """Bundle a new fit. Scores and the profile are computed only when they are requested."""
        imputer, data = fit.imputer, fit.training_data
        is_scored = imputer.settings.scoring.enabled
        scorer = HoldoutScorer(data, fit.scored_estimator) if is_scored else DISABLED_SCORER
        codecs = imputer.plan.codecs
        profile = LazyProfile(
            partial(ReferenceProfile.from_values, data.values[:, : len(codecs)], codecs)
        )
        return cls(imputer, scorer, profile)

    @cached_property
    def support(self) -> FittedSupport:
        imputer = self.imputer
        return FittedSupport(imputer.plan, imputer.settings, imputer.estimator, self.profile.get())

    def run_batch(
        self,
        batch: EncodedBatch[FrameT],
        *,
        interval: float | None = None,
        explain: bool = False,
        validate: bool = True,
        is_later_batch: bool = False,
    ) -> Result[FrameT]:
        """Impute and score one batch; `interval` and `explain` are those of `Imputer.run`.

        `is_later_batch` means that the model was fitted before, so that it is scored on the batch.
        """
        intervals = self.prepare_intervals(interval, batch.incomplete_targets)
        result = self.imputer.transform_batch(
            batch, intervals=intervals, support=self.support, explain=explain, validate=validate
        )
        statistics = result.compute_statistics(self.profile.get(), with_sample=is_later_batch)
        cell_log = result.recalibrate_intervals(self.imputer.estimator, statistics).build_cell_log()
        report = self.build_report(statistics)
        return Result(result.frame, cell_log, report, batch.preprocessed.take_dropped_rows())

    def prepare_intervals(
        self, coverage: float | None, targets: Iterable[int] | None = None
    ) -> PredictionIntervals | None:
        """Return the uncertainty models of `targets`, by default all; None without `coverage`."""
        if coverage is None:
            return None
        if not isinstance(coverage, float) or not 0 < coverage < 1:
            raise ConfigError(
                f"interval must be a float in the open range (0, 1), got {coverage!r}. "
                "Use interval=0.9 for 90% coverage."
            )
        if not self.imputer.settings.scoring.enabled:
            raise ConfigError(
                "interval requires holdout scores, but `scoring` was turned off during fit. "
                "Refit with `scoring` enabled."
            )
        targets = self.imputer.plan.specs_by_column if targets is None else targets
        fitted_targets = [t for t in targets if t in self.imputer.estimator.baselines]
        return PredictionIntervals(coverage, self.scorer.get_uncertainty_models(fitted_targets))

    def build_report(self, statistics: BatchStatistics, *, all_columns: bool = False) -> Report:
        """Score the columns, and build the report from the summed `statistics` of all batches.

        Complete columns are scored only with `all_columns` or the setting of the same name.
        """
        plan, settings = self.imputer.plan, self.imputer.settings
        all_columns = all_columns or settings.scoring.all_columns
        targets = [
            target
            for target in sorted(plan.specs_by_column)
            if all_columns or statistics.missingness.has_missing(target)
        ]
        scores = self._score_columns(targets, statistics)
        profile = self.profile.get()
        codecs = [redact_codec(codec, profile, index) for index, codec in enumerate(plan.codecs)]
        report = build_report(plan, self.imputer.estimator, codecs, statistics, scores)
        expected_to_drift = {*settings.order_by, *settings.key} - {*settings.group_by}
        return add_distributions(
            report, profile, statistics.histogram_counts, plan.codecs, expected_to_drift
        )

    def _score_columns(
        self, targets: Sequence[int], statistics: BatchStatistics
    ) -> dict[int, ScoresOrReason]:
        """Score on a later batch's own cells, or on the fitted table where those are too few."""
        imputer, sample, missingness = self.imputer, statistics.sample, statistics.missingness
        if sample is None or self.profile.get().matches(statistics.histogram_counts):
            return self.scorer.score_columns(imputer.plan, targets, missingness)
        scorer = BatchScorer(
            imputer.plan, imputer.settings, imputer.estimator, sample, self.scorer.fingerprints
        )
        scores = scorer.score_columns(targets, missingness)
        stored = self.scorer.score_columns(
            imputer.plan, [t for t in targets if t not in scores], missingness
        )
        return {target: mark_as_stored(value) for target, value in stored.items()} | scores
