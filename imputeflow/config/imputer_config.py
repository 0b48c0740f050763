"""Imputation settings, shared by the keywords of `Imputer` and the keys of a job config."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from imputeflow.config.base import (
    ColumnName,
    ColumnNames,
    FiniteNumber,
    KeyPath,
    NonNegativeInteger,
    PositiveInteger,
    ScalarValue,
    ScalarValues,
    Settings,
    SqlExpression,
    make_validation_error,
    wrap_union_error,
)
from imputeflow.config.durations import Frequency
from imputeflow.config.methods import (
    Auto,
    Constant,
    Interpolate,
    Mean,
    Median,
    Method,
    Mode,
    OrderedMethod,
    Strategy,
)

_Rounding = Annotated[
    StrictBool | Annotated[StrictInt, Field(ge=-15, le=15)],
    wrap_union_error("true, false or a number of decimal places"),
]


class Column(Settings):
    """Per-column settings, which override the table-level settings.

    Parameters
    ----------
    strategy : str, Method or mapping, optional
        Imputation method. Setting it also enables imputation of the column.
    predictors : sequence of str, optional
        The only columns to use as predictors.
    min, max : scalar, optional
        Inclusive bounds of the imputed values.
    kind : {"number", "integer", "label", "date", "identifier", "text"}, optional
        Overrides the inferred column kind. "label" means categorical.
    order : sequence of scalars, optional
        Categories in ascending order, which makes the column ordinal.
    fill : bool, optional
        False uses the column only as a predictor. True imputes a date, identifier or text column.
    where : str, optional
        SQL condition that selects the rows to impute.
    missing : scalar or sequence of scalars, optional
        Sentinel values. Replaces the table-level `missing`.
    round : bool or int, optional
        Replaces the table-level `round`.
    determined_by : str or sequence of str, optional
        Key columns. Rows with the same key have the same value in this column.
    monotonic : {"increasing", "decreasing"}, optional
        The direction in which the column moves along `order_by`, within each group.
    period : float, optional
        The column is an angle or a phase that wraps around at this value, such as 360.

    Raises
    ------
    ConfigError
        If a setting is invalid, or has no effect in combination with the others.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> frame = pl.DataFrame({"age": [20.0, -1.0, 30.0, 70.0]})
    >>> columns = {"age": imf.Column(strategy="median", missing=-1)}
    >>> imf.impute(frame, columns=columns)["age"].to_list()
    [20.0, 30.0, 30.0, 70.0]
    """

    strategy: Strategy | None = None
    """Imputation method of this column. Setting it also enables imputation of the column."""
    predictors: tuple[ColumnName, ...] | None = None
    """The only columns to use as predictors of this column."""
    min: ScalarValue | None = None
    """Inclusive lower bound of the imputed values."""
    max: ScalarValue | None = None
    """Inclusive upper bound of the imputed values."""
    kind: Literal["number", "integer", "label", "date", "identifier", "text"] | None = None
    """Overrides the kind inferred from the dtype and values. `label` means categorical."""
    order: tuple[ScalarValue, ...] | None = None
    """Categories in ascending order, which makes the column ordinal."""
    fill: StrictBool | None = None
    """False uses the column only as a predictor. True imputes a date, identifier or text column."""
    where: SqlExpression | None = None
    """SQL condition such as `employed = 'yes'`. In other rows, missing values are structural and
    are not imputed."""
    missing: ScalarValues | None = None
    """Sentinel values to treat as missing. Replaces the table-level `missing`."""
    round: _Rounding | None = None
    """Replaces the table-level `round`."""
    determined_by: ColumnNames = ()
    """Key columns, such as `zip` for `city`. Rows with the same key have the same value."""
    monotonic: Literal["increasing", "decreasing"] | None = None
    """The direction in which the column moves along `order_by`, within each group."""
    period: Annotated[FiniteNumber, Field(gt=0)] | None = None
    """The column is an angle or a phase that wraps around at this value, such as 360."""

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if self.fill is False:
            self._reject_ineffective_keys(
                (
                    "strategy",
                    "predictors",
                    "min",
                    "max",
                    "round",
                    "determined_by",
                    "monotonic",
                    "period",
                ),
                "with `fill` false",
            )
        if self.period and self.monotonic:
            raise make_validation_error(
                "a column with a `period` cannot be `monotonic`. Remove one."
            )
        if isinstance(self.strategy, Mean | Median | Mode | Constant):
            self._reject_ineffective_keys(("predictors",), f"on {self.strategy.method}")
        if isinstance(self.strategy, Constant):
            self._reject_ineffective_keys(("round",), "on constant")
        if self.kind not in (None, "label"):
            self._reject_ineffective_keys(
                ("order",), f"on a column whose kind is {self.kind}, not label"
            )
        return self


class Drop(Settings):
    """Which rows to drop instead of imputing them.

    Parameters
    ----------
    if_missing : str or sequence of str, default=()
        Drop rows that have a missing value in any of these columns.
    max_missing : float in [0, 1], optional
        Drop rows whose fraction of missing values exceeds this.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> frame = pl.DataFrame({"x": [1.0, None, 3.0, 9.0], "y": [5.0, 6.0, 7.0, None]})
    >>> imf.impute(frame, "mean", drop=imf.Drop(if_missing="y")).rows()
    [(1.0, 5.0), (2.0, 6.0), (3.0, 7.0)]
    """

    if_missing: ColumnNames = ()
    """Drop rows that have a missing value in any of these columns."""
    max_missing: Annotated[FiniteNumber, Field(ge=0, le=1)] | None = None
    """Drop rows whose fraction of missing values exceeds this."""


class Scoring(Settings):
    """How `run` estimates the imputation error on held-out cells.

    Parameters
    ----------
    enabled : bool, default=True
        False skips scoring and the refits that it requires.
    folds : int in [2, 20], optional
        Number of folds of a full cross-validation. By default, `effort` determines how many of
        5 folds are evaluated.
    all_columns : bool, default=False
        Also score columns that have no missing values.

    Raises
    ------
    ConfigError
        If `folds` or `all_columns` is set while `enabled` is false.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> frame = pl.DataFrame({"x": [None, *(index / 2 for index in range(40))]})
    >>> result = imf.Imputer("mean", scoring=imf.Scoring(folds=4)).run(frame)
    >>> result.report.column("x").scores.cells
    40
    """

    enabled: StrictBool = True
    """False skips scoring and the refits that it requires."""
    folds: Annotated[StrictInt, Field(ge=2, le=20)] | None = None
    """Number of folds of a full cross-validation. By default, `effort` determines how many of 5
    folds are evaluated."""
    all_columns: StrictBool = False
    """Also score columns that have no missing values."""

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if not self.enabled:
            self._reject_ineffective_keys(("folds", "all_columns"), "with `enabled` false")
        return self


class FillSettings(Settings):
    """All settings that determine the imputed values and their scores, except the schema."""

    strategy: Strategy = Field(default_factory=Auto)
    """Imputation method of every column that does not override it."""
    columns: dict[ColumnName, Column] = Field(default_factory=dict)
    """Per-column settings."""
    ignore: ColumnNames = ()
    """Columns to pass through unchanged: neither imputed nor used as predictors."""
    group_by: ColumnNames = ()
    """Fit within the groups that these columns define."""
    order_by: ColumnNames = ()
    """Time order: a date or numeric column; a date and a time column; or year, month, day, ..."""
    frequency: Frequency | None = None
    """Insert and fill the absent rows of each series: a step such as `15min`, `1d` or `1mo`, or a
    number if `order_by` is numeric."""
    past_only: StrictBool = False
    """Prevent look-ahead: no imputed value depends on a row that is later in `order_by`."""
    key: ColumnNames = ()
    """Columns that identify a row in the cell log."""
    missing: ScalarValues = ()
    """Sentinel values to treat as missing in every column, such as -999."""
    infer_constraints: StrictBool = True
    """Whether `auto` infers the table's constraints and keeps to them. False gives its plain
    predictions. Declared constraints apply either way."""
    round: _Rounding | None = None
    """Decimal places of imputed numbers. True infers them from each column's observed values, and
    false keeps fractions. Unset, `auto` keeps each column's value grid and other methods keep
    fractions."""
    drop: Drop | None = None
    """Rows to drop instead of imputing them."""
    indicators: Annotated[
        StrictBool | tuple[ColumnName, ...], wrap_union_error("true, false or a list of columns")
    ] = False
    """Add a boolean `<column>_imputed` for these columns. True means all that are not ignored."""
    effort: Literal["low", "normal", "high"] = "normal"
    """Compute budget of the self-tuning methods. Higher levels trade time for accuracy."""
    scoring: Scoring = Field(default_factory=Scoring)
    """How `run` estimates the imputation error."""
    seed: NonNegativeInteger = 0
    """Seed of all random number generators."""
    threads: PositiveInteger | None = None
    """Maximum number of threads. Defaults to the number of CPUs available to the process."""

    def list_strategies(self) -> list[Strategy]:
        """Return the table-level strategy followed by the per-column overrides."""
        overrides = [column.strategy for column in self.columns.values() if column.strategy]
        return [self.strategy, *overrides]

    def get_column_strategy(self, column_name: str) -> Method:
        """Return the column's strategy override, or else the table-level strategy."""
        column = self.columns.get(column_name)
        return column.strategy if column and column.strategy else self.strategy

    def get_column_rounding(self, column_name: str) -> bool | int | None:
        """Return the column's `round`, or else the table's; None if both are unset."""
        column = self.columns.get(column_name)
        return column.round if column and column.round is not None else self.round

    def iter_column_references(self) -> Iterator[tuple[KeyPath, str]]:
        """Yield `(key_path, column_name)` for each column name in these settings."""
        for key in ("ignore", "key", "group_by", "order_by"):
            for name in getattr(self, key):
                yield (key,), name
        if not isinstance(self.indicators, bool):
            for name in self.indicators:
                yield ("indicators",), name
        if self.drop:
            for name in self.drop.if_missing:
                yield ("drop", "if_missing"), name
        for name, column in self.columns.items():
            yield ("columns", name), name
            for predictor in column.predictors or ():
                yield ("columns", name, "predictors"), predictor
            for key_name in column.determined_by:
                yield ("columns", name, "determined_by"), key_name

    @model_validator(mode="after")
    def _validate_time_order(self) -> Self:
        for key in ("frequency", "past_only"):
            if getattr(self, key) and not self.order_by:
                raise make_validation_error(
                    f"{key} requires `order_by`. Set it to the time column."
                )
        if (
            self.frequency
            and self.drop
            and (
                self.drop.max_missing is not None
                or not set(self.drop.if_missing) <= {*self.group_by, *self.order_by}
            )
        ):
            raise make_validation_error(
                "`drop` would remove the rows that `frequency` inserts. Remove one of them, or "
                "list only `group_by` and `order_by` columns in drop.if_missing."
            )
        for name, column in self.columns.items():
            if column.monotonic and not self.order_by:
                raise make_validation_error(
                    f"columns.{name}.monotonic requires `order_by`. Set it to the time column."
                )
            if name in column.determined_by:
                raise make_validation_error(
                    f"columns.{name}.determined_by lists {name!r} itself. List its key columns."
                )
        for strategy in self.list_strategies():
            if isinstance(strategy, OrderedMethod) and not self.order_by:
                raise make_validation_error(
                    f"{strategy.method} requires `order_by`. Set it to the time column."
                )
            if isinstance(strategy, Interpolate) and self.past_only:
                raise make_validation_error(
                    "interpolate looks ahead to later rows, which past_only forbids. Use forward."
                )
        if overlap := set(self.group_by) & set(self.order_by):
            raise make_validation_error(
                f"{min(overlap)!r} is in group_by and order_by. Remove it from one of them."
            )
        return self
