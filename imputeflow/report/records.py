"""Immutable records that make up `report.json` and `history.jsonl`.

Field names are part of those file formats. In them, "gap" means a missing value, "label" a
category, and "left" not imputed. The records hold aggregates. They hold input values
(`ExampleRow`, `Failure.values`) only if `report.rows` is set.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, field_validator

from imputeflow.argument_checks import validate_arguments
from imputeflow.errors import Failure

FORMAT_VERSION = 1
_MIN_LEAF_ROW_COUNT = 3

RunStatus = Literal["ok", "failed", "skipped"]
GateOutcome = Literal["pass", "warn", "fail", "skip"]
ConstraintKind = Literal[
    "applicability", "equation", "one_hot", "lookup", "binning", "inequality",
    "monotonic", "period", "sentinel", "grid",
]  # fmt: skip
HistoryMetric = Literal["missing", "error"]


class ReportRecord(BaseModel):
    """Base class of the records. Validators are built on first use, to keep the import fast."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Binning(ReportRecord):
    """The bins of a histogram.

    A numeric column has an underflow bin, one bin between each two `edges`, and an overflow bin
    that includes the last edge. A categorical column has one bin for each of `labels`, then one
    for all other categories. A column with too few values to show has a single bin.
    """

    edges: tuple[float, ...] = ()
    """Ascending bin edges; Unix time in seconds for dates. Empty for a categorical column."""
    origin: int = 0
    """Offset to add to `edges`, for integers that float64 cannot represent exactly."""
    labels: tuple[str, ...] = ()
    """The most frequent categories, in descending frequency. Empty for a numeric column."""


class Distribution(Binning):
    """Histograms of one column, as one count per bin."""

    observed: tuple[int, ...]
    """Counts of the observed values."""
    filled: tuple[int, ...]
    """Counts of the imputed values."""
    fitted: tuple[int, ...] = ()
    """Counts of the training data. Empty if the imputed table is the training data."""


class HoldoutHistogram(Binning):
    """Sparse two-dimensional histogram of true against predicted values of the holdout cells."""

    actual: tuple[int, ...]
    """Bin index of the true value, for each non-empty pair of bins."""
    predicted: tuple[int, ...]
    """Bin index of the predicted value, for each pair."""
    cells: tuple[int, ...]
    """Number of holdout cells, for each pair."""


class Drift(ReportRecord):
    """The difference between a column's observed values and its training distribution."""

    distance: float
    """Kolmogorov-Smirnov distance, or total variation distance for categories; from 0 to 1."""
    chance: float
    """Critical value: sampling noise alone exceeds it with a probability of about 1%."""


class TuningCurve(ReportRecord):
    """The validation curve of one hyperparameter."""

    setting: str
    """Name of the hyperparameter, such as `k` or `max_depth`."""
    values: tuple[float, ...]
    """Candidate values."""
    errors: tuple[float, ...]
    """Validation error of each candidate."""
    chosen: float
    """The selected candidate."""
    metric: str
    """Name of the metric in `errors`, such as `RMSE`."""


class LeafRule(ReportRecord):
    """The decision rule of one leaf of a tree."""

    conditions: tuple[str, ...]
    """Split conditions, from the root to the leaf."""
    fill: str
    """The leaf's prediction, formatted."""
    rows: int
    """Number of training rows in the leaf."""


class ModelSummary(ReportRecord):
    """Diagnostics of the model that was fitted for one column."""

    importance: dict[str, float] = {}
    """Feature importance by predictor name, as a fraction of the total."""
    tuning: TuningCurve | None = None
    rules: tuple[LeafRule, ...] = ()
    """Leaves in depth-first order, so that adjacent rules have a common prefix of conditions."""

    @field_validator("rules")
    @classmethod
    def _drop_small_leaves(cls, rules: tuple[LeafRule, ...]) -> tuple[LeafRule, ...]:
        # A one-row leaf discloses that row's value. With two rows, either value reveals the other.
        return tuple(rule for rule in rules if rule.rows >= _MIN_LEAF_ROW_COUNT)


class MetricValue(ReportRecord):
    """One metric on the holdout cells. A field is None where it is undefined."""

    value: float | None
    """Score of the imputation method."""
    baseline: float | None
    """Score of mean or mode imputation."""
    standard_error: float | None
    """Bootstrap standard error of `value`."""


class Alternative(ReportRecord):
    """A simple method that does better than the mean or mode on the holdout cells."""

    name: Literal["interpolation", "last value", "group mean", "group mode"]
    error: float
    """RMSE, or the misclassification rate for a categorical column."""


class Scores(ReportRecord):
    """Holdout scores of one column."""

    cells: int
    """Number of observed cells that were masked and then imputed."""
    source: Literal["fit", "batch", "stored"] = "fit"
    """Where the cells come from: the table that this run fitted on, the batch that an earlier fit
    filled, or that earlier fit's table, if the batch has too few observed cells."""
    masked: Literal["cells", "entities", "runs"] = "cells"
    """What was masked together, to match how the column's values are missing."""
    unlike: float
    """Fraction of the missing values whose rows are outside the support of the holdout rows.

    The scores do not apply to these values.
    """
    baseline: Literal["mean", "mode"]
    """The method that `MetricValue.baseline` refers to."""
    metrics: dict[str, MetricValue]
    """`mse`, `rmse`, `mae` and `r2` for numbers and dates; otherwise `accuracy` and `macro_f1`."""
    alternative: Alternative | None = None
    """The best of the simple methods that `order_by` and `group_by` make possible, if any beats the
    baseline. The column's own method is not among them."""
    suggestion: str | None = None
    """A setting, such as `order_by: day`, that would probably reduce the error."""
    held_out: HoldoutHistogram | None = Field(default=None, repr=False)

    @property
    def error(self) -> MetricValue:
        """RMSE, or the misclassification rate for a categorical column."""
        if "rmse" in self.metrics:
            return self.metrics["rmse"]
        accuracy = self.metrics["accuracy"]
        return MetricValue(
            value=None if accuracy.value is None else 1 - accuracy.value,
            baseline=None if accuracy.baseline is None else 1 - accuracy.baseline,
            standard_error=accuracy.standard_error,
        )

    @property
    def skill(self) -> float | None:
        """`1 - error / baseline error`; None if either is undefined or the baseline's is 0."""
        error = self.error
        if error.value is None or error.baseline is None or error.baseline <= 0:
            return None
        return 1 - error.value / error.baseline

    @property
    def alternative_error(self) -> float | None:
        """The error of `alternative`, or else of the baseline. Ratings compare with it."""
        return self.alternative.error if self.alternative else self.error.baseline

    @property
    def alternative_skill(self) -> float | None:
        """`1 - error / alternative_error`; None if either is undefined or the divisor is 0."""
        error, alternative_error = self.error.value, self.alternative_error
        return 1 - error / alternative_error if error is not None and alternative_error else None


class ColumnReport(ReportRecord):
    """Counts, scores and diagnostics of one column."""

    name: str
    kind: str
    """The column's kind, such as `number`, `label`, `date` or `ignored`."""
    method: str | None
    """Name of the imputation method; None if the column is not imputed."""
    detail: str | None = None
    """Description of the fitted model, such as the selected k or the ensemble weights."""
    gaps: int
    """Number of missing values."""
    filled: int
    """Number of imputed values, including those from a fallback."""
    deduced: int = 0
    """Number of imputed values that an equation or a lookup determined; included in `filled`."""
    left: int = 0
    """Number of values that are still missing."""
    not_applicable: int = 0
    """Number of missing values outside the column's `where` or its inferred condition; included in
    `gaps` and `left`."""
    dropped_gaps: int = 0
    """Number of missing values inside `where` in rows that `drop` removed; not in `gaps`."""
    dropped_not_applicable: int = 0
    """Number of missing values outside `where` in rows that `drop` removed."""
    clipped: int = 0
    """Number of imputed values that were clipped to a bound."""
    out_of_support: int = 0
    """Number of imputed values with a predictor that is an unseen category or far outside its
    fitted range; included in `filled`."""
    fallbacks: dict[str, int] = Field(default_factory=dict)
    """Number of imputed values by fallback."""
    reasons: dict[str, int] = Field(default_factory=dict)
    """Number of values that are still missing, by reason."""
    insight: ModelSummary | None = None
    scores: Scores | None = None
    not_scored: str | None = None
    """The reason why an imputed column has no `scores`."""
    distribution: Distribution | None = Field(default=None, repr=False)
    drift: Drift | None = None
    """None if the imputed table is the training data, or if either has no observed value."""
    moves_on: bool = False
    """Whether drift is expected in every batch: true for date, `order_by` and `key` columns."""


class ConstraintReport(ReportRecord):
    """One constraint that the imputed values satisfy."""

    kind: ConstraintKind
    description: str
    columns: tuple[str, ...]
    inferred: bool
    """False if the settings or the schema declare it."""
    violations: int = 0
    """Number of rows whose observed values break it, or that hold the sentinel. They are kept."""


class CoMissingCounts(ReportRecord):
    """A symmetric matrix that counts the rows in which two columns are both missing."""

    columns: tuple[str, ...]
    rows: tuple[tuple[int, ...], ...]
    """`rows[i][j]` is the count for `columns[i]` and `columns[j]`."""


class GateResult(ReportRecord):
    """The outcome of one gate for one column."""

    gate: str
    """Name of the gate, such as `max_missing`."""
    column: str
    outcome: GateOutcome
    value: float | None = None
    """The measured value."""
    warn: float | None = None
    """The warning threshold."""
    fail: float | None = None
    """The failure threshold."""
    remark: str | None = None
    """The reason why `value` is None, or why a value beyond a threshold passes."""


class ModelReference(ReportRecord):
    """The model file that a run saved or loaded."""

    path: str
    sha256: str | None = None
    fitted: bool = False
    """True if this run fitted the model; False if it loaded it."""


class TableChanges(ReportRecord):
    """The numbers of rows that a run changed in one database table."""

    table: str
    inserted: int
    updated: int
    deleted: int
    skipped_fills: int
    """Fills in place that were not written, because their cell changed after it was read."""


class RunInfo(ReportRecord):
    """Metadata of a job run."""

    started: datetime
    date: datetime | None = None
    """The logical date of the run, if it has one."""
    id: str | None = None
    params: Mapping[str, object] = {}
    engine: str | None = None
    model: ModelReference | None = None
    sample_rows: int | None = None
    """Number of training rows, if the model was fitted on a sample."""
    timings: dict[str, float] = {}
    """Duration in seconds by stage."""
    config: dict[str, object] = {}
    """The resolved job config."""
    versions: dict[str, str] = {}
    """Version by library name."""


class HistoryColumnEntry(ReportRecord):
    """The metrics of one column in one run."""

    missing: float
    """Fraction of missing values."""
    error: float | None = None
    """RMSE, or the misclassification rate for a categorical column."""
    standard_error: float | None = None
    """Standard error of `error`."""
    skill: float | None = None


class HistoryEntry(ReportRecord):
    """One run, stored as one line of `history.jsonl`."""

    format_version: int = 1
    series: str
    """Hash of the job's name and parameters. Only runs of one series are compared."""
    key: str
    """Identifies the run. A rerun has the same key, and replaces this entry."""
    date: AwareDatetime
    status: RunStatus
    rows: int
    columns: dict[str, HistoryColumnEntry]


class Anomaly(ReportRecord):
    """An abrupt change of a column's metric between runs."""

    run: int
    """Index into `RunHistory.runs`."""
    column: str
    figure: HistoryMetric
    """Name of the `HistoryColumnEntry` field that changed."""
    usual: float
    """Median over the preceding runs."""
    value: float


class RunHistory(ReportRecord):
    """The most recent runs of a job, and their anomalies."""

    runs: tuple[HistoryEntry, ...]
    """Sorted by date. The last entry is the run that the report describes."""
    changes: tuple[Anomaly, ...] = ()


class ExampleRow(ReportRecord):
    """An imputed row. A report includes these only if `report.rows` is set."""

    row: int
    """Zero-based row number."""
    values: dict[str, str | None]
    """Formatted value by column name; None for a missing value."""
    filled: tuple[str, ...]
    """Names of the columns that were imputed in this row."""


@validate_arguments()
class ReportData(ReportRecord):
    """The root of `report.json` and the input of the renderers. `Report` documents the fields."""

    format_version: int = FORMAT_VERSION
    status: RunStatus = "ok"
    name: str | None = None
    rows: int = 0
    gaps: int = 0
    filled: int = 0
    left: int = 0
    dropped: int = 0
    inserted: int = 0
    absent: int = 0
    frequency: str | None = None
    columns: tuple[ColumnReport, ...] = ()
    constraints: tuple[ConstraintReport, ...] = ()
    notes: tuple[str, ...] = ()
    error: str | None = None
    failures: tuple[Failure, ...] = ()
    gates: tuple[GateResult, ...] = ()
    joint_gaps: CoMissingCounts | None = Field(default=None, repr=False)
    shown_rows: tuple[ExampleRow, ...] = ()
    history: RunHistory | None = Field(default=None, repr=False)
    run: RunInfo | None = None
    table_changes: tuple[TableChanges, ...] = ()

    def missing_share(self, column: ColumnReport) -> float:
        """Return the fraction of missing values in a column of the input.

        Rows that `drop` removed are included. Missing values outside the column's `where` are
        excluded from both the numerator and the denominator.

        Parameters
        ----------
        column : ColumnReport
            An element of `columns`.

        Returns
        -------
        float
            From 0 to 1.

        Examples
        --------
        >>> import polars as pl
        >>> import imputeflow as imf
        >>> report = imf.Imputer("mean").run(pl.DataFrame({"x": [1.0, None, 3.0, 4.0]})).report
        >>> report.missing_share(report.column("x"))
        0.25
        """
        input_row_count = self.rows + self.dropped
        cell_count = input_row_count - column.not_applicable - column.dropped_not_applicable
        missing_count = column.gaps - column.not_applicable + column.dropped_gaps
        return missing_count / max(cell_count, 1)
